package resize

import (
	"slices"

	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/pod/plan/lifecycle"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
	"github.com/resizelet/resizelet/store/record"
)

// Adopt works out the sizes of all that the first Relist has not found running.
func (p *Pod) Adopt(o op.Outcome) {
	for _, c := range p.containers {
		if c.cgroup == nil {
			p.guessNext(c)
		}
	}
	p.dropUnreservedGuesses()
	p.allowForLastRequests()
	values, ok := o.Cgroups[""]
	if !ok {
		return
	}
	// The pod's values are written afresh: systemd's copy may not have them, and
	// no request can be read back from the kernel.
	p.cgroup.exists = true
	for _, r := range resources.All {
		at := p.ceiling(r)
		at.Request = resources.Exactly(min(at.Request.Value(), p.Reserved[r]))
		if p.overshoots(r) { // it was sized for an earlier allocation
			at = at.Max(p.in.Config.Kernel.OfPod().Read(values, p.cgroup.target)[r])
			at.Request = resources.Exactly(p.Reserved[r])
		}
		p.cgroup.assume(r, at, needsRewrite)
	}
}

// guessNext gives a container that does not run the size of its last instance, or
// its allocation where that is less.
func (p *Pod) guessNext(c *container) {
	c.next = c.target
	if i := c.Unstarted(); i != nil && i.Limits != nil { // the last daemon's start may yet take effect
		c.next = p.recordedSize(c, i)
		_, c.short = p.in.Saved.Short[c.Spec.Name]
	} else if i := c.Newest(); i != nil && i.Limits != nil {
		last := p.recordedSize(c, i)
		for _, r := range resources.All {
			c.next[r] = last[r].Min(c.target[r])
		}
	}
}

// dropUnreservedGuesses drops the requests that were guessed for stopped containers
// while a sibling still has them, or the node would reserve them twice. The guess for
// an instance that never started stands until that is gone.
func (p *Pod) dropUnreservedGuesses() {
	for _, r := range resources.All {
		for _, c := range slices.Backward(p.containers) {
			if c.cgroup == nil && !p.life.MayStart(c.Container) && p.ceiling(r).Request.Value() > p.Reserved[r] {
				c.next[r].Request = resources.Amount{}
			}
		}
	}
}

// allowForLastRequests keeps siblings from the memory requests that the last daemon may have
// written, which no file shows: the one that it had granted, or an earlier one that is still reserved.
func (p *Pod) allowForLastRequests() {
	reserved := p.Reserved[resources.Memory]
	spare, unallocated := reserved-p.ceiling(resources.Memory).Request.Value(), reserved-p.ceiling(resources.Memory, p.containers...).Request.Value()
	for _, c := range p.containers {
		if c.cgroup == nil || c.cgroup.update != updateUnknown {
			continue
		}
		most, earlier := &c.cgroup.most[resources.Memory], unallocated
		if p.in.Saved.Containers[c.Spec.Name].ID != c.cgroup.id && !most.Same(c.inherited[resources.Memory]) {
			earlier = spare // it started under an earlier allocation, and its size was never stored
		}
		request := max(most.Request.Value()+max(earlier, 0), c.inherited[resources.Memory].Request.Value())
		if request = min(request, most.Bound()); request > most.Request.Value() {
			most.Request = resources.Exactly(request)
		}
	}
}

// recordedSize is the size behind the limits that the runtime has for an instance. A memory limit that no
// candidate has is from an allocation that was replaced since. In a Guaranteed pod that was its request too.
func (p *Pod) recordedSize(c *container, i *lifecycle.Instance) resources.Size {
	candidates := p.candidates(c, i)
	size := p.in.Config.Kernel.Recorded(*i.Limits, candidates...)
	memory := &size[resources.Memory]
	known := slices.ContainsFunc(candidates, func(s resources.Size) bool { return s[resources.Memory].Bound() == memory.Bound() })
	if !known && memory.Limit.Value() > 0 && resources.Pinnable(p.in.Spec) {
		memory.Request = memory.Limit
	}
	return size
}

// candidates are the sizes that an instance may have, the likeliest first.
func (p *Pod) candidates(c *container, i *lifecycle.Instance) []resources.Size {
	sizes := p.knownSizes(c, i)
	if memory := &sizes[0][resources.Memory]; i.State == op.Running && !c.restartsToResize(resources.Memory) && p.shrinkEndedUnsaved() {
		memory.Request = memory.Min(c.inherited[resources.Memory]).Request
	}
	return sizes
}

// shrinkEndedUnsaved reports whether the memory requests that are on record for the running containers are more
// than the pod reserves. Room is given up only once a shrink is in force, so they are older than that shrink.
func (p *Pod) shrinkEndedUnsaved() bool {
	total := p.in.Allocated.TotalWith(resources.Memory, func(index int) resources.RequestLimit {
		c := p.containers[index]
		if i := c.Newest(); i != nil && i.State == op.Running {
			return p.knownSizes(c, i)[0][resources.Memory]
		}
		return resources.RequestLimit{}
	})
	return total.Request.Value() > p.Reserved[resources.Memory]
}

// knownSizes are those that the store, the runtime and the allocation have for an instance, the likeliest first.
func (p *Pod) knownSizes(c *container, i *lifecycle.Instance) []resources.Size {
	short, wasShort := p.in.Saved.Short[c.Spec.Name]
	switch saved := p.in.Saved.Containers[c.Spec.Name]; {
	case saved.ID == i.ID && saved.Actuated != (record.Size{}):
		return []resources.Size{resources.StoredSize(saved.Actuated), c.inherited, c.target}
	case c.StartUnconfirmed:
		return []resources.Size{c.next, c.target}
	case wasShort:
		return []resources.Size{resources.StoredSize(short), c.inherited, c.target}
	case p.createdUnsaved(c, i):
		created := c.inherited
		created[resources.Memory].Request = resources.Exactly(*i.MemoryRequest)
		return []resources.Size{created, c.inherited, c.target}
	}
	return []resources.Size{c.inherited, c.target}
}

// createdUnsaved reports whether an instance is newer than the last save, and was created with another memory
// request than the allocated one. If no container is stored at all, the store may have been lost, and the
// instance resized long ago.
func (p *Pod) createdUnsaved(c *container, i *lifecycle.Instance) bool {
	return len(p.in.Saved.Containers) > 0 && i.State != op.Exited &&
		i.MemoryRequest != nil && *i.MemoryRequest != c.inherited[resources.Memory].Request.Value()
}

// earlierSizes is a size with each CPU limit that the container was granted before.
func (p *Pod) earlierSizes(c *container, size resources.Size) (sizes []resources.Size) {
	if p.in.Grant == nil {
		return nil
	}
	for _, limit := range p.in.Grant.EarlierLimits[c.Spec.Name] {
		size[resources.CPU].Limit = resources.Exactly(limit)
		sizes = append(sizes, size)
	}
	return sizes
}

// mayHaveEarlierRequest reports whether the store leaves it open that an adopted container has the
// memory request of an earlier allocation. After a revert, the stored size is right without being in force.
func (p *Pod) mayHaveEarlierRequest(c *container) bool {
	if p.in.Grant == nil || p.in.Grant.Generation <= 1 {
		return false
	}
	return p.in.Saved.Containers[c.Spec.Name].ID != c.cgroup.id || !slices.ContainsFunc(p.in.Saved.History, func(z record.Resize) bool {
		return z.Result == record.Completed && z.Generation >= p.in.Grant.Generation
	})
}

// Adopted implements lifecycle.Resizer.
func (p *Pod) Adopted(of *lifecycle.Container, o op.Outcome) {
	c, i := p.containers[of.Index], of.Newest()
	if c.short = false; i.State != op.Running {
		return
	}
	candidates := p.candidates(c, i)
	recorded := candidates[0]
	if i.Limits != nil {
		recorded = p.recordedSize(c, i)
	}
	p.setRunning(c, i.ID, recorded, o)
	p.hookAdopted(c)
	g, kernel := c.cgroup, recorded
	if g.wasRead {
		kernel = p.in.Config.Kernel.Read(g.lastRead, slices.Concat([]resources.Size{recorded}, candidates, p.earlierSizes(c, recorded))...)
	}
	for _, r := range resources.All {
		g.assume(r, kernel[r], clean)
	}
	if p.in.Config.Kernel.MemoryRequests && p.mayHaveEarlierRequest(c) { // and so the controls that follow it
		g.assume(resources.Memory, kernel[resources.Memory], needsRewrite)
		g.tried, g.update = op.Tried{kernel[resources.Memory]}, updateDue
	}
	// If a resize was under way, so may the last daemon's call be.
	if !kernel.Same(recorded) || !recorded.Same(c.target) || !recorded.Same(candidates[0]) || !recorded.Same(c.inherited) {
		g.update, g.pending = updateUnknown, kernel
		p.noteWeight(g, c.inherited)
		if granted := c.inherited[resources.Memory]; !granted.Same(kernel[resources.Memory]) {
			g.tried = op.Tried{granted} // no file shows whether its OOM score was written
		}
	}
}
