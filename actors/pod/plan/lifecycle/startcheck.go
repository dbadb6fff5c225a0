package lifecycle

import (
	"time"

	"github.com/resizelet/resizelet/actors/pod/plan/op"
)

// recheckStart is how old a passed check may be when a container is stopped on its word.
const recheckStart = 5 * time.Second

// startCheck finds out whether a container that a resize would restart could start
// again. One that could not is better left running at its old size.
type startCheck struct {
	answered  bool      // a CheckStart has ended
	passedAt  time.Time // zero unless the last CheckStart succeeded
	inService bool      // a Service may send requests to the pod
}

// checkStart keeps the check of a running container current, or drops one that is no
// longer wanted. The image is fetched first, which also shortens the outage.
func (p *Pod) checkStart(c *Container, wanted bool) {
	r := c.Running
	step := op.CheckStart{ID: r.ID, Start: op.Start{Container: c.Spec.Name, ImageRef: c.image.ref, Attempt: c.nextAttempt()}}
	if !wanted || !p.SandboxReady() {
		if r.check != nil {
			r.check, c.Waiting, c.image = nil, nil, image{hash: c.image.hash}
			p.ops.Cancel(step.Key())
			p.ops.Cancel(op.Pull{Container: c.Spec.Name}.Key())
		}
		return
	}
	if r.check == nil {
		r.check = &startCheck{}
	}
	if c.image.ref == "" {
		p.ensureImage(c)
		return
	}
	c.Waiting, step.Start.Sandbox = nil, p.sandbox().Sandbox
	if p.ops.Passed(r.check.passedAt.Add(recheckStart)) {
		p.ops.Begin(step)
	}
}

func (p *Pod) startChecked(s op.CheckStart, o op.Outcome) {
	c := p.RunningAs(s.ID)
	if c == nil || c.Running.check == nil || c.Running.Stopping() {
		return
	}
	*c.Running.check = startCheck{answered: true}
	switch {
	case o.Failure == nil:
		c.Running.check.passedAt, c.Running.check.inService = p.ops.Now, o.InService
	case o.Is(op.Gone): // its image
		c.image.ref, c.image.volumes = "", nil
	case o.Is(op.Failed):
		p.ops.RetryAfter(s.Key(), startRetries.Delay(p.ops.Get(s.Key()).Failures))
	}
}

// AboutToRestart reports whether a running container's first check has yet to end.
func (c *Container) AboutToRestart() bool {
	return c.Running.check != nil && !c.Running.check.answered && c.Waiting == nil && !c.Running.Stopping()
}

// CanStartAgain reports whether a running container has passed the check before a
// restart, or is past needing it.
func (p *Pod) CanStartAgain(c *Container) bool {
	r := c.Running
	return r.Stopping() || r.check != nil && !r.check.passedAt.IsZero() && p.prepared()
}

// StartObstacle says what keeps a running container from being checked at all; nothing
// if that is only a matter of time.
func (p *Pod) StartObstacle(c *Container) string {
	switch r := c.Running; {
	case r.check == nil || r.Stopping():
	case c.Waiting != nil:
		return c.Waiting.Message
	default:
		for _, preparation := range p.preparations {
			if !preparation.ready && preparation.failures > 1 {
				return preparation.preparer + " cannot be set up; the pod's events say why"
			}
		}
	}
	return ""
}
