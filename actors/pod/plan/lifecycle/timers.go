package lifecycle

import (
	"github.com/resizelet/resizelet/actors/pod/plan/op"
)

// SetTimers asks for a turn at each time at which a decision of this package could
// change with no input. Every deadline that one depends on must be named here.
func (p *Pod) SetTimers() {
	wake := p.ops.WakeAt
	if p.Phase <= Admitted {
		wake(p.activeDeadline())
		wake(p.Rejection.retryAt)
	}
	if p.Phase < Stopped {
		for _, r := range p.preparations {
			wake(r.dueAt)
		}
	}
	if p.in.Decision.RequestID != p.in.Request.ID {
		wake(p.in.RequestedAt.Add(decisionTimeout))
	}
	if save := p.ops.Get(op.Save{}.Key()); save.Step != nil {
		wake(save.Begun.Add(saveTimeout))
	}
	for _, c := range p.Containers {
		switch {
		case c.Running == nil && p.Phase == Admitted:
			wake(c.startAt)
			wake(c.sandboxKnownAt)
			wake(c.raiseDueAt)
			wake(c.image.failedAt.Add(pullErrorShown))
		case c.Running != nil && c.Running.Stopping():
			wake(c.Running.stop.deadline)
			if !c.Running.DrainingSince().IsZero() {
				wake(c.Running.stop.drain.until)
			}
		case c.Running != nil && c.Running.check != nil:
			wake(c.Running.check.passedAt.Add(recheckStart))
			wake(c.image.failedAt.Add(pullErrorShown))
		}
	}
}
