package node_test

import (
	"fmt"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/test/cluster"
)

func refused(t *testing.T, e *cluster.Env, pod *v1.Pod, reason string) {
	t.Helper()
	pod = e.WaitPhase(e.Create(pod), v1.PodFailed)
	equal(t, pod.Name+"'s reason", pod.Status.Reason, reason)
	e.WaitEvent(pod, reason)
	equal(t, pod.Name+"'s sandboxes", len(e.Sandboxes(pod)), 0)
}

func TestPodsThatDoNotFit(t *testing.T) {
	e := cluster.New(t)
	e.RestartAgent(cluster.Settings{Config: cluster.Config{"maxPods": 2}})
	room := e.WaitNode("room for two pods", func(n *v1.Node) bool { return n.Status.Allocatable.Pods().Value() == 2 }).Status.Allocatable
	all := fmt.Sprintf("cpu=%s: memory=%s:", room.Cpu(), room.Memory())
	full := e.Run(hostPod("full", all))
	refused(t, e, hostPod("cpu", "cpu=1m:"), "OutOfcpu")
	refused(t, e, hostPod("memory", "memory=1:"), "OutOfmemory")
	refused(t, e, hostPod("disk", fmt.Sprintf("ephemeral-storage=%d:", room.StorageEphemeral().Value()+1)), "OutOfephemeral-storage")
	refused(t, e, hostPod("pages", "cpu=0: hugepages-1Gi=1Pi"), "OutOfhugepages-1Gi")
	e.Run(hostPod("second", ""))
	refused(t, e, hostPod("third", ""), "OutOfpods")

	e.Delete(full)
	e.Run(hostPod("successor", all))
}

func TestCriticalPodDisplacesOthers(t *testing.T) {
	e := cluster.New(t)
	cpu := e.Node().Status.Allocatable.Cpu().MilliValue()
	critical := func(name string, milliCPU int64) *v1.Pod {
		pod := hostPod(name, fmt.Sprintf("cpu=%dm:", milliCPU))
		pod.Spec.PriorityClassName = "system-node-critical"
		return pod
	}
	bystander := e.Create(hostPod("bystander", ""))
	guaranteed := e.Create(hostPod("guaranteed", "cpu=300m memory=32Mi"))
	burstable := hostPod("burstable", fmt.Sprintf("cpu=%dm:", cpu-300))
	burstable.Spec.Containers[0].Command = []string{"sleep", "2147483647"} // it does not exit with 0
	burstable = e.Create(burstable)
	for _, pod := range []*v1.Pod{bystander, guaranteed, burstable} {
		e.WaitReady(pod)
	}

	impostor := hostPod("impostor", "cpu=200m:")
	impostor.Annotations = map[string]string{"kubernetes.io/config.source": "file"}
	refused(t, e, impostor, "OutOfcpu")

	first := e.Run(critical("first", 200))
	victim := e.WaitPhase(burstable, v1.PodFailed)
	equal(t, "reason", victim.Status.Reason, "Preempting")
	equal(t, "disruption", cluster.Condition(victim, v1.DisruptionTarget).Reason, v1.PodReasonTerminationByKubelet)
	e.WaitEvent(victim, "Preempting")

	// Its equal is not displaced, and nobody else is for a pod that cannot fit anyway.
	e.WaitPhase(e.Create(critical("second", cpu-100)), v1.PodFailed)
	for _, pod := range []*v1.Pod{bystander, guaranteed, first} {
		e.Exec(pod, "main", "true")
	}
}
