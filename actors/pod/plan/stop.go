package plan

import (
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/sizes"
	"github.com/resizelet/resizelet/store/record"
)

const (
	// leastGrace is what even a forced stop gives.
	leastGrace = time.Second
	// lastGrace is what a container still gets once a hook, or the wait for its
	// turn, has used up its grace period.
	lastGrace    = 2 * time.Second
	defaultGrace = v1.DefaultTerminationGracePeriodSeconds * time.Second
)

// halt is the stopping of one run.
type halt struct {
	grace    time.Duration
	deadline time.Time
	hooked   bool // its preStop hook has run
	why      string
}

// grace is how long the pod's containers get to stop.
func (p *Pod) grace() time.Duration {
	for _, n := range []*int64{p.spec.DeletionGracePeriodSeconds, p.spec.Spec.TerminationGracePeriodSeconds} {
		if n != nil {
			return seconds(*n)
		}
	}
	return defaultGrace
}

// graceOf lets the probe that has failed a container set its grace period.
func (p *Pod) graceOf(c *container) time.Duration {
	if probe, _ := c.failedProbe(); c.restart == record.RestartUnhealthy && probe != nil && probe.TerminationGracePeriodSeconds != nil {
		return seconds(*probe.TerminationGracePeriodSeconds)
	}
	return p.grace()
}

func (c *container) failedProbe() (*v1.Probe, string) {
	if c.live.started {
		return c.spec.LivenessProbe, "liveness"
	}
	return c.spec.StartupProbe, "startup"
}

// halt begins to stop a running container, or brings its deadline forward.
func (p *Pod) halt(c *container, grace time.Duration) *halt {
	grace = max(grace, leastGrace)
	l, deadline := c.live, p.now.Add(grace)
	switch {
	case l.halt == nil:
		hooked := c.spec.Lifecycle == nil || c.spec.Lifecycle.PreStop == nil
		l.halt = &halt{grace: grace, deadline: deadline, hooked: hooked, why: whyStopped(c)}
		p.cancel(Lane{hookLane, l.id})
	case grace < l.halt.grace && deadline.Before(l.halt.deadline):
		l.halt.grace, l.halt.deadline = grace, deadline
		p.cancel(Lane{stopLane, l.id})
	}
	return l.halt
}

func whyStopped(c *container) string {
	switch c.restart {
	case record.RestartToResize:
		return fmt.Sprintf("Container %s resize requires restart", c.spec.Name)
	case record.RestartToUpdate:
		if c.outdated() {
			return fmt.Sprintf("Container %s definition changed, will be restarted", c.spec.Name)
		}
	case record.RestartUnhealthy:
		_, kind := c.failedProbe()
		return fmt.Sprintf("Container %s failed %s probe, will be restarted", c.spec.Name, kind)
	case record.NoRestart:
	}
	return "Stopping container " + c.spec.Name
}

// stop takes a halted container one step towards its exit. Its hook runs at
// once, and its signal waits for its turn, but not past the deadline.
func (p *Pod) stop(c *container, turn bool) {
	h, target := c.live.halt, p.targetOf(c)
	left := h.deadline.Sub(p.now)
	switch {
	case !h.hooked && left > 0:
		p.try(PreStop{target, left})
	case turn || p.reached(h.deadline):
		p.try(Stop{target, max(left, min(h.grace, lastGrace)), h.why})
	}
}

// stopAll stops every container: sidecars last, in the reverse of their order.
func (p *Pod) stopAll(grace time.Duration) {
	for i, c := range p.containers {
		if c.live == nil {
			continue
		}
		if c.live.halt == nil {
			c.restart = record.NoRestart
		}
		p.halt(c, grace)
		p.stop(c, c.role != sizes.Sidecar || !slices.ContainsFunc(p.sized()[i+1:], func(c *container) bool { return c.live != nil }))
	}
}

func (s PreStop) done(p *Pod, _ Outcome) {
	if c := p.running(s.ID); c != nil {
		c.live.halt.hooked = true
	}
}

func (s Stop) done(p *Pod, o Outcome) {
	if o.Failure != nil && !o.is(Gone) {
		p.warnOnce(o, "FailedKillPod")
	}
	p.sawOne(s.ID, o)
}
