package nodeapi_test

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/test/cluster"
)

func TestExec(t *testing.T) {
	t.Parallel()
	e := cluster.New(t)
	second := cluster.Container("second", cluster.Idle, "")
	second.Env = []v1.EnvVar{{Name: "WHO", Value: "second"}}
	e.Run(cluster.Pod("shell", cluster.Container("main", cluster.Idle, ""), second))

	for _, webSockets := range []string{"true", "false"} {
		var stdout, stderr strings.Builder
		const word = "a b&c=%20;$(WHO)\n"
		cmd := e.KubectlCommand("exec", "shell", "--container=second", "--stdin", "--", "sh", "-c", `cat; printf %s "$0"; echo $WHO >&2; exit 42`, word)
		cmd.Env = append(os.Environ(), "KUBECTL_REMOTE_COMMAND_WEBSOCKETS="+webSockets)
		cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader("typed\n"), &stdout, &stderr
		exit, ok := errors.AsType[*exec.ExitError](cmd.Run())
		if !ok || exit.ExitCode() != 42 || stdout.String() != "typed\n"+word || !strings.HasPrefix(stderr.String(), "second\n") {
			t.Errorf("WebSockets %s: %v, with the output %q and %q", webSockets, exit, &stdout, &stderr)
		}
	}
	wantFailure(t, e, "/no/such/program", "exec", "shell", "--container=main", "--", "/no/such/program")
}

func TestExecWithATerminal(t *testing.T) {
	t.Parallel()
	e := cluster.New(t)
	e.Run(cluster.Pod("shell", cluster.Container("main", cluster.Idle, "")))
	cmd := e.KubectlCommand("exec", "shell", "--stdin", "--tty", "--", "sh", "-c", `until [ "$(stty size)" = "31 97" ]; do sleep 0.1; done; exit 42`)
	cmd.Stdin = openTerminal(t, e, 31, 97)
	cmd.Stdout, cmd.Stderr = cmd.Stdin.(*os.File), t.Output()
	if err := cmd.Run(); cmd.ProcessState.ExitCode() != 42 {
		t.Errorf("the command did not see a terminal of kubectl's size: %v", err)
	}
}

// openTerminal returns a terminal whose output is thrown away.
func openTerminal(t *testing.T, e *cluster.Env, rows, columns uint16) *os.File {
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	e.Must(err)
	fd := int(master.Fd())
	e.Must(errors.Join(unix.IoctlSetPointerInt(fd, unix.TIOCSPTLCK, 0), unix.IoctlSetWinsize(fd, unix.TIOCSWINSZ, &unix.Winsize{Row: rows, Col: columns})))
	number, err := unix.IoctlGetInt(fd, unix.TIOCGPTN)
	e.Must(err)
	terminal, err := os.OpenFile("/dev/pts/"+strconv.Itoa(number), os.O_RDWR|unix.O_NOCTTY, 0)
	e.Must(err)
	go func() { _, _ = io.Copy(io.Discard, master) }()
	t.Cleanup(func() { _ = errors.Join(terminal.Close(), master.Close()) })
	return terminal
}

func TestAttach(t *testing.T) {
	t.Parallel()
	e := cluster.New(t)
	pod := cluster.Pod("parrot", cluster.Container("main", `while read line; do echo "heard $line"; done`, ""))
	pod.Spec.RestartPolicy = v1.RestartPolicyNever
	pod.Spec.Containers[0].Stdin, pod.Spec.Containers[0].StdinOnce = true, true
	pod = e.Run(pod)

	attached := start(t, e, "attach", "parrot", "--stdin", "--quiet")
	for _, word := range []string{"one", "two"} {
		_, err := io.WriteString(attached.stdin, word+"\n")
		e.Must(err)
		attached.expect("heard " + word)
	}
	e.Must(attached.stdin.Close())
	attached.expectEnd("")
	e.WaitPhase(pod, v1.PodSucceeded)
}

func TestCopyAndPortForward(t *testing.T) {
	t.Parallel()
	e := cluster.New(t)
	// Only the pod's own loopback address listens, so no other way leads there.
	pod := e.Run(cluster.Pod("web", cluster.Container("main", "httpd -p 127.0.0.1:80 -h /tmp; echo listening; "+cluster.Idle, "")))
	data := make([]byte, 3<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	e.Kubectl("cp", e.WriteFile("data", data), "web:/tmp/data")

	back := filepath.Join(e.TempDir(), "data")
	e.Kubectl("cp", "web:/tmp/data", back)
	if got, err := os.ReadFile(back); !bytes.Equal(got, data) {
		t.Errorf("%d bytes came back of %d, or other ones: %v", len(got), len(data), err)
	}

	e.WaitLog(pod, "main", "listening")
	address := strings.Fields(start(t, e, "port-forward", "web", "--address=127.0.0.1", ":80").line())[2]
	for range 2 {
		if status, got := (caller{env: e}).do(http.MethodGet, "http://"+address+"/data"); got != string(data) {
			t.Errorf("the forwarded port answered %d with %d bytes of %d, or other ones", status, len(got), len(data))
		}
	}
}

func TestDebug(t *testing.T) {
	t.Parallel()
	e := cluster.New(t)
	pod := e.Run(cluster.Pod("patient", cluster.Container("main", "echo symptom >/tmp/note; echo up; "+cluster.Idle, "")))
	e.WaitLog(pod, "main", "up")
	debugger := start(t, e, "debug", "patient", "--image="+cluster.Busybox, "--container=doctor", "--target=main", "--profile=baseline", "--stdin", "--quiet")
	_, err := io.WriteString(debugger.stdin, "cat /proc/1/root/tmp/note\n")
	e.Must(err)
	debugger.expect("symptom")
	if got := e.Kubectl("exec", "patient", "--container=doctor", "--", "cat", "/proc/1/root/tmp/note"); got != "symptom\n" {
		t.Errorf("exec in the debugger printed %q", got)
	}
	e.WaitLog(pod, "doctor", "symptom\n")
	if got := e.Kubectl("logs", "patient", "--container=doctor"); got != "symptom\n" {
		t.Errorf("the debugger's log is %q", got)
	}
}
