package topology

import (
	"fmt"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/cpuset"

	"github.com/resizelet/resizelet/store/record"
)

func (a *Assigner) checkReservedMemory() error {
	if a.Memory == nil {
		return nil
	}
	for _, node := range slices.Sorted(maps.Keys(a.Memory.Reserved)) {
		if _, ok := a.Machine.Memory[node]; !ok {
			return fmt.Errorf("reservedMemory: the machine has no NUMA node %d", node)
		}
		for name := range a.Memory.Reserved[node] {
			if a.AllocatableMemory(node, name) < 0 {
				return fmt.Errorf("reservedMemory: NUMA node %d has less %s than is reserved", node, name)
			}
		}
	}
	return nil
}

// AllocatableMemory is what Guaranteed pods can have of one NUMA node.
func (a *Assigner) AllocatableMemory(node int, name v1.ResourceName) int64 {
	bytes := a.Machine.Memory[node][name] - a.Memory.Reserved[node][name]
	for other, pages := range a.Machine.Memory[node] {
		if name == v1.ResourceMemory && other != name {
			bytes -= pages
		}
	}
	return bytes
}

func (a *Assigner) memoryOf(nodes cpuset.CPUSet, name v1.ResourceName) (bytes int64) {
	for _, node := range nodes.UnsortedList() {
		bytes += a.AllocatableMemory(node, name)
	}
	return bytes
}

// memoryOn adds up what the assignments take of exactly these nodes.
func memoryOn(all []record.Assignment, nodes cpuset.CPUSet, name v1.ResourceName) (bytes int64) {
	for _, a := range all {
		if slices.Equal(a.MemoryNodes, nodes.List()) {
			bytes += a.Memory[name]
		}
	}
	return bytes
}

// overlaps reports whether a container has some of these nodes, and not the same set.
// The kernel takes its memory from any of its own, so the two could not be counted apart.
func overlaps(all []record.Assignment, nodes cpuset.CPUSet) bool {
	return slices.ContainsFunc(all, func(a record.Assignment) bool {
		return slices.ContainsFunc(a.MemoryNodes, nodes.Contains) && !slices.Equal(a.MemoryNodes, nodes.List())
	})
}
