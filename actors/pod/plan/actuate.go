package plan

import (
	"slices"
	"time"

	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/podcache"
	"github.com/resizelet/resizelet/store/record"
)

// actuate moves every size towards its allocation.
//
// The order of a resize follows from one rule, kept for each resource by itself:
// the containers together never have more than the pod's cgroup is sure to have.
// So the pod is raised first, a container is raised once its siblings have made
// room, and the pod is lowered last.
//
// Only requests take room on the node. A limit never waits for a sibling: the
// pod's cgroup is raised past its allocation for as long as both need it.
func (p *Pod) actuate() {
	if p.stage == podcache.Active {
		p.decideRestarts()
	}
	// Containers that do not run need no write: first they give, then they take.
	for _, c := range slices.Concat(p.sized(), p.sized()) {
		if c.live == nil && !p.mayStart(c) {
			c.attempted = false
			for _, r := range resources.All {
				c.size[r] = p.reachable(c, r)
			}
		}
	}
	for _, c := range p.sized() {
		if c.live != nil {
			p.moveContainer(c)
		}
	}
	if p.group.made && !p.busy(CreateCgroup{}.Key()) {
		p.movePod()
	}
	for _, c := range p.sized() {
		if c.live != nil {
			p.confirm(c)
		}
	}
	p.auditGroups()
}

// mayStart reports whether a start of the container may still take effect.
func (p *Pod) mayStart(c *container) bool {
	return p.busy(Start{Container: c.spec.Name}.Key()) || c.attempted && p.sight.doubt || c.unstarted() != nil
}

// reachable is as near to its target as the container may go now. One that runs
// takes its limit along with its request, and one that is to start goes ahead
// with the limit alone.
func (p *Pod) reachable(c *container, r resources.Resource) resources.RequestLimit {
	at, target := c.inKernel()[r], c.target[r]
	if target.Within(at) || !p.group.made {
		return target
	}
	next, pod := at.Min(target), p.group.kernel[r]
	if p.group.state[r] != clean || target.Bound() > at.Bound() && p.withRaised(r, c).Bound() > pod.Bound() {
		return next
	}
	if hasRoom(pod, p.withRaised(r, c), at, target) {
		return target
	}
	if c.live == nil {
		next.Limit = target.Limit
	}
	return next
}

// withRaised is the most that the containers can have together, once these have
// been raised to their targets.
func (p *Pod) withRaised(r resources.Resource, raised ...*container) resources.RequestLimit {
	return p.allocated.TotalWith(r, func(i int) resources.RequestLimit {
		c := p.containers[i]
		if slices.Contains(raised, c) {
			return c.ceiling(r).Max(c.target[r])
		}
		return c.ceiling(r)
	})
}

// hasRoom reports whether a pod's request covers the mixture of sizes, or the
// container that moves raises no request.
func hasRoom(pod, mixture, from, to resources.RequestLimit) bool {
	return to.Request.Value() <= from.Request.Value() || mixture.Request.Value() <= pod.Request.Value()
}

// raised is the pod's cgroup with all that its containers' raises need.
func (p *Pod) raised(r resources.Resource) resources.RequestLimit {
	pod := p.group.kernel[r].Max(p.group.target[r])
	var raising []*container
	for _, c := range p.sized() {
		at, target := c.inKernel()[r], c.target[r]
		if target.Bound() > at.Bound() && (c.live == nil || p.movesInPlace(c, r) && hasRoom(pod, p.withRaised(r, c), at, target)) {
			raising = append(raising, c)
		}
	}
	if len(raising) == 0 {
		return pod
	}
	return resources.RequestLimit{Limit: p.withRaised(r, raising...).Limit}.Max(pod)
}

func (p *Pod) movesInPlace(c *container, r resources.Resource) bool {
	return c.restart == record.NoRestart && !c.restartsFor(r) && !p.node.Paused
}

// moveContainer resizes a running container in place.
func (p *Pod) moveContainer(c *container) {
	l := c.live
	if l.started && l.startedAt.IsZero() {
		l.startedAt = p.now
	}
	// The runtime would take back a raise that was written ahead of it, which kills.
	l.direct = l.direct && !p.anyOverridden(c)
	respell(&l.kernel, c.target)
	respell(&l.runtime, c.target)
	next := l.kernel
	for _, r := range resources.All {
		if p.movesInPlace(c, r) {
			next[r] = p.reachable(c, r)
		}
	}
	var calm bool
	next[resources.Memory], calm = p.guardShrink(&l.group, next[resources.Memory], c.target[resources.Memory])
	if l.record == unsure || p.busy(Update{ID: l.id}.Key()) {
		return
	}
	if l.direct {
		for _, r := range resources.All {
			p.write(&l.group, c.spec.Name, r, next[r], calm)
		}
	} else if l.needs(resources.CPU, next[resources.CPU]) || l.needs(resources.Memory, next[resources.Memory]) {
		p.update(c, next, calm)
	}
}

func (p *Pod) movePod() {
	g := &p.group
	for _, r := range resources.All {
		next := p.raised(r)
		if !p.overshoots(r) && !p.node.Paused {
			next = g.target[r]
		}
		calm := false
		if r == resources.Memory {
			next, calm = p.guardShrink(&g.group, next, g.target[r])
			p.watchPodAlongside()
		}
		p.write(&g.group, "", r, next, calm)
	}
}

func (p *Pod) write(g *group, container string, r resources.Resource, to resources.RequestLimit, calm bool) {
	if !g.needs(r, to) {
		p.spare(WriteKey(r, g.id))
	} else if p.try(Write{container, g.id, r, g.kernel.With(r, to), g.kernel, calm}) {
		g.moving(r, to)
		p.audit.writes++
	}
}

func (p *Pod) update(c *container, to resources.Size, calm bool) {
	l := c.live
	if p.try(Update{c.spec.Name, l.id, to, l.kernel, calm, l.weight}) {
		for _, r := range resources.All {
			l.moving(r, to[r])
		}
		p.weighed(l, to)
		p.audit.writes++
	}
}

// confirm brings the runtime's record in line with the kernel, in one call once
// the writes have come to rest.
func (p *Pod) confirm(c *container) {
	l := c.live
	if l.record == agreed && l.runtime.SameInKernel(l.kernel) {
		l.runtime = l.kernel
	}
	for _, r := range resources.All {
		if l.record == agreed && l.state[r] != torn && l.runtime[r].Same(c.target[r]) && l.kernel[r].Same(c.target[r]) {
			l.actuated[r] = c.target[r]
		}
	}
	switch {
	case l.record == unsure:
		p.update(c, l.call, false)
	case l.record == agreed && l.runtime.Same(l.kernel):
		if l.direct {
			p.spare(Update{ID: l.id}.Key())
		}
	case p.busy(Key{CPUKind, l.id}) || p.busy(Key{MemoryKind, l.id}):
	case !l.kernel.Same(c.target) && p.anyBusy(CPUKind, MemoryKind) && !p.reached(p.resize.since.Add(quiet)):
		// It has more to come once its siblings or the pod have moved.
	default:
		p.update(c, l.kernel, false)
	}
}

func (p *Pod) doneWrite(s Write, o Outcome) {
	g := p.groupOf(s.ID)
	switch {
	case g == nil:
	case o.Failure == nil:
		g.assume(s.Resource, s.Size[s.Resource], clean)
		if reading, ok := o.Cgroups[s.ID]; ok {
			g.yardstick = g.yardstick.With(s.Resource, reading)
			g.measured = g.measured || g.state == [...]groupState{clean, clean}
		}
	case o.Is(Unverified) || o.Is(InUse):
		p.shrinkRefused(g, s.Size[resources.Memory].Bound(), o)
	case o.Is(Gone) && s.ID != "":
		p.Hint(s.ID)
	case o.Is(Gone):
		p.group.made, p.group.ensured = false, false
		p.cancel(s.Key())
		p.sight.stale = true
	}
}

func (p *Pod) doneUpdate(s Update, o Outcome) {
	c := p.running(s.ID)
	if c == nil {
		return
	}
	switch l := c.live; {
	case o.Failure == nil:
		l.runtime, l.record, l.weight = s.Size, agreed, resources.Amount{}
		p.weighed(l, s.Size)
		for _, r := range resources.All {
			l.assume(r, s.Size[r], clean)
		}
		l.yardstick, l.measured = o.Cgroups[s.ID]
	case o.Is(Unverified) || o.Is(InUse):
		p.shrinkRefused(&l.group, s.Size[resources.Memory].Bound(), o)
		l.call[resources.Memory], l.weight = l.kernel[resources.Memory], s.Weight
	case o.Is(Unknown):
		l.record, l.call = unsure, s.Size
	case o.Is(Unreachable):
		l.weight = s.Weight
	default:
		l.record = stale
		p.Hint(s.ID)
	}
}

// sizeReady reports whether a container that does not run may start at the size
// it has. It always has its allocated limits. If a request counts on a sibling's
// shrink that takes more than a moment, it is better up with its old one than down.
func (p *Pod) sizeReady(c *container) bool {
	if c.role == resources.Ephemeral {
		return true
	}
	g := &p.group
	for _, r := range resources.All {
		raised := g.state[r] == clean && g.target[r].Within(g.kernel[r]) && c.size[r].Bound() == c.target[r].Bound()
		if g.blind[r] || !c.size[r].Same(c.target[r]) && (!raised || !p.shrinkStuck(c, r)) {
			return false
		}
	}
	return true
}

// shrinkStuck reports whether a sibling that runs has a larger request than it is
// allocated, and is not about to give it up. Containers that restart for one
// resize wait for each other, or the first would have to restart twice.
func (p *Pod) shrinkStuck(waiting *container, r resources.Resource) bool {
	return slices.ContainsFunc(p.sized(), func(c *container) bool {
		if c.live == nil || c.ceiling(r).Request.Value() <= c.target[r].Request.Value() ||
			c.restart == record.RestartToResize && waiting.restart == record.RestartToResize {
			return false
		}
		return p.node.Paused || r == resources.Memory && c.live.shrink.unproven || p.reached(p.resize.since.Add(time.Second))
	})
}

// fit is how well a resource matches its allocation.
type fit uint8

const (
	apart   fit = iota
	thought     // as far as is known; something is being written again to be sure
	exact
)

func (p *Pod) fit(r resources.Resource) fit {
	worst := exact
	judge := func(g *group, target resources.RequestLimit) {
		switch {
		case g.state[r] == torn || !g.kernel[r].Same(target):
			worst = apart
		case g.state[r] == suspect:
			worst = min(worst, thought)
		}
	}
	for _, c := range p.sized() {
		l := c.live
		if l == nil {
			if !c.size[r].Same(c.target[r]) {
				return apart
			}
			continue
		}
		if judge(&l.group, c.target[r]); !l.runtime[r].Same(c.target[r]) {
			return apart
		}
		if l.record != agreed {
			worst = min(worst, thought)
		}
	}
	if p.group.made {
		judge(&p.group.group, p.group.target[r])
	}
	return worst
}
