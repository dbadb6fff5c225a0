package lifecycle

import "time"

// Suspend stops the pod's containers, within the grace period, and then its sandbox. Unlike
// Evict it ends nothing and is not stored: the pod starts again in a new sandbox after
// Resume, or under the next daemon.
func (p *Pod) Suspend(grace time.Duration) {
	p.suspension = &grace
	for _, c := range p.Containers {
		if c.Running != nil && c.Running.Stopping() {
			p.beginStop(c, grace)
		}
	}
}

// Resume undoes Suspend.
func (p *Pod) Resume() { p.suspension = nil }

func (p *Pod) suspended() bool { return p.suspension != nil }

// withinSuspension cuts a grace period down to what Suspend allows.
func (p *Pod) withinSuspension(grace time.Duration) time.Duration {
	if p.suspended() {
		return min(grace, *p.suspension)
	}
	return grace
}
