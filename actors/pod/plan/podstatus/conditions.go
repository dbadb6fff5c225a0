package podstatus

import (
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/allocator/ledger"
	"github.com/resizelet/resizelet/actors/core/resources"
)

const reasonCompleted, reasonFailed = "PodCompleted", "PodFailed"

// conditions are the node's own. Other controllers' are not its to write.
func (v View) conditions(s *v1.PodStatus) []v1.PodCondition {
	containersReady := v.containersReady(s.Phase)
	all := []v1.PodCondition{
		newCondition(v1.PodReadyToStartContainers, v.Life.SandboxReady(), "", ""),
		v.initialized(s.Phase),
		v.ready(containersReady),
		containersReady,
		newCondition(v1.PodScheduled, true, "", ""),
	}
	if t := v.Life.Termination; t != nil && t.Disruption != "" {
		all = append(all, v1.PodCondition{
			Type: v1.DisruptionTarget, Status: v1.ConditionTrue, Reason: v1.PodReasonTerminationByKubelet, Message: t.Disruption,
		})
	}
	all = append(all, v.restartAllConditions(s.Phase)...)
	for i := range all {
		all[i].ObservedGeneration = s.ObservedGeneration
	}
	all = append(all, v.resizeConditions()...)
	for i := range all {
		c := &all[i]
		c.LastTransitionTime = timestamp(v.Now)
		if was := Condition(&v.Published, c.Type); was != nil && was.Status == c.Status {
			c.LastTransitionTime = was.LastTransitionTime
		}
	}
	return all
}

// Condition finds a condition of a status, which may be nil, or returns nil.
func Condition(s *v1.PodStatus, kind v1.PodConditionType) *v1.PodCondition {
	if s != nil {
		if i := slices.IndexFunc(s.Conditions, func(c v1.PodCondition) bool { return c.Type == kind }); i >= 0 {
			return &s.Conditions[i]
		}
	}
	return nil
}

// newCondition takes the reason and message of a false one.
func newCondition(kind v1.PodConditionType, holds bool, reason, message string) v1.PodCondition {
	if holds {
		return v1.PodCondition{Type: kind, Status: v1.ConditionTrue}
	}
	return v1.PodCondition{Type: kind, Status: v1.ConditionFalse, Reason: reason, Message: message}
}

func (v View) resizeConditions() (all []v1.PodCondition) {
	if v.Grant == nil || v.stopped() {
		return nil
	}
	if pending := v.resizePending(); pending != nil {
		all = append(all, *pending)
	}
	if generation, err, ok := v.Sizes.InProgress(); ok {
		c := v1.PodCondition{Type: v1.PodResizeInProgress, Status: v1.ConditionTrue, ObservedGeneration: generation, Message: err}
		if err != "" {
			c.Reason = v1.PodReasonError
		}
		all = append(all, c)
	}
	return all
}

func (v View) resizePending() *v1.PodCondition {
	result := v.Decision.Result
	if v.Decision.Generation < v.Published.ObservedGeneration {
		result = ledger.Undecided // it is about the stored spec, and the API has had a newer
	}
	c := &v1.PodCondition{
		Type: v1.PodResizePending, Status: v1.ConditionTrue, ObservedGeneration: v.Decision.Generation,
		Reason: v1.PodReasonDeferred, Message: v.Decision.Message,
	}
	switch result {
	case ledger.Deferred, ledger.Unstored:
	case ledger.Infeasible:
		c.Reason = v1.PodReasonInfeasible
	case ledger.Undecided: // by this daemon, so the last one's condition stands
		last := Condition(&v.Published, v1.PodResizePending)
		if last == nil && v.storeMissedRevert() {
			c.ObservedGeneration, c.Message = v.Published.ObservedGeneration, "The node has yet to store the allocation"
			break
		}
		if c = last; c != nil && c.ObservedGeneration <= v.Grant.Generation {
			return nil
		}
	case ledger.Granted, ledger.Rejected:
		return nil
	}
	// Quota takes an Infeasible pod at its old size, so that must not outlive its spec.
	if c != nil && c.Reason == v1.PodReasonInfeasible && c.ObservedGeneration != v.Spec.Generation {
		return nil
	}
	return c
}

// storeMissedRevert reports whether the allocation is for a resize that had been withdrawn by the
// last status. A commit that fails may still reach the disk, and a revert waits for none.
func (v View) storeMissedRevert() bool {
	observed := v.Published.ObservedGeneration
	return v.Grant.Generation < observed && v.Desired.Pod.Generation == observed && !resources.Of(v.Desired.Pod).Equal(v.Allocated)
}

func (v View) initialized(phase v1.PodPhase) v1.PodCondition {
	names, was := v.Life.Uninitialised(), Condition(&v.Published, v1.PodInitialized)
	c := newCondition(v1.PodInitialized, len(names) == 0 || was != nil && was.Status == v1.ConditionTrue,
		"ContainersNotInitialized", fmt.Sprintf("containers with incomplete status: %s", names))
	if phase == v1.PodSucceeded {
		c.Reason = reasonCompleted
	}
	return c
}

func (v View) containersReady(phase v1.PodPhase) v1.PodCondition {
	if t := v.Life.Termination; t != nil && t.Reason != "" {
		phase = t.Phase // Services must let go of a pod while the node stops it
	}
	switch phase {
	case v1.PodSucceeded:
		return newCondition(v1.ContainersReady, false, reasonCompleted, "")
	case v1.PodFailed:
		return newCondition(v1.ContainersReady, false, reasonFailed, "")
	}
	var names []string
	for _, c := range v.Life.Sized() {
		if c.Role != resources.Init && (c.Running == nil || !c.Running.Serving()) {
			names = append(names, c.Spec.Name)
		}
	}
	return newCondition(v1.ContainersReady, len(names) == 0, "ContainersNotReady", fmt.Sprintf("containers with unready status: %s", names))
}

func (v View) ready(containersReady v1.PodCondition) v1.PodCondition {
	if containersReady.Status != v1.ConditionTrue {
		containersReady.Type = v1.PodReady
		return containersReady
	}
	var unmet []string
	for _, gate := range v.Spec.Spec.ReadinessGates {
		switch c := Condition(v.Desired.Reported, gate.ConditionType); {
		case c == nil:
			unmet = append(unmet, fmt.Sprintf("the pod has no condition for the readiness gate %q", gate.ConditionType))
		case c.Status != v1.ConditionTrue:
			unmet = append(unmet, fmt.Sprintf("the readiness gate %q is %s", gate.ConditionType, c.Status))
		}
	}
	return newCondition(v1.PodReady, len(unmet) == 0, "ReadinessGatesNotReady", strings.Join(unmet, ", "))
}
