package lifecycle_test

import (
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/resizelet/resizelet/test/cluster"
)

func TestStartAndStopOrder(t *testing.T) {
	s := parallelScene(t)
	// Each takes a moment to stop, in which one signalled too early would overtake it.
	lingering := func(name string) string {
		return "trap 'sleep 1; note " + name + " down; exit 0' TERM; note " + name + " up; sleep 2147483647 & wait"
	}
	proxy, logger := sidecar("proxy", "serve proxy"), sidecar("logger", lingering("logger"))
	proxy.StartupProbe = patientProbe("note probe proxy; test -e /journal/proxy-started")
	logger.StartupProbe = patientProbe("grep 'logger up' /journal/lines")
	pod := s.pod("ordered", v1.RestartPolicyAlways, container("main", lingering("main")))
	pod.Spec.InitContainers = []v1.Container{container("fetch", "await fetched; note fetch"), proxy, container("migrate", "note migrate"), logger}
	pod = s.Create(pod)

	s.waitRun(pod, "fetch", 0)
	pod = s.Get(pod)
	if pod.Status.Phase != v1.PodPending || waitingFor(cluster.Status(pod, "main")) != "PodInitializing" {
		t.Errorf("during an init container the pod is %s and main waits for %q", pod.Status.Phase, waitingFor(cluster.Status(pod, "main")))
	}
	s.wantCondition(pod, v1.PodInitialized, v1.ConditionFalse, "ContainersNotInitialized")
	s.wantCondition(pod, v1.PodReadyToStartContainers, v1.ConditionTrue, "")
	s.wantCondition(pod, v1.PodReady, v1.ConditionFalse, "ContainersNotReady")

	s.raise("fetched")
	s.awaitLine("probe proxy", 3)
	s.wantJournal("fetch", "proxy up")
	s.raise("proxy-started")
	pod = s.WaitReady(pod)
	s.awaitLine("main up", 1)
	for _, kind := range []v1.PodConditionType{v1.PodScheduled, v1.PodInitialized, v1.ContainersReady} {
		s.wantCondition(pod, kind, v1.ConditionTrue, "")
	}
	s.wantExit(cluster.Status(pod, "fetch").State, 0, "Completed")
	if got := cluster.Status(pod, "proxy"); !got.Ready || !ptr.Deref(got.Started, false) || pod.Status.Phase != v1.PodRunning {
		t.Errorf("the pod is %s, and its sidecar has the status %s", pod.Status.Phase, &got)
	}

	s.Delete(pod)
	s.wantJournal("fetch", "proxy up", "migrate", "logger up", "main up", "main down", "logger down", "proxy down")
}

func TestFailedInitContainerFailsAPodThatNeverRestarts(t *testing.T) {
	s := parallelScene(t)
	pod := s.pod("doomed", v1.RestartPolicyNever, container("main", "note main"))
	pod.Spec.InitContainers = []v1.Container{sidecar("proxy", "serve proxy"), container("check", "await go; exit 4")}
	pod = s.Create(pod)
	s.awaitLine("proxy up", 1)
	s.raise("go")
	pod = s.WaitPhase(pod, v1.PodFailed)
	s.wantExit(cluster.Status(pod, "check").State, 4, "Error")
	s.wantCondition(pod, v1.PodInitialized, v1.ConditionFalse, "ContainersNotInitialized")
	s.wantJournal("proxy up", "proxy down")
}

func TestInitContainerRunsUntilItSucceedsAndThenNoMore(t *testing.T) {
	s := parallelScene(t)
	pod := s.pod("retried", v1.RestartPolicyAlways, container("main", "note main; first main && exit 1; "+cluster.Idle))
	pod.Spec.InitContainers = []v1.Container{container("check", "note check; ! first check")}
	pod = s.Create(pod)
	s.waitRun(pod, "main", 1)
	s.awaitLine("main", 2)
	s.wantJournal("check", "check", "main", "main")
	if got := cluster.Status(s.Get(pod), "check"); got.RestartCount != 1 || !got.Ready {
		t.Errorf("the init container has the status %s", &got)
	}
}

func TestSidecarRestartsAndEndsWithTheJob(t *testing.T) {
	s := parallelScene(t)
	pod := s.pod("job", v1.RestartPolicyNever, container("main", "await done; note main done"))
	pod.Spec.InitContainers = []v1.Container{sidecar("proxy", "first proxy && await crash && exit 1; trap 'note proxy down; exit 9' TERM; note proxy up; sleep 2147483647 & wait")}
	pod = s.Run(pod)
	s.raise("crash")
	s.wantExit(s.waitRun(pod, "proxy", 1).LastTerminationState, 1, "Error")
	s.awaitLine("proxy up", 1)
	s.raise("done")
	pod = s.WaitPhase(pod, v1.PodSucceeded) // whatever the sidecar's exit code
	s.wantJournal("proxy up", "main done", "proxy down")
	s.wantExit(cluster.Status(pod, "proxy").State, 9, "Error")
}
