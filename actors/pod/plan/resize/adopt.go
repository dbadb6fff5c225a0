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
		sizes := slices.Concat([]resources.Size{recorded}, candidates, p.earlierSizes(c, recorded))
		kernel = p.withGuaranteedRequest(p.in.Config.Kernel.Read(g.lastRead, sizes...), sizes)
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
