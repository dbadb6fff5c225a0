package admin_test

import (
	"bufio"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/resizelet/resizelet/actors/core/api/report"
	"github.com/resizelet/resizelet/actors/server/admin/client"
	"github.com/resizelet/resizelet/store/record"
	"github.com/resizelet/resizelet/test/cluster"
)

func TestWhyHasMyPodNotBeenResized(t *testing.T) {
	o := newOperator(t)
	all := o.allCPU()
	web, filler := o.idle("web", "cpu=100m: memory=16Mi:64Mi"), o.idle("filler", cpu(all-300))
	o.says("explain web", "web: Settled", "No resize is under way", "holds 100m CPU and 16Mi memory")

	o.WaitResizePending(o.resize(web, cpu(all+1)), v1.PodReasonInfeasible)
	o.says("explain "+nameOf(web), "is Infeasible", "the whole node has "+report.CPU(all)+" CPU")

	web = o.WaitResizePending(o.resize(web, cpu(500)), v1.PodReasonDeferred)
	o.says("explain "+nameOf(web), "main cpu request 100m → 500m", "the node is 200m CPU short", "at most 300m CPU and 16Mi memory",
		fmt.Sprintf("%s holds %s CPU", nameOf(filler), report.CPU(all-300)))
	o.says("queue", "1 "+nameOf(web)+" Deferred 0 Burstable 500m CPU and 16Mi memory 200m CPU")
	o.says("pods", nameOf(web)+" Deferred main cpu 500m:- 100m:- 100m:-", "memory 16Mi:64Mi 16Mi:64Mi 16Mi:64Mi")
	o.says("explain web -n "+o.Namespace, nameOf(web)+": Deferred")
	o.says("queue -n "+o.Namespace, nameOf(web))
	o.says("queue -n other", "No resize is waiting.")
	o.says("version", "resizectl "+report.Version+" daemon v1.", "+resizelet."+report.Version)
	if pods := ask[[]report.Pod](o, "pods", "-n", "other"); len(pods) > 0 {
		t.Errorf("another namespace has %v", pods)
	}
	o.says("node", "[###", report.CPU(all-200)+" 200m memory", "waiting: 1", "runtime ok api ok store ok settings ok")
	for _, command := range []string{"node", "pods", "queue", "explain web"} {
		t.Logf("resizectl %s\n%s", command, o.ctl(strings.Fields(command)...))
	}

	o.resize(filler, cpu(all-500))
	o.WaitSettled(web)
	o.says("queue", "No resize is waiting.")
	o.says("explain web", "completed, was deferred", "wait ", " ms + kernel ", " ms + confirm ")
}

func TestExplainsAHeldShrink(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	pod := o.resize(o.inMemory("held"), "memory=:32Mi")
	o.says("explain "+nameOf(pod), "held: Held", `memory limit of container "main" stays`, "the new limit is 32Mi", "once the program frees 20.", "leaves 4Mi of headroom")
	o.Exec(pod, "main", "rm /dev/shm/held")
	o.says("explain "+nameOf(pod), "held: Settled", "was held by memory in use")
}

func TestShowsUsage(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	pod := o.Run(cluster.Pod("busy", cluster.Container("main", "while :; do :; done", "cpu=50m")))
	o.Eventually("usage near the limit", func() error {
		u := ask[report.Explanation](o, "explain", nameOf(pod)).Containers[0].Usage
		if u == nil || u.MilliCPU < 20 || u.MilliCPU > 100 || u.ThrottledPeriods == 0 || u.Memory == 0 {
			return fmt.Errorf("usage is %+v", u)
		}
		return nil
	})
}

func TestHistoryIsBoundedAndSurvivesAKill(t *testing.T) {
	o := newOperator(t)
	pod := o.idle("p", cpu(10))
	for i := range int64(12) {
		pod = o.WaitSettled(o.resize(pod, cpu(11+i)))
	}
	// The next resize's grant is stored no sooner than the last one's history.
	pod = o.WaitResizePending(o.resize(pod, "cpu=1000:"), v1.PodReasonInfeasible)
	o.KillAgent()
	o.StartAgent(cluster.Settings{})
	o.says("explain p", "p: Infeasible")
	o.Eventually("the wait to date from before the kill", func() error {
		want := cluster.Condition(pod, v1.PodResizePending).LastTransitionTime.Time
		if got := ask[report.Explanation](o, "explain", nameOf(pod)).WaitingSince; !got.Equal(want) {
			return fmt.Errorf("it dates from %s, want %s", got, want)
		}
		return nil
	})
	var generations []int64
	for _, z := range ask[report.Explanation](o, "explain", nameOf(pod)).Resizes {
		if z.Result == record.Completed && len(z.Stages) == 3 {
			generations = append(generations, z.Generation)
		}
	}
	if want := []int64{6, 7, 8, 9, 10, 11, 12, 13}; !slices.Equal(generations, want) {
		t.Errorf("the daemon remembers generations %v, want %v", generations, want)
	}
}

func TestWatch(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	pod := o.idle("watched", cpu(10))
	cmd := exec.CommandContext(o.Ctx, "resizectl", "watch", "-o", "json")
	stdout, err := cmd.StdoutPipe()
	o.Must(err)
	stderr, err := cmd.StderrPipe()
	o.Must(err)
	o.Must(cmd.Start())
	_, err = bufio.NewReader(stderr).ReadString('\n')
	o.Must(err)

	o.WaitSettled(o.resize(pod, cpu(20)))
	var turns []record.Transition
	for events := json.NewDecoder(stdout); !slices.Contains(turns, record.Ended); {
		var e report.Event
		if o.Must(events.Decode(&e)); e.String() == nameOf(pod) {
			turns = append(turns, e.Transition)
		}
	}
	if want := []record.Transition{record.Patched, record.WasGranted, record.Ended}; !slices.Equal(turns, want) {
		t.Errorf("the watch showed %v, want %v", turns, want)
	}
	o.Must(cmd.Process.Signal(os.Interrupt))
	o.Must(cmd.Wait())
}

func TestPauseHoldsResizesAcrossARestart(t *testing.T) {
	o := newOperator(t)
	t.Cleanup(func() { o.ctl("resume") })
	restarts := cluster.Container("restarts", cluster.Idle, "memory=16Mi:64Mi")
	restarts.ResizePolicy = []v1.ContainerResizePolicy{{ResourceName: v1.ResourceMemory, RestartPolicy: v1.RestartContainer}}
	pod := o.Run(cluster.Pod("p", cluster.Container("main", cluster.Idle, "cpu=10m:100m"), restarts))
	o.ctl("pause")
	pod = o.Resize(pod, cluster.Sizes{"main": "cpu=:300m", "restarts": "memory=:96Mi"})
	o.WaitEvent(pod, "ResizeHeld")
	o.KillAgent()
	o.StartAgent(cluster.Settings{})
	o.says("explain p", "p: Paused", "resizectl resume", "main cpu limit 100m → 300m")
	o.says("node", "PAUSED")
	o.idle("new", cpu(10))
	now := o.Get(pod)
	if c := cluster.Condition(now, v1.PodResizeInProgress); c.Type == "" || c.Reason != "" {
		t.Errorf("while paused the condition is %+v, want a bare InProgress", c)
	}
	if got := o.ContainerCgroup(pod, "main").Limits().MilliCPU; got != 100 || cluster.Status(now, "restarts").RestartCount != 0 {
		t.Errorf("while paused the limit became %dm, or a container restarted", got)
	}

	o.ctl("resume")
	pod = o.WaitSettled(pod)
	if got := o.ContainerCgroup(pod, "main").Limits().MilliCPU; got != 300 || cluster.Status(pod, "restarts").RestartCount != 1 {
		t.Errorf("after the pause the limit is %dm, with %d restarts", got, cluster.Status(pod, "restarts").RestartCount)
	}
}

func TestResyncRepairsAtOnce(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	pod := o.idle("drifted", "cpu=10m:200m")
	group := o.ContainerCgroup(pod, "main")
	file, value := "cpu.cfs_quota_us", "10000"
	if _, err := os.Stat(group.File(file)); err != nil {
		file = "cpu.max"
	}
	o.Must(os.WriteFile(group.File(file), []byte(value), 0))
	o.ctl("resync", nameOf(pod))
	// The periodic check comes 30 s after a pod's start.
	if late := o.WaitEvent(pod, "CgroupDrift").FirstTimestamp.Sub(pod.Status.StartTime.Time); late.Seconds() >= 30 {
		t.Errorf("the drift was found after %s", late)
	}
}

func TestAnswersWhateverIsDown(t *testing.T) {
	o := newOperator(t)
	pod := o.idle("p", "cpu=10m:100m")

	o.Must(syscall.Kill(o.ContainerdPID(), syscall.SIGSTOP))
	thaw := func() { _ = syscall.Kill(o.ContainerdPID(), syscall.SIGCONT) }
	t.Cleanup(thaw)
	pod = o.resize(pod, "cpu=:200m")
	o.says("explain p", "p: InProgress", `waiting for the runtime to record the size of container "main"`)
	thaw()
	o.WaitSettled(pod)

	o.KillAPIServer()
	o.StopContainerd(syscall.SIGKILL)
	o.says("node", "runtime FAILING", "api FAILING", "store ok")
	o.says("explain p", "The apiserver cannot be reached", "10m:200m")

	o.KillAgent()
	if _, err := o.try("node"); err == nil || !strings.Contains(err.Error(), "no daemon listens") {
		t.Errorf("with no daemon: %v", err)
	}
	o.LaunchAgent(cluster.Settings{})
	o.says("node", "It is waiting for the container runtime", "runtime FAILING")
	o.says("dump", "goroutine ")
	o.StartContainerd()
	o.says("pods", nameOf(pod)+" Settled")
	o.StartAPIServer()
	o.says("node", "runtime ok api ok")
}

func TestKeepsSecrets(t *testing.T) {
	o := newOperator(t)
	const password = "correct-horse-battery-staple"
	secret := &v1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "s"}, StringData: map[string]string{"PASSWORD": password}}
	_, err := o.Admin.CoreV1().Secrets(o.Namespace).Create(o.Ctx, secret, metav1.CreateOptions{})
	o.Must(err)
	o.says("log-level debug", "debug")
	defer o.ctl("log-level", "info")
	spec := cluster.Pod("p", cluster.Container("main", "echo $(PASSWORD); "+cluster.Idle, cpu(10)))
	spec.Spec.Containers[0].EnvFrom = []v1.EnvFromSource{{SecretRef: &v1.SecretEnvSource{LocalObjectReference: v1.LocalObjectReference{Name: "s"}}}}
	spec.Spec.Containers[0].Env = []v1.EnvVar{{Name: "PLAIN", Value: password}}
	pod := o.WaitSettled(o.resize(o.Run(spec), cpu(20)))
	o.WaitLog(pod, "main", password)

	dump, log := o.ctl("dump"), o.AgentLog()
	if !strings.Contains(dump, string(pod.UID)) || !strings.Contains(dump, "resizelet_build_info") || !strings.Contains(log, "level=DEBUG") {
		t.Error("the dump lacks the pod or the metrics, or the log its details")
	}
	if strings.Contains(dump+log, password) {
		t.Error("the dump or the log shows the Secret")
	}
	if info, err := os.Stat(client.DefaultSocket); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the socket is %v: %v", info, err)
	}
}

func TestProfilesAndRefusals(t *testing.T) {
	t.Parallel()
	o := newOperator(t)
	const gzipped = "\x1f\x8b"
	for _, command := range []string{"pprof heap", "pprof cpu --seconds 1"} {
		if out := o.ctl(strings.Fields(command)...); !strings.HasPrefix(out, gzipped) {
			t.Errorf("%s wrote %.20q", command, out)
		}
	}
	pod := o.idle("unique", "")
	for command, want := range map[string]string{
		"explain elsewhere/unique":  "; it has " + nameOf(pod),
		"explain nobody":            `no pod "nobody"`,
		"explain a/../../node":      "has no pod",
		"explain /x":                "is not NAMESPACE/POD",
		"explain a/\x1b[2J":         `\x1b[2J`,
		"log-level loud":            "is not debug, info, warn or error",
		"pprof cmdline":             "is not cpu, heap",
		"pods -o yaml":              "table and json",
		"node --socket /run/absent": "no daemon listens on /run/absent",
	} {
		if _, err := o.try(strings.Fields(command)...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: %v, want %q", command, err, want)
		}
	}
}
