package resize

import (
	"slices"

	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/pod/plan/lifecycle"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
	"github.com/resizelet/resizelet/store/record"
)

// recordedSize is the size behind the limits that the runtime has for an instance.
func (p *Pod) recordedSize(c *container, i *lifecycle.Instance) resources.Size {
	candidates := p.candidates(c, i)
	candidates = append(candidates, p.earlierSizes(c, candidates[0])...)
	return p.withGuaranteedRequest(p.in.Config.Kernel.Recorded(*i.Limits, candidates...), candidates)
}

// withGuaranteedRequest lets a memory limit tell the request, which in a Guaranteed pod is the same
// unless the container was started short of it. Such a size is always among the candidates.
func (p *Pod) withGuaranteedRequest(size resources.Size, candidates []resources.Size) resources.Size {
	memory := &size[resources.Memory]
	if memory.Limit.Value() == 0 || !resources.Pinnable(p.in.Spec) {
		return size
	}
	memory.Request = memory.Limit
	if i := slices.IndexFunc(candidates, func(s resources.Size) bool { return s[resources.Memory].Bound() == memory.Bound() }); i >= 0 {
		memory.Request = candidates[i][resources.Memory].Request
	}
	return size
}

// candidates are the sizes that an instance may have, the likeliest first. Room is given up only once a shrink
// is in force, so a memory request that is more than the whole pod reserves is from before such a shrink.
func (p *Pod) candidates(c *container, i *lifecycle.Instance) []resources.Size {
	sizes := p.knownSizes(c, i)
	memory := &sizes[0][resources.Memory]
	if i.State == op.Running && !c.restartsToResize(resources.Memory) && memory.Request.Value() > p.Reserved[resources.Memory] {
		memory.Request = c.inherited[resources.Memory].Request
	}
	return sizes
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
