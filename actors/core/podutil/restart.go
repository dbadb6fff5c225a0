package podutil

import (
	"slices"

	v1 "k8s.io/api/core/v1"
)

// RestartAction is that of the container's first restart rule that matches an exit
// code; empty if none does.
func RestartAction(c *v1.Container, code int32) v1.ContainerRestartRuleAction {
	for _, rule := range c.RestartPolicyRules {
		if codes := rule.ExitCodes; codes != nil && slices.Contains(codes.Values, code) == (codes.Operator == v1.ContainerRestartRuleOnExitCodesOpIn) {
			return rule.Action
		}
	}
	return ""
}

// MayRestartAll reports whether a container of the pod has a rule that restarts all of them.
func MayRestartAll(pod *v1.Pod) bool {
	for c := range Containers(pod) {
		for _, rule := range c.RestartPolicyRules {
			if rule.Action == v1.ContainerRestartRuleActionRestartAllContainers {
				return true
			}
		}
	}
	return false
}
