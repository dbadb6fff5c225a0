package lifecycle

import (
	"github.com/resizelet/resizelet/actors/pod/plan/op"
	"github.com/resizelet/resizelet/store/record"
)

// probe keeps the probes of every running container going.
func (p *Pod) probe() {
	for _, c := range p.Containers {
		r := c.Running
		if r != nil && r.postStart == hookDone && c.hasProbe() && p.ops.CanBegin(op.Key{Kind: op.ProbeKind, Of: r.ID}) {
			p.ops.Begin(op.Probe{Target: p.Target(c), Since: c.Newest().Started, Started: r.Started, Ready: r.Ready})
		}
	}
}

func (c *Container) hasProbe() bool {
	return c.Spec.StartupProbe != nil || c.Spec.LivenessProbe != nil || c.Spec.ReadinessProbe != nil
}

// passAbsentProbes lets a container pass at once each probe that it does not have.
func (p *Pod) passAbsentProbes() {
	for _, c := range p.Containers {
		if r := c.Running; r != nil && r.postStart == hookDone {
			r.Started = r.Started || c.Spec.StartupProbe == nil
			r.Ready = r.Ready || r.Started && c.Spec.ReadinessProbe == nil
		}
	}
}

// noteUnknown treats a container that the runtime has lost track of as one that
// has failed its liveness probe.
func (p *Pod) noteUnknown() {
	for _, c := range p.Containers {
		r := c.Running
		if r == nil || !c.Newest().Unknown {
			continue
		}
		r.Ready = false
		if p.Phase == Admitted && !r.Stopping() && c.Restart == record.NoRestart {
			c.Restart, r.unknownSince = record.RestartUnhealthy, p.ops.Now
		}
	}
}

// Probed takes in a result of a running container's probes.
func (p *Pod) Probed(id string, result op.ProbeResult) {
	c := p.RunningAs(id)
	if c == nil {
		return
	}
	switch result {
	case op.Started:
		c.Running.Started = true
	case op.Ready, op.NotReady:
		c.Running.Ready = result == op.Ready
	case op.Unhealthy:
		if p.Phase == Admitted && !c.Running.Stopping() && !c.RestartsWithPod() {
			c.Restart = record.RestartUnhealthy
		}
	}
}
