package lifecycle

import (
	"slices"

	"github.com/resizelet/resizelet/actors/pod/plan/op"
)

// RemoveDeadContainers frees the disk of the instances that the pod can do without:
// all of them if it has stopped, and else each container's previous one.
func (p *Pod) RemoveDeadContainers() {
	for _, c := range p.Containers {
		for _, i := range c.instances {
			i.unwanted = i.unwanted || i.State == op.Exited && (p.Phase >= Stopped || i != c.Newest())
		}
	}
}

// removeDead removes from the runtime what nobody will ask for. The newest instance
// of each container stays for its status and log, and the one before for its log.
func (p *Pod) removeDead() {
	// An evicted pod's containers may be what fills the disk.
	evicted := p.Termination != nil && p.Termination.Reason == ReasonEvicted
	all := p.Phase >= Released && p.in.Deleted() || p.Phase >= Stopped && evicted
	// Until the API has a pod's end, its last instances are the only record of it.
	reported := p.in.Desired.Reported != nil && FullyReported(p.in.Desired.Reported)
	for _, c := range p.Containers {
		newest, previous := c.Newest(), c.Previous()
		c.instances = slices.DeleteFunc(c.instances, func(i *Instance) bool { return i.Removed && i != newest && i != previous })
		for _, i := range c.instances {
			switch {
			case i.Removed, i.State == op.Created && p.cache.invalid: // that one may have started since it was read
			case !all && i == newest && (!i.unwanted || !reported):
			case !all && i == previous && i.State == op.Exited && !i.unwanted:
			default:
				p.ops.Begin(op.Remove{Container: c.Spec.Name, ID: i.ID, Unstarted: i.State == op.Created})
			}
		}
	}
	for n, s := range p.sandboxes {
		switch {
		case n == 0 && !all:
		case !s.stopped && !p.AnyRunning():
			p.ops.Begin(op.StopSandbox{ID: s.ID})
		case s.stopped && !p.hasInstance(func(i *Instance) bool { return i.SandboxID == s.ID }):
			p.ops.Begin(op.RemoveSandbox{ID: s.ID})
		}
	}
}

// hasInstance reports whether the runtime still has an instance that matches.
func (p *Pod) hasInstance(match func(*Instance) bool) bool {
	return slices.ContainsFunc(p.Containers, func(c *Container) bool {
		return slices.ContainsFunc(c.instances, func(i *Instance) bool { return !i.Removed && match(i) })
	})
}

func (p *Pod) removed(id string, o op.Outcome) {
	if o.Failure == nil {
		p.vanished(id)
	} else {
		p.Hint(id) // it may have started after all
	}
}
