package record

import (
	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/cpuset"
)

// Assignments has what each container of a pod has for itself, by its name. An init
// container shares with those that do not run beside it.
type Assignments map[string]Assignment

// Assignment is one container's exclusive CPUs, NUMA memory and devices.
type Assignment struct {
	// CPUs are in the order in which they were given. A shrink keeps the first.
	CPUs []int `json:"cpus,omitempty"`
	// MemoryNodes are the NUMA nodes that its memory comes from, for its whole life.
	MemoryNodes []int `json:"memoryNodes,omitempty"`
	// Memory is the bytes of memory and of huge pages that it takes of those. An init
	// container takes only what it needs beyond the containers after it.
	Memory  map[v1.ResourceName]int64    `json:"memory,omitempty"`
	Devices map[v1.ResourceName][]string `json:"devices,omitempty"`
}

// CPUs is all of the pod's exclusive CPUs.
func (all Assignments) CPUs() cpuset.CPUSet {
	var ids []int
	for _, a := range all {
		ids = append(ids, a.CPUs...)
	}
	return cpuset.New(ids...)
}
