package lifecycle

import (
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/actors/pod/plan/input"
	"github.com/resizelet/resizelet/store/record"
)

// The action RestartAllContainers runs a pod again from its first init container,
// in the same sandbox. Every container that has run gets the mark RestartWithPod, which
// makes the order of starts ignore that run. Each mark goes when its container starts.

// ReasonRestartingAll is why a container waits while its pod starts over.
const ReasonRestartingAll = "RestartingAllContainers"

// triggersRestartAll reports whether the container has exited in a way that restarts
// its pod, and that has yet to be acted on.
func (c *Container) triggersRestartAll() bool {
	return c.Running == nil && c.HasRun() && !c.RestartsWithPod() &&
		podutil.RestartAction(c.Spec, c.Newest().ExitCode) == v1.ContainerRestartRuleActionRestartAllContainers
}

// RestartsWithPod reports whether the newest instance is from before the pod started over.
func (c *Container) RestartsWithPod() bool { return c.Restart == record.RestartWithPod }

// decideRestartAll marks the containers. It waits for any start that may yet take
// effect, whose instance would have no mark.
func (p *Pod) decideRestartAll() {
	trigger := p.find((*Container).triggersRestartAll)
	if trigger == nil || slices.ContainsFunc(p.Sized(), p.MayStart) ||
		p.in.Desired.Source == input.Stored && !p.prepared() || len(p.in.Desired.Unsupported) > 0 {
		return
	}
	p.ops.Normal(trigger.Spec.Name, ReasonRestartingAll,
		fmt.Sprintf("Container %s exited with code %d, so its rule restarts all containers", trigger.Spec.Name, trigger.Newest().ExitCode))
	for _, c := range p.Sized() {
		if c.HasRun() {
			c.Restart = record.RestartWithPod
		}
		if c.Running != nil {
			c.Running.unknownSince = time.Time{} // it restarts however it has ended
		}
	}
}

// RestartingAll reports whether the pod is to start over, and cannot begin yet.
func (p *Pod) RestartingAll() bool {
	return p.Phase == Admitted && (!p.restartAllSaved() || slices.ContainsFunc(p.Sized(), func(c *Container) bool {
		return c.triggersRestartAll() || c.RestartsWithPod() && c.Running != nil
	}))
}

// restartAllSaved reports whether the store has every mark. Without them a restarted
// daemon would take a container that was stopped for one that has ended.
func (p *Pod) restartAllSaved() bool {
	return !slices.ContainsFunc(p.Sized(), func(c *Container) bool {
		saved := p.in.Saved.Containers[c.Spec.Name]
		return c.RestartsWithPod() && (saved.ID != c.Newest().ID || saved.Restart != c.Restart)
	})
}

// stopToRestartAll gives a container neither its preStop hook nor its grace period,
// as the API specifies.
func (p *Pod) stopToRestartAll(c *Container) {
	if p.restartAllSaved() {
		p.beginStop(c, lastGrace).preStop = hookDone
		p.stop(c, true)
	}
}
