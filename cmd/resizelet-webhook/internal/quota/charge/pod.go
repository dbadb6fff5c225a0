package charge

import (
	v1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/resource"
)

// Counts reports whether a pod holds room at all: it is bound and has not finished.
func Counts(pod *v1.Pod) bool {
	return pod.Spec.NodeName != "" && pod.Status.Phase != v1.PodSucceeded && pod.Status.Phase != v1.PodFailed
}

// Spec is the whole-pod total of the requests in a pod's spec.
func Spec(pod *v1.Pod) Amount {
	return amountOf(resource.PodRequests(pod, resource.PodResourcesOptions{}))
}

// Of is what a pod that Counts is charged: the largest of its spec, allocated and
// actual totals, without the spec if the node has found that Infeasible.
func Of(pod *v1.Pod) Amount {
	// The library believes any Infeasible, whichever generation it is about.
	judged := *pod
	excused := infeasible(pod)
	if !excused {
		judged.Status.Conditions = nil
	}
	// It would also add the overhead to the pod-level status, which has it already.
	var podLevel Amount
	if resource.IsPodLevelRequestsSet(pod) {
		podLevel = amountOf(pod.Status.AllocatedResources)
		if actual := pod.Status.Resources; actual != nil {
			podLevel = podLevel.Max(amountOf(actual.Requests))
		}
	}
	return podLevel.Max(amountOf(resource.PodRequests(&judged, resource.PodResourcesOptions{
		UseStatusResources: true, SkipPodLevelResources: excused && !podLevel.IsZero(),
	})))
}

func infeasible(pod *v1.Pod) bool {
	for _, c := range pod.Status.Conditions {
		if c.Type == v1.PodResizePending {
			// Some kubelets name no generation.
			return c.Reason == v1.PodReasonInfeasible && (c.ObservedGeneration == 0 || c.ObservedGeneration >= pod.Generation)
		}
	}
	return false
}

// Target is the totals that a resize asks to be charged: those of the new spec,
// with 0 for a resource whose total stays as it was.
func Target(oldSpec, newSpec Amount) (target Amount) {
	for _, r := range Resources {
		if newSpec[r] != oldSpec[r] {
			target[r] = newSpec[r]
		}
	}
	return target
}
