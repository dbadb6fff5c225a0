package qos

import (
	"github.com/resizelet/resizelet/actors/node"
	"github.com/resizelet/resizelet/cri/cgroup"
	"github.com/resizelet/resizelet/cri/cgroup/units"
	"github.com/resizelet/resizelet/cri/podspec"
)

// limits is what the node's settings allow all pods together.
type limits struct {
	cgroup.Spec
	// allocatableMemory is below Spec's limit by the margin that eviction keeps free.
	allocatableMemory int64
}

func limitsOf(view *node.View) limits {
	limit := view.PodsLimit
	spec := cgroup.Spec{
		Limits:    units.Limits{Shares: units.Shares(limit.Cpu().MilliValue()), Memory: limit.Memory().Value()},
		HugePages: map[int64]int64{},
	}
	for name, amount := range limit {
		if size, ok := podspec.HugePageSize(name); ok {
			spec.HugePages[size] = amount.Value()
		} else if name == node.PIDs {
			spec.PIDs = amount.Value()
		}
	}
	return limits{Spec: spec, allocatableMemory: view.Allocatable.Memory().Value()}
}

// memory is the limit of kubepods while these requests are reserved. Those can
// exceed a node's allocatable once the system keeps more, and are honoured all the same.
func (l limits) memory(reserved int64) int64 {
	return l.Memory + max(reserved-l.allocatableMemory, 0)
}

// canLower says whether the limit for these requests would leave pods with this
// working set clear of the eviction threshold.
func (l limits) canLower(reserved, workingSet int64) bool {
	return workingSet <= max(reserved, l.allocatableMemory)
}
