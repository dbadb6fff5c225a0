package podstatus

import (
	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/podutil"
)

// restartAllConditions has AllContainersRestarting, for a pod with such a rule.
func (v View) restartAllConditions(phase v1.PodPhase) []v1.PodCondition {
	if !podutil.MayRestartAll(v.Spec) {
		return nil
	}
	c := v1.PodCondition{Type: v1.AllContainersRestarting, Status: v1.ConditionFalse}
	switch {
	case phase == v1.PodSucceeded:
		c.Reason = reasonCompleted
	case phase == v1.PodFailed:
		c.Reason = reasonFailed
	case v.Life.RestartingAll():
		c.Status, c.Reason, c.Message = v1.ConditionTrue, "RestartAllContainersStarted", "A container's exit matches a rule that restarts all containers"
	}
	return []v1.PodCondition{c}
}
