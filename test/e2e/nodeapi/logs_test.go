package nodeapi_test

import (
	"bufio"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/test/cluster"
)

// await is a script that blocks until the test has made a file in the container.
func await(file string) string { return "until [ -e /tmp/" + file + " ]; do sleep 0.2; done; " }

func wantFailure(t *testing.T, e *cluster.Env, text string, args ...string) {
	t.Helper()
	if out, err := e.TryKubectl(args...); err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("kubectl %q printed %q and ended with %v, want an error with %q", args, out, err, text)
	}
}

// session is a kubectl that is still running.
type session struct {
	t      *testing.T
	cmd    *exec.Cmd
	stdin  io.WriteCloser
	stdout *bufio.Reader
}

func start(t *testing.T, e *cluster.Env, args ...string) *session {
	t.Helper()
	cmd := e.KubectlCommand(args...)
	stdin, err := cmd.StdinPipe()
	e.Must(err)
	stdout, err := cmd.StdoutPipe()
	e.Must(err)
	cmd.Stderr = t.Output()
	e.Must(cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	return &session{t, cmd, stdin, bufio.NewReader(stdout)}
}

func (s *session) line() string {
	s.t.Helper()
	line, err := s.stdout.ReadString('\n')
	if err != nil {
		s.t.Fatalf("%s ended after %q: %v", s.cmd, line, err)
	}
	return strings.TrimRight(line, "\r\n")
}

func (s *session) expect(want string) {
	s.t.Helper()
	if got := s.line(); got != want {
		s.t.Fatalf("%s printed %.200q, want %q", s.cmd, got, want)
	}
}

// expectEnd checks the rest of the output, and that kubectl succeeds.
func (s *session) expectEnd(want string) {
	s.t.Helper()
	rest, _ := io.ReadAll(s.stdout)
	if err := s.cmd.Wait(); err != nil || string(rest) != want {
		s.t.Errorf("%s ended with %.200q and %v, want %q", s.cmd, rest, err, want)
	}
}

func TestLogOptions(t *testing.T) {
	t.Parallel()
	e := cluster.New(t)
	long := strings.Repeat("x", 40000) // the runtime splits it
	pod := e.Run(cluster.Pod("talker", cluster.Container("main",
		"head -c 40000 /dev/zero | tr '\\0' x; echo; sleep 2; echo two >&2; "+await("go")+"echo three; echo four; "+cluster.Idle, "")))
	e.WaitLog(pod, "main", "two\n")
	e.Exec(pod, "main", "touch /tmp/go")
	e.WaitLog(pod, "main", "four\n")

	var times []time.Time
	var texts string
	for line := range strings.Lines(e.Kubectl("logs", "talker", "--timestamps")) {
		stamp, text, _ := strings.Cut(line, " ")
		at, err := time.Parse(time.RFC3339Nano, stamp)
		e.Must(err)
		times, texts = append(times, at), texts+text
	}
	all := long + "\ntwo\nthree\nfour\n"
	if texts != all {
		t.Fatalf("with timestamps the log has %d lines and %d bytes", len(times), len(texts))
	}
	for option, want := range map[string]string{
		"--tail=-1":       all,
		"--tail=2":        "three\nfour\n",
		"--tail=0":        "",
		"--tail=99":       all,
		"--limit-bytes=5": "xxxxx",
		"--since=1h":      all,
		"--since-time=" + times[1].Format(time.RFC3339):                  "two\nthree\nfour\n",
		"--since-time=" + times[3].Add(time.Second).Format(time.RFC3339): "",
	} {
		if got := e.Kubectl("logs", "talker", option); got != want {
			t.Errorf("%s printed %d bytes, %.40q, want %d bytes, %.40q", option, len(got), got, len(want), want)
		}
	}
	if got := e.Kubectl("logs", "talker", "--since=1s"); strings.Contains(got, "x") {
		t.Error("--since=1s printed a line that is older")
	}
	wantFailure(t, e, `previous terminated container "main" in pod "talker" not found`, "logs", "talker", "--previous")
}

func TestFollowEndsWithTheContainer(t *testing.T) {
	t.Parallel()
	e := cluster.New(t)
	pod := cluster.Pod("job", cluster.Container("main", "echo old; echo one; "+await("two")+"echo two; "+await("end")+"echo last", ""))
	pod.Spec.RestartPolicy = v1.RestartPolicyNever
	pod = e.Run(pod)
	e.WaitLog(pod, "main", "one\n")
	follower := start(t, e, "logs", "job", "--follow", "--tail=1")
	follower.expect("one")
	e.Exec(pod, "main", "touch /tmp/two")
	follower.expect("two")
	_, _ = e.TryExec(pod, "main", "touch /tmp/end") // the container may end under it
	follower.expectEnd("last\n")

	e.WaitPhase(pod, v1.PodSucceeded)
	if got := e.Kubectl("logs", "job", "--follow"); got != "old\none\ntwo\nlast\n" {
		t.Errorf("the log of a finished pod is %q", got)
	}
}

func TestLogsOfEarlierAndLaterRuns(t *testing.T) {
	t.Parallel()
	e := cluster.New(t)
	main := cluster.Container("main", "mkdir /state/ran 2>/dev/null && echo first && exit 1; echo second; "+cluster.Idle, "")
	main.VolumeMounts = []v1.VolumeMount{{Name: "state", MountPath: "/state"}}
	pod := cluster.Pod("crasher", main)
	pod.Spec.InitContainers = []v1.Container{cluster.Container("prepare", "echo preparing; "+await("go"), "")}
	pod.Spec.Volumes = []v1.Volume{{Name: "state"}}
	pod = e.Wait(e.Create(pod), "init", func(p *v1.Pod) bool { return cluster.Status(p, "prepare").State.Running != nil })
	wantFailure(t, e, `container "main" in pod "crasher" is waiting to start: PodInitializing`, "logs", "crasher", "--container=main")

	_, _ = e.TryExec(pod, "prepare", "touch /tmp/go") // the container may end under it
	e.Wait(pod, "a restart", func(p *v1.Pod) bool {
		status := cluster.Status(p, "main")
		return status.RestartCount == 1 && status.State.Running != nil
	})
	e.WaitLog(pod, "main", "second\n")
	for option, want := range map[string]string{"--container=main": "second\n", "--previous": "first\n", "--container=prepare": "preparing\n"} {
		if got := e.Kubectl("logs", "crasher", option); got != want {
			t.Errorf("%s printed %q, want %q", option, got, want)
		}
	}
}

func TestLogsInACrashLoop(t *testing.T) {
	t.Parallel()
	e := cluster.New(t)
	pod := e.Create(cluster.Pod("looping", cluster.Container("main", "echo no database; exit 1", "")))
	e.WaitEvent(pod, "BackOff")
	for _, option := range []string{"--previous=false", "--previous"} {
		e.Eventually("the log of a crash", func() error {
			got, err := e.TryKubectl("logs", "looping", option)
			if err == nil && got != "no database\n" { // as in the instant of a restart
				err = fmt.Errorf("%s printed %q", option, got)
			}
			return err
		})
	}
}
