package resize

import (
	"slices"
	"time"

	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/pod/plan/lifecycle"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
)

// cgroup is what is known of one cgroup: a running container's, or the pod's.
type cgroup struct {
	id      string         // the instance's; empty for the pod's
	written resources.Size // by the last write that succeeded
	most    resources.Size // that the writes begun since can have made it
	state   [len(resources.All)]writeState
	// unverified is set from when a resource needs a rewrite until one has succeeded.
	unverified [len(resources.All)]bool
	tried      op.Tried
	// failedRequest is the largest memory request that the failed writes before the last may have left.
	failedRequest resources.Amount
	shrink        shrink

	// lastRead is what was read back after the last write, if wasRead. Drift is measured
	// against it, since the runtime and systemd round values in their own ways.
	lastRead resources.CgroupValues
	wasRead  bool
}

// writeState says how far cgroup.written can be believed for one resource.
type writeState uint8

const (
	clean        writeState = iota
	needsRewrite            // though no resize is behind that
	writePending            // a write is in flight, or has failed
	unrecorded              // the kernel was given it, and systemd was not
)

func (s writeState) inKernel() bool { return s == clean || s == unrecorded }

type podCgroup struct {
	cgroup
	target   resources.Size // the allocation's total
	exists   bool
	complete bool // it is known to be in every hierarchy, for the next sandbox
}

type containerCgroup struct {
	cgroup
	direct bool // it is written ahead of the runtime

	runtime resources.Size // the runtime's copy of its size, as last confirmed
	update  updateState
	pending resources.Size // of the Update whose outcome is unknown
	// weight is the largest CPU request that the runtime may have put in force. It
	// counts only on cgroup v2, where nobody else can.
	weight resources.Amount
	// weightBefore is what that was before the Update in flight.
	weightBefore resources.Amount
	// actuated is, for each resource, the last allocation that came into force.
	actuated resources.Size
	// startedAt is when the container was first seen to have passed its startup probe.
	startedAt time.Time
	hook      *hook // nil if the container has none
}

// updateState says whether the runtime's copy of a size can be believed.
type updateState uint8

const (
	updateDone    updateState = iota
	updateDue                 // whatever the copy says
	updateUnknown             // a call may still take effect, so only that call may be repeated
)

func (g *cgroup) assume(r resources.Resource, at resources.RequestLimit, state writeState) {
	g.written[r], g.most[r], g.state[r], g.unverified[r] = at, at, state, state == needsRewrite
}

// mostTried bounds what a cgroup remembers while its writes fail and patches go on.
const mostTried = 16

// beginWrite notes a write that is about to begin.
func (g *cgroup) beginWrite(r resources.Resource, to resources.RequestLimit) {
	if r == resources.Memory {
		g.failedRequest = g.most[r].Request
	}
	if !to.Same(g.written[r]) {
		g.most[r], g.state[r] = g.most[r].Max(to), writePending
		if r == resources.Memory && !slices.ContainsFunc(g.tried, to.Same) {
			g.tried = slices.Concat(g.tried[max(len(g.tried)+1-mostTried, 0):], op.Tried{to})
		}
	}
}

// needsWrite reports whether it takes a write to bring the resource to a value.
func (g *cgroup) needsWrite(r resources.Resource, to resources.RequestLimit) bool {
	return !g.state[r].inKernel() || !to.Same(g.written[r])
}

// readBack takes what a step has read of the cgroup, or that it has read nothing.
func (g *cgroup) readBack(o op.Outcome) { g.lastRead, g.wasRead = o.Cgroups[g.id] }

func (g *cgroup) key(kind op.Kind) op.Key { return op.Key{Kind: kind, Of: g.id} }

// keys are those of all the steps that resize the cgroup.
func (g *cgroup) keys() [4]op.Key {
	return [...]op.Key{g.key(op.CPUKind), g.key(op.MemoryKind), g.key(op.UpdateKind), g.key(op.SampleKind)}
}

// EnsureCgroup implements lifecycle.Resizer.
func (p *Pod) EnsureCgroup() bool {
	if !p.cgroup.complete && !p.writing() {
		p.ops.Begin(op.CreateCgroup{Size: p.cgroup.target})
	}
	return p.cgroup.complete
}

func (p *Pod) cgroupCreated(s op.CreateCgroup, o op.Outcome) {
	if o.Failure != nil {
		p.ops.WarnOnce(o, "FailedCreatePodContainer")
		return
	}
	g := &p.cgroup
	g.exists, g.complete = true, true
	g.readBack(o)
	for _, r := range resources.All {
		g.assume(r, s.Size[r], needsRewrite) // it may have been there before
	}
}

// writing reports whether a write to any cgroup is in flight.
func (p *Pod) writing() bool { return p.ops.AnyBusy(op.CPUKind, op.MemoryKind) }

// runningAs finds the container whose running instance has this ID, or returns nil.
func (p *Pod) runningAs(id string) *container {
	for _, c := range p.containers {
		if c.cgroup != nil && c.cgroup.id == id {
			return c
		}
	}
	return nil
}

// cgroupOf finds a cgroup by its ID; nil if that instance has exited.
func (p *Pod) cgroupOf(id string) *cgroup {
	if id == "" {
		return &p.cgroup.cgroup
	}
	if c := p.runningAs(id); c != nil {
		return &c.cgroup.cgroup
	}
	return nil
}

// cgroups returns those that exist, the pod's last.
func (p *Pod) cgroups() (all []*cgroup) {
	for _, c := range p.containers {
		if c.cgroup != nil {
			all = append(all, &c.cgroup.cgroup)
		}
	}
	if p.cgroup.exists {
		all = append(all, &p.cgroup.cgroup)
	}
	return all
}

// describe names a cgroup in a message.
func (p *Pod) describe(g *cgroup) string {
	if c := p.runningAs(g.id); c != nil {
		return `container "` + c.Spec.Name + `"`
	}
	return "pod"
}

// current is the container's size as last written, or that of its next instance.
func (c *container) current() resources.Size {
	if c.cgroup != nil {
		return c.cgroup.written
	}
	return c.next
}

// ceiling is the most that the container can have of a resource.
func (c *container) ceiling(r resources.Resource) resources.RequestLimit {
	if c.cgroup == nil {
		return c.next[r]
	}
	most := c.cgroup.most[r]
	if r == resources.CPU && c.cgroup.weight.Value() > most.Request.Value() {
		most.Request = c.cgroup.weight
	}
	return most
}

// overshoots reports whether some container may have more than it is allocated.
func (p *Pod) overshoots(r resources.Resource) bool {
	return slices.ContainsFunc(p.containers, func(c *container) bool { return !c.ceiling(r).Within(c.target[r]) })
}

// ceiling is the most that the pod's containers can have together, once these have
// been raised to their targets.
func (p *Pod) ceiling(r resources.Resource, raised ...*container) resources.RequestLimit {
	return p.in.Allocated.TotalWith(r, func(i int) resources.RequestLimit {
		c := p.containers[i]
		if slices.Contains(raised, c) {
			return c.ceiling(r).Max(c.target[r])
		}
		return c.ceiling(r)
	})
}

// inForce is the size that a running container is known to have.
func (p *Pod) inForce(c *container) resources.Size {
	g := c.cgroup
	size := g.runtime
	if g.direct {
		size = g.written
		if p.in.Config.Kernel.Unified { // there the weight is the runtime's to write
			size[resources.CPU].Request = g.runtime[resources.CPU].Request
		}
	}
	// A size is not in force before its cpuset is, but a withdrawn shrink's lower quota is.
	if cpu := size[resources.CPU]; p.matchCPUs(c) == differs && (cpu.Same(c.target[resources.CPU]) || !cpu.Within(g.actuated[resources.CPU])) {
		size[resources.CPU] = g.actuated[resources.CPU]
	}
	for _, r := range resources.All {
		if has, ok := p.overridden(c, r); ok {
			size[r] = has
		}
	}
	return size
}

// InForce is what a running container is known to have of the figures in its spec.
func (p *Pod) InForce(c *lifecycle.Container) resources.Size {
	return p.inForce(p.containers[c.Index]).Only(p.in.Allocated.Containers[c.Index].Size)
}

// PodInForce is the size of the pod's cgroup, or the one with which it will be made.
func (p *Pod) PodInForce() resources.Size {
	if p.cgroup.exists {
		return p.cgroup.written
	}
	return p.cgroup.target
}

// Actuated is the last allocation that came into force in a running container.
func (p *Pod) Actuated(c *lifecycle.Container) resources.Size {
	return p.containers[c.Index].cgroup.actuated
}
