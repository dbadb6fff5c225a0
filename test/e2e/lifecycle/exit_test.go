package lifecycle_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/test/cluster"
)

func TestRestartPolicies(t *testing.T) {
	s := parallelScene(t)
	cases := []struct {
		policy v1.RestartPolicy
		code   int32
		reason string
		phase  v1.PodPhase
	}{
		{v1.RestartPolicyAlways, 0, "Completed", v1.PodRunning},
		{v1.RestartPolicyOnFailure, 0, "Completed", v1.PodSucceeded},
		{v1.RestartPolicyOnFailure, 7, "Error", v1.PodRunning},
		{v1.RestartPolicyNever, 0, "Completed", v1.PodSucceeded},
		{v1.RestartPolicyNever, 7, "Error", v1.PodFailed},
	}
	var pods []*v1.Pod
	for _, c := range cases {
		name := strings.ToLower(fmt.Sprintf("%s-%d", c.policy, c.code))
		script := fmt.Sprintf("first %s && exit %d; %s", name, c.code, cluster.Idle)
		pods = append(pods, s.Create(s.pod(name, c.policy, container("main", script))))
	}
	for i, c := range cases {
		if c.phase == v1.PodRunning {
			s.wantExit(s.waitRun(pods[i], "main", 1).LastTerminationState, c.code, c.reason)
			s.WaitReady(pods[i])
			continue
		}
		pod := s.WaitPhase(pods[i], c.phase)
		got := cluster.Status(pod, "main")
		s.wantExit(got.State, c.code, c.reason)
		if got.RestartCount != 0 || got.Ready {
			t.Errorf("pod %s ended with the status %s", pod.Name, &got)
		}
		s.wantCondition(pod, v1.PodReady, v1.ConditionFalse, map[v1.PodPhase]string{v1.PodSucceeded: "PodCompleted", v1.PodFailed: "PodFailed"}[c.phase])
		s.Eventually("the cgroup of "+pod.Name+" to go", func() error { return s.cgroupGone(pod) })
	}
}

func TestPodRunsUntilItsLastContainerEnds(t *testing.T) {
	s := parallelScene(t)
	pod := s.Create(s.pod("pair", v1.RestartPolicyNever, container("quick", "exit 2"), container("slow", "await done")))
	pod = s.Wait(pod, "one exit", func(p *v1.Pod) bool {
		return cluster.Status(p, "quick").State.Terminated != nil && cluster.Status(p, "slow").State.Running != nil
	})
	if pod.Status.Phase != v1.PodRunning || ready(pod) {
		t.Errorf("with one container left the pod has the status %s", &pod.Status)
	}
	s.raise("done")
	s.wantExit(cluster.Status(s.WaitPhase(pod, v1.PodFailed), "slow").State, 0, "Completed")
}

func TestCrashLoopBacksOff(t *testing.T) {
	s := parallelScene(t)
	pod := s.Create(s.pod("crashing", v1.RestartPolicyAlways, container("main", "first a && exit 1; first b && exit 2; "+cluster.Idle)))
	history := s.Record(pod)
	third := s.waitRun(pod, "main", 2)
	s.wantExit(third.LastTerminationState, 2, "Error")
	if pause := third.State.Running.StartedAt.Sub(third.LastTerminationState.Terminated.FinishedAt.Time); pause < 10*time.Second {
		t.Errorf("the second restart came %s after the exit, want at least 10s", pause)
	}
	s.wantEvent(pod, "BackOff", "Back-off restarting failed container main")

	version := history.Wait("the back-off", func(p *v1.Pod) bool { return waitingFor(cluster.Status(p, "main")) == "CrashLoopBackOff" })
	got := cluster.Status(version.Pod, "main")
	s.wantExit(got.LastTerminationState, 2, "Error")
	if version.Status.Phase != v1.PodRunning || got.RestartCount != 1 || !strings.HasPrefix(got.State.Waiting.Message, "back-off 10s") {
		t.Errorf("during the back-off the pod is %s and the container has the status %s", version.Status.Phase, &got)
	}
}

func TestOOMKilled(t *testing.T) {
	s := parallelScene(t)
	// The runtime learns of the kill apart from the exit, so the shell outlasts it
	// where the kernel lets it.
	main := container("main", "await go; dd if=/dev/zero of=/dev/null bs=256M count=1; code=$?; sleep 3; exit $code")
	main.Resources = cluster.Resources("memory=32Mi")
	pod := s.Run(s.pod("hungry", v1.RestartPolicyNever, main))
	s.raise("go")
	s.wantExit(cluster.Status(s.WaitPhase(pod, v1.PodFailed), "main").State, 137, "OOMKilled")
}

func TestCommandThatCannotStart(t *testing.T) {
	s := parallelScene(t)
	main := container("main", "")
	main.Command = []string{"/no/such/program"}
	state := cluster.Status(s.WaitPhase(s.Create(s.pod("typo", v1.RestartPolicyNever, main)), v1.PodFailed), "main").State
	s.wantExit(state, 128, "StartError")
	if !strings.Contains(state.String(), "/no/such/program") {
		t.Errorf("the state does not name the program: %s", &state)
	}
}

func TestTerminationMessages(t *testing.T) {
	s := parallelScene(t)
	with := func(name, script, path string, policy v1.TerminationMessagePolicy) v1.Container {
		c := container(name, script)
		c.TerminationMessagePath, c.TerminationMessagePolicy = path, policy
		return c
	}
	const fallback = v1.TerminationMessageFallbackToLogsOnError
	files := s.Create(s.pod("files", v1.RestartPolicyNever,
		with("usual", "echo noise; printf 'disk full' >/dev/termination-log; exit 1", "", fallback),
		with("moved", "printf done >/tmp/why", "/tmp/why", ""),
		with("long", "head -c 9000 /dev/zero | tr '\\0' x >/dev/termination-log; printf end >>/dev/termination-log", "", "")))
	logs := s.Create(s.pod("logs", v1.RestartPolicyNever,
		with("failed", "echo no database; exit 1", "", fallback),
		with("succeeded", "echo noise", "", fallback),
		with("unasked", "echo noise; exit 1", "", "")))
	for pod, messages := range map[*v1.Pod]map[string]string{
		files: {"usual": "disk full", "moved": "done", "long": strings.Repeat("x", 4093) + "end"},
		logs:  {"failed": "no database\n", "succeeded": "", "unasked": ""},
	} {
		pod = s.WaitPhase(pod, v1.PodFailed)
		for name, want := range messages {
			if got := cluster.Status(pod, name).State.Terminated.Message; got != want {
				t.Errorf("container %s left %d bytes, %.40q, want %d bytes, %.40q", name, len(got), got, len(want), want)
			}
		}
	}
}

func TestActiveDeadline(t *testing.T) {
	s := parallelScene(t)
	pod := s.pod("late", v1.RestartPolicyAlways, container("main", "serve main"))
	pod.Spec.Containers[0].Lifecycle = &v1.Lifecycle{PreStop: hook("await drained")}
	pod.Spec.ActiveDeadlineSeconds = new(int64(longGrace))
	pod = s.Run(pod)
	s.awaitLine("main up", 1)
	// A deadline that lies ahead, so that only a timer can notice it.
	deadline := int64(time.Since(pod.Status.StartTime.Time)/time.Second) + 3
	s.patch(pod, fmt.Sprintf(`{"spec": {"activeDeadlineSeconds": %d}}`, deadline))
	s.wantCondition(s.Wait(pod, "not Ready while it stops", func(p *v1.Pod) bool { return !ready(p) }), v1.PodReady, v1.ConditionFalse, "PodFailed")
	s.raise("drained")
	pod = s.WaitPhase(pod, v1.PodFailed)
	if pod.Status.Reason != "DeadlineExceeded" || time.Since(pod.Status.StartTime.Time) < time.Duration(deadline)*time.Second {
		t.Errorf("with a deadline of %d s the pod has the status %s", deadline, &pod.Status)
	}
	s.wantJournal("main up", "main down")
	s.WaitEvent(pod, "DeadlineExceeded")
}

func TestImageChangeRestartsOnlyItsContainer(t *testing.T) {
	s := parallelScene(t)
	before := s.Run(s.pod("upgraded", v1.RestartPolicyAlways, container("main", "serve main"), container("other", cluster.Idle)))
	s.awaitLine("main up", 1)
	s.patch(before, `{"spec": {"containers": [{"name": "main", "image": "`+otherImage+`"}]}}`)
	got := s.waitRun(before, "main", 1)
	if got.Image != otherImage || got.ImageID == cluster.Status(before, "main").ImageID || s.Exec(before, "main", "cat /edition") != "second" {
		t.Errorf("after the change the container has the status %s", &got)
	}
	s.awaitLine("main up", 2)
	s.wantJournal("main up", "main down", "main up")
	s.wantEvent(before, "Killing", "Container main definition changed, will be restarted")
	after := s.WaitReady(before)
	if after.Status.PodIP != before.Status.PodIP || cluster.Status(after, "other").ContainerID != cluster.Status(before, "other").ContainerID {
		t.Errorf("the rest of the pod changed: %s", &after.Status)
	}
}

func TestImageChangeInAPodThatNeverRestarts(t *testing.T) {
	cluster.ResizeletOnly(t, "once the pull has failed, the kubelet leaves the container terminated")
	s := parallelScene(t)
	pod := s.Run(s.pod("upgraded", v1.RestartPolicyNever, container("main", "serve main"), container("other", cluster.Idle)))
	s.awaitLine("main up", 1)
	// A pull that fails keeps the container down for long enough to be reported.
	s.patch(pod, `{"spec": {"containers": [{"name": "main", "image": "127.0.0.1:1/absent:1"}]}}`)
	s.waitContainer(pod, "main", "to fail to pull", func(c v1.ContainerStatus) bool { return strings.Contains(waitingFor(c), "ImagePull") })
	s.patch(pod, `{"spec": {"containers": [{"name": "main", "image": "`+otherImage+`"}]}}`)
	s.wantExit(s.waitRun(pod, "main", 1).LastTerminationState, 0, "Completed")
}

func TestImageChangeLetsAnInitContainerFinish(t *testing.T) {
	s := parallelScene(t)
	pod := s.pod("migrating", v1.RestartPolicyAlways, container("main", "serve main"))
	pod.Spec.InitContainers = []v1.Container{container("migrate", "trap 'note cut off' TERM; note migrating; await done")}
	pod = s.Create(pod)
	s.awaitLine("migrating", 1)
	patched := s.patch(pod, `{"spec": {"initContainers": [{"name": "migrate", "image": "`+otherImage+`"}]}}`)
	s.Wait(pod, "the node to see the image", func(p *v1.Pod) bool { return p.Status.ObservedGeneration >= patched.Generation })
	s.raise("done")
	s.awaitLine("main up", 1)
	s.wantJournal("migrating", "main up")
}
