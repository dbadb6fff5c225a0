package resize

import (
	"github.com/resizelet/resizelet/actors/pod/plan/lifecycle"
)

// SetTimers asks for a turn at each time at which a decision of this package could
// change with no input. Every deadline that one depends on must be named here.
func (p *Pod) SetTimers() {
	if p.life.Phase >= lifecycle.Stopped {
		return
	}
	wake, z := p.ops.WakeAt, &p.progress
	wake(p.drift.dueAt)
	wake(p.cpus.busySince.Add(silenceShown))
	wake(p.volumes.behindSince.Add(StatusDelay))
	if z.active != nil {
		wake(z.since.Add(StatusDelay))
	}
	if !z.blockedSince.IsZero() {
		patience, _ := p.annotation(PatienceAnnotation, p.in.Node.ShrinkPatience)
		wake(z.blockedSince.Add(patience))
	}
	for _, g := range p.cgroups() {
		wake(g.shrink.sampleAt)
	}
	for _, c := range p.containers {
		if z.active != nil && c.cgroup != nil {
			wake(p.stuckAt(c))
		}
		if c.listens() {
			wake(c.cgroup.hook.deadline)
		}
	}
	for _, o := range p.ops.All() {
		if o.Failure != nil {
			wake(shownAt(*o))
		}
	}
}
