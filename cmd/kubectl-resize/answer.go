package main

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/actors/core/resources"
)

// outcome is where one pod's resize stands.
type outcome string

const (
	waiting    outcome = "Waiting"
	done       outcome = "Done"
	patched    outcome = "Patched" // and no answer is awaited
	possible   outcome = "Dry run"
	gone       outcome = "Gone"
	refused    outcome = "Refused" // by the apiserver
	deferred   outcome = "Deferred"
	infeasible outcome = "Infeasible"
	failed     outcome = "Error"
	timedOut   outcome = "Timed out"
)

func (o outcome) exitStatus() int {
	switch o {
	case done, patched, possible:
		return exitOK
	case deferred:
		return exitDeferred
	case infeasible:
		return exitInfeasible
	case failed, gone:
		return exitError
	case waiting, timedOut:
		return exitTimeout
	case refused:
	}
	return exitFailed
}

// answer is an outcome with its reason, if it needs one.
type answer struct {
	outcome outcome
	reason  string
}

// question is a resize that has been put to a node.
type question struct {
	asked      *v1.Pod // as the patch left it
	containers []string
	restarting []string // of containers
	repeated   bool     // the patch changed nothing, so what the status says already is about it
}

func newQuestion(ch *change, asked *v1.Pod) question {
	q := question{asked: asked, repeated: asked.Generation == ch.pod.Generation}
	for _, c := range ch.containers {
		if q.containers = append(q.containers, c.spec.Name); c.restarts() {
			q.restarting = append(q.restarting, c.spec.Name)
		}
	}
	return q
}

func specSize(pod *v1.Pod, container string) resources.Size {
	return resources.SizeOf(podutil.FindContainer(pod, container).Resources)
}

// evaluate reads the node's answer out of a version of the pod. A status may still
// be about an earlier size, and says nothing then.
func (q question) evaluate(pod *v1.Pod) answer {
	switch {
	case pod.UID != q.asked.UID:
		return answer{gone, "the pod was deleted, and another has its name"}
	case pod.Generation < q.asked.Generation:
		return answer{waiting, "the apiserver does not show the patch yet"}
	case podutil.IsTerminal(pod.Status.Phase):
		return answer{gone, "the pod has finished"}
	case slices.ContainsFunc(q.containers, func(name string) bool { return !specSize(pod, name).Same(specSize(q.asked, name)) }):
		return answer{failed, "someone else has given the container another size since"}
	case pod.Spec.NodeName == "":
		return answer{patched, "the pod has no node yet, and will be scheduled at the new size"}
	}

	pending, progress := condition(pod, v1.PodResizePending), condition(pod, v1.PodResizeInProgress)
	// Before 1.34 a kubelet reports no generations.
	observed := pod.Status.ObservedGeneration >= q.asked.Generation || pod.Status.ObservedGeneration == 0
	switch {
	case pending != nil && q.concerns(pending) && pending.Reason == v1.PodReasonInfeasible:
		return answer{infeasible, withUnits(pending.Message)}
	case pending != nil && q.concerns(pending):
		return answer{deferred, withUnits(pending.Message)}
	case pending != nil || !observed:
		return q.unanswered()
	case progress != nil && progress.Reason == v1.PodReasonError && (q.repeated || q.concerns(progress)):
		return answer{failed, withUnits(progress.Message)}
	case progress != nil:
		return answer{waiting, "the node has granted the size, and is still applying it"}
	}
	var a answer
	for _, name := range q.containers {
		if a = q.evaluateContainer(pod, name); a.outcome != done {
			break
		}
	}
	return a
}

func (q question) evaluateContainer(pod *v1.Pod, name string) answer {
	was, is, want := containerStatus(q.asked, name), containerStatus(pod, name), specSize(q.asked, name)
	switch {
	case is.Resources == nil && is.State.Waiting != nil && pod.Status.ObservedGeneration > 0:
		return answer{done, "the container will start at the new size"}
	case is.Resources == nil || !resources.SizeOf(*is.Resources).Same(want):
		return q.unanswered()
	case slices.Contains(q.restarting, name) && was.Ready && (!is.Ready || is.RestartCount == was.RestartCount):
		// The next pod must not restart before this one serves again.
		return answer{waiting, "the container is restarting at the new size, and is not ready yet"}
	}
	return answer{outcome: done}
}

func (q question) unanswered() answer {
	return answer{waiting, fmt.Sprintf("node %s has not answered generation %d", q.asked.Spec.NodeName, q.asked.Generation)}
}

// concerns reports whether a condition is about this resize. One with no
// generation is, unless it stood before the patch.
func (q question) concerns(c *v1.PodCondition) bool {
	if c.ObservedGeneration != 0 {
		return c.ObservedGeneration >= q.asked.Generation
	}
	old := condition(q.asked, c.Type)
	return q.repeated || old == nil || old.Reason != c.Reason || old.Message != c.Message
}

func condition(pod *v1.Pod, kind v1.PodConditionType) *v1.PodCondition {
	for i, c := range pod.Status.Conditions {
		if c.Type == kind && c.Status == v1.ConditionTrue {
			return &pod.Status.Conditions[i]
		}
	}
	return nil
}

func containerStatus(pod *v1.Pod, name string) v1.ContainerStatus {
	for _, s := range slices.Concat(pod.Status.ContainerStatuses, pod.Status.InitContainerStatuses) {
		if s.Name == name {
			return s
		}
	}
	return v1.ContainerStatus{}
}
