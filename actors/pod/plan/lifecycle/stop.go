package lifecycle

import (
	"cmp"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/pod/plan/op"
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

// stop is the stopping of one instance. Its grace period counts only while the
// runtime answers, since the container can be neither hooked nor signalled otherwise.
type stop struct {
	grace    time.Duration
	left     time.Duration // while the count is paused
	deadline time.Time     // zero while the count is paused
	drain    *drain        // nil unless it is for a resize
	preStop  hookState
	message  string // of the Killing event
}

func (s *stop) remaining(now time.Time) time.Duration {
	if s.deadline.IsZero() {
		return s.left
	}
	return s.deadline.Sub(now)
}

func (s *stop) pause(now time.Time) { s.left, s.deadline = s.remaining(now), time.Time{} }

func (s *stop) resume(now time.Time) { s.deadline = now.Add(s.remaining(now)) }

// grace is how long the pod's containers get to stop.
func (p *Pod) grace() time.Duration {
	if n := cmp.Or(p.in.Spec.DeletionGracePeriodSeconds, p.in.Spec.Spec.TerminationGracePeriodSeconds); n != nil {
		return op.Seconds(*n)
	}
	return defaultGrace
}

// graceOf lets the probe that has failed a container set its grace period.
func (p *Pod) graceOf(c *Container) time.Duration {
	probe, _ := c.failedProbe()
	if c.Restart == record.RestartUnhealthy && !c.Newest().Unknown && probe != nil && probe.TerminationGracePeriodSeconds != nil {
		return op.Seconds(*probe.TerminationGracePeriodSeconds)
	}
	return p.grace()
}

func (c *Container) failedProbe() (*v1.Probe, string) {
	if c.Running.Started {
		return c.Spec.LivenessProbe, "liveness"
	}
	return c.Spec.StartupProbe, "startup"
}

// beginStop decides to stop a running container, or shortens its grace period.
func (p *Pod) beginStop(c *Container, grace time.Duration) *stop {
	grace = max(p.withinSuspension(grace), leastGrace)
	r := c.Running
	switch {
	case r.stop == nil:
		r.stop = &stop{grace: grace, left: grace, message: c.killingMessage()}
		if c.Spec.Lifecycle == nil || c.Spec.Lifecycle.PreStop == nil {
			r.stop.preStop = hookDone
		}
		if c.Restart == record.RestartToResize {
			r.stop.drain = p.newDrain(r)
		}
		p.ops.Cancel(op.Key{Kind: op.HookKind, Of: r.ID})
		p.ops.Cancel(op.CheckStart{ID: r.ID}.Key())
	case grace < r.stop.grace && grace < r.stop.remaining(p.ops.Now):
		r.stop.grace, r.stop.left, r.stop.deadline = grace, grace, time.Time{}
		p.ops.Cancel(op.Key{Kind: op.StopKind, Of: r.ID})
	}
	return r.stop
}

func (c *Container) killingMessage() string {
	switch {
	case c.Restart == record.RestartToResize:
		return fmt.Sprintf("Container %s resize requires restart", c.Spec.Name)
	case c.Restart == record.RestartToUpdate && c.outdated():
		return fmt.Sprintf("Container %s definition changed, will be restarted", c.Spec.Name)
	case c.Restart == record.RestartUnhealthy && c.Newest().Unknown:
		return fmt.Sprintf("Container %s is in the runtime's unknown state, will be stopped", c.Spec.Name)
	case c.Restart == record.RestartUnhealthy:
		_, kind := c.failedProbe()
		return fmt.Sprintf("Container %s failed %s probe, will be restarted", c.Spec.Name, kind)
	}
	return "Stopping container " + c.Spec.Name
}

// stop takes a container one step towards its exit. Its hook runs at once, and its
// signal waits for its turn, but not past the deadline.
func (p *Pod) stop(c *Container, turn bool) {
	s, target := c.Running.stop, p.Target(c)
	switch left := s.remaining(p.ops.Now); {
	case !p.drained(c):
	case s.deadline.IsZero():
		p.ops.Begin(op.Inspect{ID: target.ID}) // its answer resumes the count
	case s.preStop == hookDue && left > 0:
		p.ops.Begin(op.PreStop{Target: target, Grace: left})
	case turn || p.ops.Passed(s.deadline):
		if p.ops.Begin(op.Stop{Target: target, Grace: max(left, min(s.grace, lastGrace))}) {
			p.ops.Normal(c.Spec.Name, "Killing", s.message)
		}
	}
}

// noteRuntime pauses every grace period if a step could not reach the runtime, and
// resumes that of the container with this ID if the runtime has answered about it.
func (p *Pod) noteRuntime(id string, o op.Outcome) {
	for _, c := range p.Containers {
		switch r := c.Running; {
		case r == nil || r.stop == nil || o.Is(op.Unknown) || !r.DrainingSince().IsZero():
		case o.Is(op.Unreachable):
			r.stop.pause(p.ops.Now)
		case r.ID == id:
			r.stop.resume(p.ops.Now)
		}
	}
}

// preStopDone warns of a hook that has failed, which is no reason not to stop the container.
func (p *Pod) preStopDone(s op.PreStop, o op.Outcome) {
	if p.ops.Failing(s.Key()) && !o.Is(op.Unreachable) {
		p.ops.Warn(s.Container, "FailedPreStopHook", "PreStopHook failed: "+o.Failure.Message)
	}
	p.noteRuntime("", o)
	// A hook that the runtime never took, or dropped as it died, runs again.
	failures := p.ops.Get(o.Step.Key()).Failures
	again := failures > 0 && o.Is(op.Unreachable) || failures == 1 && o.Is(op.Unknown)
	if c := p.RunningAs(s.ID); c != nil && !again {
		c.Running.stop.preStop = hookDone
		p.ops.ForgetFailures(o.Step.Key())
	}
}

func (p *Pod) stopDone(id string, o op.Outcome) {
	p.noteRuntime("", o)
	if o.Failure != nil && !o.Is(op.Gone) {
		p.ops.WarnOnce(o, "FailedKillPod")
	}
	p.inspected(id, o)
}
