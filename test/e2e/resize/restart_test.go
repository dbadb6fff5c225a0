package resize_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/test/cluster"
)

// heldOnTerm is a script that, once signalled, exits only when /tmp/exit exists.
const heldOnTerm = "trap 'echo signalled; until [ -e /tmp/exit ]; do sleep 0.1; done; exit 0' TERM; echo up; sleep 2147483647 & wait"

// restarted is resize for a patch that restarts containers: it also waits for them.
func restarted(t *testing.T, e *cluster.Env, pod *v1.Pod, sizes cluster.Sizes) *v1.Pod {
	t.Helper()
	return waitRunning(t, e, e.Resize(pod, sizes))
}

func waitRunning(t *testing.T, e *cluster.Env, patched *v1.Pod) *v1.Pod {
	t.Helper()
	pod := e.Wait(patched, "settled and ready", func(p *v1.Pod) bool {
		return p.Generation >= patched.Generation && cluster.Settled(p) && cluster.Condition(p, v1.PodReady).Status == v1.ConditionTrue
	})
	checkKernel(t, e, pod)
	return pod
}

func TestOnlyTheResourceThatAsksRestarts(t *testing.T) {
	t.Parallel()
	cluster.Essential(t)
	e := cluster.New(t)
	a := restartingOn(cluster.Container("a", "cat /shared/hook; "+cluster.Idle, "cpu=10m:500m memory=16Mi:64Mi"), v1.ResourceMemory)
	a.Lifecycle = &v1.Lifecycle{PreStop: &v1.LifecycleHandler{Exec: &v1.ExecAction{Command: []string{"sh", "-c", "echo hooked >>/shared/hook"}}}}
	a.VolumeMounts = []v1.VolumeMount{{Name: "shared", MountPath: "/shared"}}
	spec := cluster.Pod("p", a, idle("b", "cpu=10m:500m memory=16Mi:64Mi"))
	spec.Spec.Volumes, spec.Spec.TerminationGracePeriodSeconds = []v1.Volume{{Name: "shared"}}, new(int64(60))
	pod := e.Run(spec)

	pod = restarted(t, e, pod, cluster.Sizes{"a": "cpu=20m:600m", "b": "memory=:80Mi"})
	checkRestarts(t, pod, map[string]int32{"a": 0, "b": 0})
	pod = restarted(t, e, pod, cluster.Sizes{"a": "cpu=10m:700m memory=20Mi:96Mi", "b": "cpu=:400m"})
	checkRestarts(t, pod, map[string]int32{"a": 1, "b": 0})
	e.WaitLog(pod, "a", "hooked")
	pod = restarted(t, e, pod, cluster.Sizes{"a": "memory=16Mi:"})
	checkRestarts(t, pod, map[string]int32{"a": 2, "b": 0})
}

func TestRevertsSettleOnEventsAlone(t *testing.T) {
	t.Parallel()
	cluster.ResizeletOnly(t, "the kubelet gets stuck on some of these")
	e := cluster.New(t)
	const size = "cpu=10m:500m memory=16Mi:64Mi"
	pod := e.Run(cluster.Pod("p", idle("c1", size), restartingOn(idle("c2", size), v1.ResourceMemory), idle("c3", size)))
	history := e.Record(pod)
	for _, gap := range []time.Duration{0, 30 * time.Millisecond, 150 * time.Millisecond, time.Second} {
		before := cluster.Status(pod, "c2").RestartCount
		e.Resize(pod, cluster.Sizes{"c1": "cpu=20m:700m memory=20Mi:80Mi", "c2": "cpu=20m:400m memory=24Mi:96Mi"})
		time.Sleep(gap) // the gap is the input
		pod = restarted(t, e, pod, cluster.Sizes{"c1": size, "c2": size})
		if restarts := cluster.Status(pod, "c2").RestartCount - before; restarts > 2 {
			t.Errorf("a change and its revert after %s gave %d restarts", gap, restarts)
		}
	}
	checkRestarts(t, pod, map[string]int32{"c1": 0, "c3": 0})
	checkForward(t, history.Versions())
}

func TestPatchWhileStoppingGivesOneStart(t *testing.T) {
	t.Parallel()
	cluster.ResizeletOnly(t, "the kubelet restarts twice")
	e := cluster.New(t)
	spec := cluster.Pod("p", restartingOn(cluster.Container("main", heldOnTerm, "cpu=10m:500m memory=16Mi:64Mi"), v1.ResourceMemory))
	spec.Spec.TerminationGracePeriodSeconds = new(int64(600))
	pod := e.Run(spec)
	e.WaitLog(pod, "main", "up")
	e.Resize(pod, cluster.Sizes{"main": "memory=:96Mi"})
	e.WaitLog(pod, "main", "signalled")
	pod = e.Resize(pod, cluster.Sizes{"main": "memory=:128Mi"})
	e.Wait(pod, "judged", func(p *v1.Pod) bool {
		return cluster.Condition(p, v1.PodResizeInProgress).ObservedGeneration == pod.Generation
	})
	_, _ = e.TryExec(pod, "main", "touch /tmp/exit") // the container may be gone before the answer comes
	pod = waitRunning(t, e, pod)
	checkRestarts(t, pod, map[string]int32{"main": 1})
	e.Exec(pod, "main", "touch /tmp/exit")
}

func TestDaemonKilledBetweenStopAndStart(t *testing.T) {
	cluster.ResizeletOnly(t, "the kubelet takes the exit for the end of the pod")
	e := cluster.New(t)
	spec := cluster.Pod("p", restartingOn(cluster.Container("main", heldOnTerm, "cpu=10m:500m memory=16Mi:64Mi"), v1.ResourceMemory))
	spec.Spec.TerminationGracePeriodSeconds, spec.Spec.RestartPolicy = new(int64(600)), v1.RestartPolicyOnFailure
	pod := e.Run(spec)
	e.WaitLog(pod, "main", "up")
	pod = e.Resize(pod, cluster.Sizes{"main": "memory=:96Mi"})
	e.WaitLog(pod, "main", "signalled")
	e.KillAgent()
	_, _ = e.TryExec(pod, "main", "touch /tmp/exit")
	e.Eventually("the container has exited with 0", func() error {
		if s := e.Container(pod, "main"); s.GetFinishedAt() == 0 || s.GetExitCode() != 0 {
			return fmt.Errorf("the container is %s", s.GetState())
		}
		return nil
	})
	e.StartAgent(cluster.Settings{})
	pod = waitRunning(t, e, pod)
	checkRestarts(t, pod, map[string]int32{"main": 1})
	e.Exec(pod, "main", "touch /tmp/exit")
}

func TestResizesNeverBackOff(t *testing.T) {
	t.Parallel()
	cluster.ResizeletOnly(t, "the kubelet counts these restarts as crashes")
	for name, limit := range map[string]func(i int) int{
		"switching": func(i int) int { return 301 - i%2 },
		"climbing":  func(i int) int { return 301 + i },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := cluster.New(t)
			pod := e.Run(cluster.Pod("p", restartingOn(idle("main", "cpu=10m: memory=16Mi:300Mi"), v1.ResourceMemory)))
			history := e.Record(pod)
			for i := range 10 {
				next := time.Now().Add(3 * time.Second)
				pod = restarted(t, e, pod, cluster.Sizes{"main": fmt.Sprintf("memory=:%dMi", limit(i))})
				if name == "climbing" {
					time.Sleep(time.Until(next)) // the gap is the input
				}
			}
			checkRestarts(t, pod, map[string]int32{"main": 10})
			for _, version := range history.Versions() {
				if waitingReason(version.Pod, "main") == "CrashLoopBackOff" {
					t.Fatal("a resize put the container in back-off")
				}
			}
			checkForward(t, history.Versions())
		})
	}
}

func waitingReason(pod *v1.Pod, container string) string {
	if waiting := cluster.Status(pod, container).State.Waiting; waiting != nil {
		return waiting.Reason
	}
	return ""
}

func TestRaisingTheLimitEndsAnOOMLoop(t *testing.T) {
	t.Parallel()
	cluster.ResizeletOnly(t, "the kubelet starts the container in a pod cgroup that is too small")
	e := cluster.New(t)
	pod := e.Create(cluster.Pod("p", cluster.Container("main",
		"trap 'exit 0' TERM; dd if=/dev/zero of=/dev/null bs=100M count=1 || exit 137; echo fits; sleep 2147483647 & wait", "cpu=10m: memory=16Mi:32Mi")))
	pod = e.Wait(pod, "in a back-off of 20s", func(p *v1.Pod) bool {
		s := cluster.Status(p, "main")
		return s.State.Waiting != nil && strings.Contains(s.State.Waiting.Message, "back-off 20s")
	})
	crashed := cluster.Status(pod, "main")
	if last := crashed.LastTerminationState.Terminated; last.ExitCode != 137 {
		t.Fatalf("the container ended with %+v, not for want of memory", last)
	}
	history := e.Record(pod)
	pod = restarted(t, e, pod, cluster.Sizes{"main": "memory=:256Mi"})
	e.WaitLog(pod, "main", "fits")
	checkRestarts(t, e.Get(pod), map[string]int32{"main": crashed.RestartCount + 1})
	for _, version := range history.Versions() {
		if version.Status.ObservedGeneration == pod.Generation && waitingReason(version.Pod, "main") == "CrashLoopBackOff" {
			t.Error("the back-off still stood after the resize was granted")
		}
	}
}

func TestCrashWhileInfeasibleKeepsTheAllocatedSize(t *testing.T) {
	t.Parallel()
	e := cluster.New(t)
	pod := e.Run(cluster.Pod("p", idle("main", "cpu=10m: memory=16Mi:64Mi")))
	allocated := pod.DeepCopy()
	pod = e.WaitResizePending(e.Resize(pod, cluster.Sizes{"main": "cpu=1000: memory=16Mi:128Mi"}), v1.PodReasonInfeasible)
	crash(t, e, pod, allocated)
}

// crash ends the container main, and checks that it comes back at the size in allocated.
func crash(t *testing.T, e *cluster.Env, pod, allocated *v1.Pod) {
	t.Helper()
	_, _ = e.TryExec(pod, "main", "kill 1") // the container may be gone before the answer comes
	pod = e.Wait(pod, "running again", func(p *v1.Pod) bool {
		return cluster.Status(p, "main").RestartCount == 1 && cluster.Status(p, "main").Ready
	})
	pod.Spec = allocated.Spec
	checkKernel(t, e, pod)
	if cluster.Condition(pod, v1.PodResizePending).Type == "" {
		t.Error("the crash made the pending resize disappear")
	}
}
