package plan

import (
	"slices"
	"time"

	"github.com/resizelet/resizelet/actors/core/resources"
)

// group is what is known of one cgroup: a running container's, or the pod's.
type group struct {
	id     string         // the run's; empty for the pod's
	kernel resources.Size // as last written
	state  [len(resources.All)]groupState
	reach  resources.Size // the most that writes begun since can have made it
	// blind is set from when a resource is suspect until a write has settled it.
	blind  [len(resources.All)]bool
	shrink shrink
	// startedAt is when the container was first seen to have passed its startup probe.
	startedAt time.Time

	// yardstick is what was read back after the last write. Drift is measured
	// against it, since the runtime and systemd round values in their own ways.
	yardstick resources.CgroupValues
	measured  bool
}

// groupState says how far group.kernel can be believed for one resource.
type groupState uint8

const (
	clean   groupState = iota
	suspect            // to be written again, though no resize is behind that
	torn               // a write is in flight, or has failed
)

// podGroup is the pod's own cgroup.
type podGroup struct {
	group
	target  resources.Size // the allocation's total
	made    bool           // it exists
	ensured bool           // and is known to be whole, for the next sandbox
}

func (g *group) assume(r resources.Resource, at resources.RequestLimit, state groupState) {
	g.kernel[r], g.reach[r], g.state[r], g.blind[r] = at, at, state, state == suspect
}

// moving notes a write that is about to begin.
func (g *group) moving(r resources.Resource, to resources.RequestLimit) {
	if !to.Same(g.kernel[r]) {
		g.reach[r], g.state[r] = g.reach[r].Max(to), torn
	}
}

// needs reports whether it takes a write to bring the resource to a value.
func (g *group) needs(r resources.Resource, to resources.RequestLimit) bool {
	return g.state[r] != clean || !to.Same(g.kernel[r])
}

// respell takes the target's spelling for every figure that has its value.
func respell(size *resources.Size, target resources.Size) {
	for _, r := range resources.All {
		if size[r].Same(target[r]) {
			size[r] = target[r]
		}
	}
}

// groupOf finds a group by its ID; nil if that run is over.
func (p *Pod) groupOf(id string) *group {
	if id == "" {
		return &p.group.group
	}
	if c := p.running(id); c != nil {
		return &c.live.group
	}
	return nil
}

// groups returns those that exist, the pod's last.
func (p *Pod) groups() (groups []*group) {
	for _, c := range p.sized() {
		if c.live != nil {
			groups = append(groups, &c.live.group)
		}
	}
	if p.group.made {
		groups = append(groups, &p.group.group)
	}
	return groups
}

// describe names a group in a message.
func (p *Pod) describe(g *group) string {
	if c := p.running(g.id); c != nil {
		return `container "` + c.spec.Name + `"`
	}
	return "pod"
}

// inKernel is the container's size as last written, or that of its next run.
func (c *container) inKernel() resources.Size {
	if c.live != nil {
		return c.live.kernel
	}
	return c.size
}

// ceiling is the most that the container can have of a resource.
func (c *container) ceiling(r resources.Resource) resources.RequestLimit {
	if c.live == nil {
		return c.size[r]
	}
	most := c.live.reach[r]
	if r == resources.CPU && c.live.weight.Value() > most.Request.Value() {
		most.Request = c.live.weight
	}
	return most
}

// overshoots reports whether some container may have more than it is allocated.
func (p *Pod) overshoots(r resources.Resource) bool {
	return slices.ContainsFunc(p.sized(), func(c *container) bool { return !c.ceiling(r).Within(c.target[r]) })
}

// ceiling is the most that the pod's containers can have together.
func (p *Pod) ceiling(r resources.Resource) resources.RequestLimit {
	return p.allocated.TotalWith(r, func(i int) resources.RequestLimit { return p.containers[i].ceiling(r) })
}

// inForce is the size that a running container is known to have.
func (p *Pod) inForce(c *container) resources.Size {
	l := c.live
	size := l.runtime
	if l.direct {
		size = l.kernel
		if p.config.Kernel.Unified { // there the weight is the runtime's to write
			size[resources.CPU].Request = l.runtime[resources.CPU].Request
		}
	}
	for _, r := range resources.All {
		if has, ok := p.overridden(c, r); ok {
			size[r] = has
		}
	}
	return size
}
