package plan

import (
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/resources"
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

// halt is the stopping of one run. Its grace period counts only while the runtime
// answers, since the container can be neither hooked nor signalled otherwise.
type halt struct {
	grace    time.Duration
	left     time.Duration // while the count is paused
	deadline time.Time     // zero while the count is paused
	hooked   bool          // its preStop hook has run
	why      string
}

func (h *halt) remaining(now time.Time) time.Duration {
	if h.deadline.IsZero() {
		return h.left
	}
	return h.deadline.Sub(now)
}

func (h *halt) pause(now time.Time) { h.left, h.deadline = h.remaining(now), time.Time{} }

func (h *halt) resume(now time.Time) { h.deadline = now.Add(h.remaining(now)) }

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
	if probe, _ := c.failedProbe(); c.restart == record.RestartUnhealthy && !c.newest().Unknown && probe != nil && probe.TerminationGracePeriodSeconds != nil {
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
	l := c.live
	switch {
	case l.halt == nil:
		hooked := c.spec.Lifecycle == nil || c.spec.Lifecycle.PreStop == nil
		l.halt = &halt{grace: grace, left: grace, hooked: hooked, why: whyStopped(c)}
		p.cancel(Key{HookKind, l.id})
	case grace < l.halt.grace && grace < l.halt.remaining(p.now):
		l.halt.grace, l.halt.left, l.halt.deadline = grace, grace, time.Time{}
		p.cancel(Key{StopKind, l.id})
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
		if c.newest().Unknown {
			return fmt.Sprintf("Container %s is in the runtime's unknown state, will be stopped", c.spec.Name)
		}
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
	left := h.remaining(p.now)
	switch {
	case h.deadline.IsZero():
		p.try(Inspect{ID: target.ID}) // its answer resumes the count
	case !h.hooked && left > 0:
		p.try(PreStop{target, left})
	case turn || p.reached(h.deadline):
		p.try(Stop{target, max(left, min(h.grace, lastGrace)), h.why})
	}
}

// turnToStop gives the order in which a whole pod stops: sidecars last, in the
// reverse of their order.
func (p *Pod) turnToStop(c *container) bool {
	return c.role != resources.Sidecar || !slices.ContainsFunc(p.sized()[c.index+1:], func(c *container) bool { return c.live != nil })
}

func (p *Pod) stopAll(grace time.Duration) {
	for _, c := range p.containers {
		if c.live == nil {
			continue
		}
		if c.live.halt == nil {
			c.restart = record.NoRestart
		}
		p.halt(c, grace)
		p.stop(c, p.turnToStop(c))
	}
}

// noteRuntime pauses or resumes the grace periods by what a step about a running
// container has shown of the runtime.
func (p *Pod) noteRuntime(id string, o Outcome) {
	for _, c := range p.containers {
		switch l := c.live; {
		case l == nil || l.halt == nil || o.Is(Unknown):
		case o.Is(Unreachable):
			l.halt.pause(p.now)
		case l.id == id:
			l.halt.resume(p.now)
		}
	}
}

func (p *Pod) donePreStop(s PreStop, o Outcome) {
	p.noteRuntime("", o)
	// A hook that the runtime never took, or dropped as it died, runs again.
	l := p.lanes[s.Key()]
	again := l != nil && (o.Is(Unreachable) || o.Is(Unknown) && l.failures == 1)
	if c := p.running(s.ID); c != nil && !again {
		c.live.halt.hooked = true
		p.spare(s.Key())
	}
}

func (p *Pod) doneStop(s Stop, o Outcome) {
	p.noteRuntime("", o)
	if o.Failure != nil && !o.Is(Gone) {
		p.warnOnce(o, "FailedKillPod")
	}
	p.sawOne(s.ID, o)
}
