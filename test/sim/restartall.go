package sim

import (
	"cmp"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
)

// restartAllExit is the exit code that a rule with the action RestartAllContainers names.
const restartAllExit = 42

// addRestartAllRule gives the pod's i'th container such a rule.
func addRestartAllRule(pod *v1.Pod, i int) {
	c := resources.Spec(pod, i)
	c.RestartPolicy = cmp.Or(c.RestartPolicy, new(v1.ContainerRestartPolicyNever))
	c.RestartPolicyRules = append(c.RestartPolicyRules, v1.ContainerRestartRule{
		Action:    v1.ContainerRestartRuleActionRestartAllContainers,
		ExitCodes: &v1.ContainerRestartRuleOnExitCodes{Operator: v1.ContainerRestartRuleOnExitCodesOpIn, Values: []int32{restartAllExit}},
	})
}

// ableToRestartAll returns a live run whose container has such a rule, or nil.
func (p *pod) ableToRestartAll() *run {
	for _, r := range p.live() {
		for _, rule := range resources.Spec(p.spec(), r.index).RestartPolicyRules {
			if rule.Action == v1.ContainerRestartRuleActionRestartAllContainers {
				return r
			}
		}
	}
	return nil
}

// restartsWithPod reports whether an exit that restarts all containers covers the run:
// it was made before the container that exited ran again.
func (p *pod) restartsWithPod(r *run) bool {
	at := slices.Index(p.runs, r)
	for i, trigger := range p.runs {
		replaced := i < at && slices.ContainsFunc(p.runs[i+1:at+1], func(next *run) bool { return next.index == trigger.index && next.State != op.Created })
		if at >= 0 && trigger.ExitCode == restartAllExit && (!replaced || trigger.unseen) {
			return true
		}
	}
	return false
}

// lastTrigger is the newest run whose exit the daemon must answer by restarting all
// containers, or nil. It need not once it has lost a record of the pod's past.
func (p *pod) lastTrigger() *run {
	if slices.ContainsFunc(p.runs, func(r *run) bool { return r.unseen }) {
		return nil
	}
	for _, r := range slices.Backward(p.runs) {
		if r.ExitCode == restartAllExit {
			return r
		}
	}
	return nil
}

// ranSince reports whether the i'th container has started since the trigger's exit.
func (p *pod) ranSince(i int, trigger *run) bool {
	return slices.ContainsFunc(p.runs, func(r *run) bool { return r.index == i && r != trigger && !r.Started.Before(trigger.Finished) })
}

// checkStartsOver runs as a container is about to run. If that is the one whose exit
// restarts all, nothing from before may still run, and the init containers have run again.
func (w *world) checkStartsOver(p *pod, r *run) {
	trigger := p.lastTrigger()
	if trigger == nil || trigger.index != r.index || p.ranSince(r.index, trigger) {
		return
	}
	for _, other := range p.live() {
		if other.Started.Before(trigger.Finished) {
			w.violate(startsAllocated, "%s starts while %s still runs from before the exit of %s", r.ID, other.ID, trigger.ID)
		}
	}
	for i, c := range p.shape.Containers[:r.index] {
		if c.Role != resources.Regular && !p.ranSince(i, trigger) {
			w.violate(startsAllocated, "%s starts, and %s has not run since the exit of %s", r.ID, c.Name, trigger.ID)
		}
	}
}

func (p *pod) lacksRestartAll() string {
	trigger := p.lastTrigger()
	for i, c := range p.shape.Containers {
		if trigger != nil && !p.ranSince(i, trigger) {
			return c.Name + " has not run since the exit of " + trigger.ID
		}
	}
	if c := condition(&p.api.Status, v1.AllContainersRestarting); c != nil && c.Status != v1.ConditionFalse {
		return "it shows " + string(c.Type)
	}
	return ""
}
