package plan

import (
	"github.com/resizelet/resizelet/actors/podcache"
	"github.com/resizelet/resizelet/store/record"
)

// probe keeps the probes of every running container going.
func (p *Pod) probe() {
	for _, c := range p.containers {
		if l := c.live; l != nil && l.hook == hookDone && c.probed() && p.free(Key{ProbeKind, l.id}) {
			p.try(Probe{Target: p.targetOf(c), Since: c.newest().Started, Started: l.started, Ready: l.ready})
		}
	}
}

func (c *container) probed() bool {
	return c.spec.StartupProbe != nil || c.spec.LivenessProbe != nil || c.spec.ReadinessProbe != nil
}

// passAbsentProbes spares a container the wait for verdicts that are foregone.
func (p *Pod) passAbsentProbes() {
	for _, c := range p.containers {
		if l := c.live; l != nil && l.hook == hookDone {
			l.started = l.started || c.spec.StartupProbe == nil
			l.ready = l.ready || l.started && c.spec.ReadinessProbe == nil
		}
	}
}

// noteUnknown treats a container that the runtime has lost track of as one that
// has failed its liveness probe.
func (p *Pod) noteUnknown() {
	for _, c := range p.containers {
		l := c.live
		if l == nil || !c.newest().Unknown {
			continue
		}
		l.ready = false
		if p.stage == podcache.Active && l.halt == nil && c.restart == record.NoRestart {
			c.restart, l.unknownSince = record.RestartUnhealthy, p.now
		}
	}
}

// Probed takes in a verdict on a run.
func (p *Pod) Probed(id string, verdict ProbeResult) {
	c := p.running(id)
	if c == nil {
		return
	}
	switch verdict {
	case Started:
		c.live.started = true
	case Ready, NotReady:
		c.live.ready = verdict == Ready
	case Unhealthy:
		if p.stage == podcache.Active && c.live.halt == nil {
			c.restart = record.RestartUnhealthy
		}
	}
}

func (p *Pod) doneProbe(_ Probe, _ Outcome) {}
