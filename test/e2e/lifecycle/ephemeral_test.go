package lifecycle_test

import (
	"slices"
	"strings"
	"syscall"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/resizelet/resizelet/test/cluster"
)

// debug adds an ephemeral container ahead of the others, as a strategic merge patch does.
func (s *scene) debug(pod *v1.Pod, c v1.Container, target string) {
	s.t.Helper()
	pod = s.Get(pod)
	pod.Spec.EphemeralContainers = slices.Insert(pod.Spec.EphemeralContainers, 0,
		v1.EphemeralContainer{EphemeralContainerCommon: v1.EphemeralContainerCommon(c), TargetContainerName: target})
	pod.ResourceVersion = ""
	_, err := s.Pods.UpdateEphemeralContainers(s.Ctx, pod.Name, pod, metav1.UpdateOptions{})
	s.Must(err)
}

func TestEphemeralContainers(t *testing.T) {
	s := parallelScene(t)
	pod := s.Run(s.pod("debugged", v1.RestartPolicyAlways, container("main", "serve main")))
	s.awaitLine("main up", 1)
	history := s.Record(pod)

	s.debug(pod, container("look", "note look; cat /proc/1/cmdline; exit 3"), "main")
	s.wantExit(s.waitContainer(pod, "look", "to exit", func(c v1.ContainerStatus) bool { return c.State.Terminated != nil }).State, 3, "Error")
	if got := s.Logs(pod, "look"); !strings.Contains(got, "serve main") {
		t.Errorf("process 1 of a container that targets main is %q", got)
	}
	s.debug(pod, container("stay", "serve stay"), "")
	s.waitRun(pod, "stay", 0)
	s.awaitLine("stay up", 1)
	s.wantJournal("main up", "look", "stay up")
	for _, version := range history.Versions() {
		if !ready(version.Pod) || cluster.Status(version.Pod, "look").RestartCount != 0 {
			t.Errorf("an ephemeral container led to the status %s", &version.Status)
		}
	}

	s.Delete(pod)
	if s.count("stay down") != 1 {
		t.Errorf("the ephemeral container got no SIGTERM: %q", s.journal())
	}
}

func TestSandboxDiesUnderAnEphemeralContainer(t *testing.T) {
	s := parallelScene(t)
	pod := s.Run(s.pod("debugged", v1.RestartPolicyAlways, container("main", cluster.Idle)))
	s.debug(pod, container("stay", "serve stay"), "")
	s.awaitLine("stay up", 1)
	s.Must(syscall.Kill(s.SandboxPID(pod), syscall.SIGKILL))
	s.waitRun(pod, "main", 1)
	s.wantExit(cluster.Status(s.WaitReady(pod), "stay").State, 0, "Completed")
	s.wantJournal("stay up", "stay down")
}
