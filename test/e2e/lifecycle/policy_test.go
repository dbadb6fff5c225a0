package lifecycle_test

import (
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/test/cluster"
)

func onFailure(c v1.Container) v1.Container {
	c.RestartPolicy = new(v1.ContainerRestartPolicyOnFailure)
	return c
}

// The apiserver takes an exit with 0 for such a container's last, whatever the pod's policy.
func TestNodeRestartsAContainerThatRestartsOnFailure(t *testing.T) {
	cluster.ResizeletOnly(t, "the kubelet may publish the exit that it has caused")
	s := parallelScene(t)
	// The second run's hook keeps it from being shown for as long as the test likes.
	restarted := func(name string) v1.Container {
		c := onFailure(container("main", "serve "+name))
		c.Lifecycle = &v1.Lifecycle{PostStart: hook("first " + name + " || await up")}
		return c
	}
	sick, resized := restarted("sick"), restarted("resized")
	sick.LivenessProbe = execProbe("! test -e /journal/sick || ! first probe")
	resized.Resources = cluster.Resources("memory=32Mi")
	resized.ResizePolicy = []v1.ContainerResizePolicy{{ResourceName: v1.ResourceMemory, RestartPolicy: v1.RestartContainer}}
	pods := []*v1.Pod{s.Create(s.pod("sick", v1.RestartPolicyAlways, sick)), s.Create(s.pod("resized", v1.RestartPolicyAlways, resized))}
	var histories []*cluster.History
	for _, pod := range pods {
		histories = append(histories, s.Record(s.WaitReady(pod)))
		s.awaitLine(pod.Name+" up", 1)
	}
	s.raise("sick")
	s.Resize(pods[1], cluster.Sizes{"main": "memory=48Mi"})
	for _, history := range histories {
		down := history.Wait("the container to be down", func(p *v1.Pod) bool { return cluster.Status(p, "main").State.Running == nil })
		s.wantExit(cluster.Status(down.Pod, "main").LastTerminationState, 0, "Completed")
	}
	s.raise("up")
	for _, pod := range pods {
		s.waitRun(pod, "main", 1)
	}
}

// Kubernetes 1.34's apiserver takes any exit of an init container in such a pod for its last.
func TestInitContainerRestartsInAPodThatNeverDoes(t *testing.T) {
	cluster.ResizeletOnly(t, "the apiserver refuses the kubelet's statuses")
	s := parallelScene(t)
	pod := s.pod("retried", v1.RestartPolicyNever, container("main", "note main"))
	pod.Spec.InitContainers = []v1.Container{onFailure(container("prepare", "first prepare && exit 4; await prepared"))}
	pod = s.Create(pod)
	s.wantExit(s.waitRun(pod, "prepare", 1).LastTerminationState, 4, "Error")
	s.raise("prepared")
	s.WaitPhase(pod, v1.PodSucceeded)
}

func TestInitContainerThatSurvivesAnOOMKillHasFailed(t *testing.T) {
	cluster.ResizeletOnly(t, "the kubelet leaves the one pod Pending, and the other's statuses are refused")
	s := parallelScene(t)
	create := func(name string, policy v1.RestartPolicy) *v1.Pod {
		// The runtime learns of the kill apart from the exit, so the shell outlasts it.
		prepare := container("prepare", "first "+name+" || exit 0; dd if=/dev/zero of=/dev/null bs=256M count=1; sleep 3")
		prepare.Resources = cluster.Resources("memory=32Mi")
		pod := s.pod(name, policy, container("main", "note "+name))
		pod.Spec.InitContainers = []v1.Container{prepare}
		return s.Create(pod)
	}
	once, retried := create("once", v1.RestartPolicyNever), create("retried", v1.RestartPolicyOnFailure)
	if got := cluster.Status(s.WaitPhase(once, v1.PodFailed), "prepare"); got.State.Terminated.Reason != "OOMKilled" || got.Ready {
		t.Errorf("the init container has the status %s", &got)
	}
	if got := cluster.Status(s.WaitPhase(retried, v1.PodSucceeded), "prepare"); got.RestartCount != 1 {
		t.Errorf("the init container has the status %s", &got)
	}
	s.wantJournal("retried")
}
