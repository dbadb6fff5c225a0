package plan

import (
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/allocator/ledger"
	"github.com/resizelet/resizelet/actors/core/resources"
)

// conditions are the node's own. Other controllers' are not its to write.
func (p *Pod) conditions(s *v1.PodStatus) []v1.PodCondition {
	containersReady := p.containersReady(s)
	all := []v1.PodCondition{
		verdict(v1.PodReadyToStartContainers, p.usable(p.sandbox()), "", ""),
		p.initialisedCondition(s),
		p.podReady(containersReady),
		containersReady,
		verdict(v1.PodScheduled, true, "", ""),
	}
	if ending := p.end.decided; ending != nil && ending.Disruption != "" {
		all = append(all, v1.PodCondition{
			Type: v1.DisruptionTarget, Status: v1.ConditionTrue, Reason: v1.PodReasonTerminationByKubelet, Message: ending.Disruption,
		})
	}
	for i := range all {
		all[i].ObservedGeneration = s.ObservedGeneration
	}
	all = append(all, p.resizeConditions()...)
	for i := range all {
		c := &all[i]
		c.LastTransitionTime = stamp(p.now)
		if was := condition(p.shown.status.Conditions, c.Type); was != nil && was.Status == c.Status {
			c.LastTransitionTime = was.LastTransitionTime
		}
	}
	return all
}

func condition(all []v1.PodCondition, kind v1.PodConditionType) *v1.PodCondition {
	if i := slices.IndexFunc(all, func(c v1.PodCondition) bool { return c.Type == kind }); i >= 0 {
		return &all[i]
	}
	return nil
}

// verdict makes a condition. The reason and message are those of a false one.
func verdict(kind v1.PodConditionType, holds bool, reason, message string) v1.PodCondition {
	if holds {
		return v1.PodCondition{Type: kind, Status: v1.ConditionTrue}
	}
	return v1.PodCondition{Type: kind, Status: v1.ConditionFalse, Reason: reason, Message: message}
}

func (p *Pod) resizeConditions() (all []v1.PodCondition) {
	if p.account.grant == nil || p.end.stopped {
		return nil
	}
	if pending := p.pendingCondition(); pending != nil {
		all = append(all, *pending)
	}
	if z := p.resize.active; z != nil {
		c := v1.PodCondition{Type: v1.PodResizeInProgress, Status: v1.ConditionTrue, ObservedGeneration: z.Generation}
		if p.resize.fault != "" {
			c.Reason, c.Message = v1.PodReasonError, p.resize.fault
		}
		all = append(all, c)
	}
	return all
}

func (p *Pod) pendingCondition() *v1.PodCondition {
	answer := p.account.answer
	c := &v1.PodCondition{
		Type: v1.PodResizePending, Status: v1.ConditionTrue, ObservedGeneration: answer.Generation,
		Reason: v1.PodReasonDeferred, Message: answer.Message,
	}
	if answer.Generation < p.shown.status.ObservedGeneration {
		answer.Result = ledger.Undecided // it is about the stored spec, and the API has had a newer
	}
	switch answer.Result {
	case ledger.Deferred, ledger.Unstored:
	case ledger.Infeasible:
		c.Reason = v1.PodReasonInfeasible
	case ledger.Undecided: // by this daemon: the last one's word stands until it is
		c = condition(p.shown.status.Conditions, v1.PodResizePending)
		if c != nil && c.ObservedGeneration <= p.account.grant.Generation {
			return nil
		}
	case ledger.Granted, ledger.Rejected:
		return nil
	}
	// Quota takes an Infeasible pod at its old size, so that must not outlive its spec.
	if c != nil && c.Reason == v1.PodReasonInfeasible && c.ObservedGeneration != p.spec.Generation {
		return nil
	}
	return c
}

// incomplete lists the init containers and sidecars that have not done their part.
func (p *Pod) incomplete() (names []string) {
	if p.reachedRegulars() {
		return nil
	}
	s := p.sandbox()
	frontier := p.frontier(s)
	for _, c := range p.sized() {
		if c.role != resources.Regular && c.index >= frontier && !c.initialised(s) {
			names = append(names, c.spec.Name)
		}
	}
	return names
}

func (p *Pod) initialised() bool { return len(p.incomplete()) == 0 }

func (p *Pod) initialisedCondition(s *v1.PodStatus) v1.PodCondition {
	names := p.incomplete()
	was := condition(p.shown.status.Conditions, v1.PodInitialized)
	c := verdict(v1.PodInitialized, len(names) == 0 || was != nil && was.Status == v1.ConditionTrue,
		"ContainersNotInitialized", fmt.Sprintf("containers with incomplete status: %s", names))
	if s.Phase == v1.PodSucceeded {
		c.Reason = reasonCompleted
	}
	return c
}

const reasonCompleted = "PodCompleted"

func (p *Pod) containersReady(s *v1.PodStatus) v1.PodCondition {
	phase := s.Phase
	if ending := p.end.decided; ending != nil && ending.Reason != "" {
		phase = ending.Phase // Services must let go of a pod while the node stops it
	}
	switch phase {
	case v1.PodSucceeded:
		return verdict(v1.ContainersReady, false, reasonCompleted, "")
	case v1.PodFailed:
		return verdict(v1.ContainersReady, false, "PodFailed", "")
	case v1.PodPending, v1.PodRunning, v1.PodUnknown:
	}
	var names []string
	for _, c := range p.sized() {
		if c.role != resources.Init && (c.live == nil || !c.live.ready) {
			names = append(names, c.spec.Name)
		}
	}
	return verdict(v1.ContainersReady, len(names) == 0, "ContainersNotReady", fmt.Sprintf("containers with unready status: %s", names))
}

func (p *Pod) podReady(containersReady v1.PodCondition) v1.PodCondition {
	if containersReady.Status != v1.ConditionTrue {
		containersReady.Type = v1.PodReady
		return containersReady
	}
	var reported []v1.PodCondition
	if p.desired.Reported != nil {
		reported = p.desired.Reported.Conditions
	}
	var shut []string
	for _, gate := range p.spec.Spec.ReadinessGates {
		switch c := condition(reported, gate.ConditionType); {
		case c == nil:
			shut = append(shut, fmt.Sprintf("the pod has no condition for the readiness gate %q", gate.ConditionType))
		case c.Status != v1.ConditionTrue:
			shut = append(shut, fmt.Sprintf("the readiness gate %q is %s", gate.ConditionType, c.Status))
		}
	}
	return verdict(v1.PodReady, len(shut) == 0, "ReadinessGatesNotReady", strings.Join(shut, ", "))
}
