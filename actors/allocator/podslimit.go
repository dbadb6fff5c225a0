package allocator

import "github.com/resizelet/resizelet/cri/cgroup"

// Limits is what the node's settings allow all pods together.
type Limits struct {
	cgroup.Spec
	// AllocatableMemory is below Spec's limit by the room that eviction keeps free.
	AllocatableMemory int64
}

// memory is the limit of kubepods while pods hold these requests. Those can
// exceed a node's allocatable once more is reserved, and are honoured all the same.
func (l Limits) memory(held int64) int64 {
	return l.Memory + max(held-l.AllocatableMemory, 0)
}

// canLower says whether the limit for these requests would leave pods with this
// working set clear of the eviction threshold.
func (l Limits) canLower(held, workingSet int64) bool {
	return workingSet <= max(held, l.AllocatableMemory)
}
