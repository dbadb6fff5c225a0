package topology

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"k8s.io/utils/cpuset"
)

func (a *Assigner) reserveCPUs() error {
	o := a.CPU
	if o == nil {
		return nil
	}
	switch a.reserved = o.Reserved; {
	case !o.Reserved.IsSubsetOf(a.all):
		return fmt.Errorf("reservedSystemCPUs: %s are not among the online CPUs, %s", o.Reserved.Difference(a.all), a.all)
	case !o.Reserved.IsEmpty():
	case o.ReservedCount == 0:
		return errors.New("the static CPU policy needs reservedSystemCPUs, or some cpu in kubeReserved or systemReserved")
	case o.ReservedCount > a.all.Size():
		return fmt.Errorf("%d CPUs are reserved, and the machine has %d", o.ReservedCount, a.all.Size())
	default:
		a.reserved = cpuset.New(a.pack(nil, a.all, o.ReservedCount)...)
	}
	a.allocatable = a.all.Difference(a.reserved)
	return nil
}

// PinnedCPUs is all online CPUs under the static policy, and otherwise none.
func (a *Assigner) PinnedCPUs() cpuset.CPUSet { return a.allocatable.Union(a.reserved) }

// AllocatableCPUs is those that can be exclusive.
func (a *Assigner) AllocatableCPUs() cpuset.CPUSet { return a.allocatable }

// DefaultCPUs is the CPUs that are left beside the exclusive ones. It can be empty.
func (a *Assigner) DefaultCPUs(exclusive cpuset.CPUSet) cpuset.CPUSet {
	if a.CPU.StrictReservation {
		return a.allocatable.Difference(exclusive)
	}
	return a.all.Difference(exclusive)
}

// SharedCPUs is where the containers without exclusive CPUs run. With none left
// they take the reserved ones, since to the kernel an empty set means all.
func (a *Assigner) SharedCPUs(exclusive cpuset.CPUSet) cpuset.CPUSet {
	if shared := a.DefaultCPUs(exclusive); !shared.IsEmpty() {
		return shared
	}
	return a.reserved
}

// FreeCoreCPUs counts the CPUs that are neither exclusive nor on a core with a reserved one.
func (a *Assigner) FreeCoreCPUs(exclusive cpuset.CPUSet) int {
	return a.fullCores(a.allocatable).Difference(exclusive).Size()
}

// InOrder sorts a set whose order of assignment is unknown, so that a shrink keeps whole cores.
func (a *Assigner) InOrder(set cpuset.CPUSet) []int {
	ids := set.List()
	slices.SortStableFunc(ids, func(i, j int) int {
		return cmp.Or(cmp.Compare(a.cpus[i].Node, a.cpus[j].Node), cmp.Compare(a.cpus[i].Core, a.cpus[j].Core))
	})
	return ids
}

// CPUStep is the number of CPUs of which a container's exclusive ones are a multiple, or 0 if none has any.
func (a *Assigner) CPUStep() int {
	switch {
	case a.CPU == nil:
		return 0
	case a.CPU.FullCores:
		return a.threadsPerCore()
	}
	return 1
}

// threadsPerCore is that of most cores.
func (a *Assigner) threadsPerCore() int { return len(a.cpus) / len(a.cores) }

func (a *Assigner) filter(set cpuset.CPUSet, keep func(CPU) bool) cpuset.CPUSet {
	return cpuset.New(slices.DeleteFunc(set.UnsortedList(), func(id int) bool { return !keep(a.cpus[id]) })...)
}

func (a *Assigner) onNodes(set, nodes cpuset.CPUSet) cpuset.CPUSet {
	return a.filter(set, func(cpu CPU) bool { return nodes.Contains(cpu.Node) })
}

func (a *Assigner) nodesOf(ids []int) cpuset.CPUSet {
	nodes := make([]int, len(ids))
	for i, id := range ids {
		nodes[i] = a.cpus[id].Node
	}
	return cpuset.New(nodes...)
}

// fullCores drops the threads of every core that the set does not have whole.
func (a *Assigner) fullCores(set cpuset.CPUSet) cpuset.CPUSet {
	return a.filter(set, func(cpu CPU) bool {
		core := a.cores[cpu.Core]
		return core.Size() == a.threadsPerCore() && core.IsSubsetOf(set)
	})
}

// pack adds CPUs to a container's until it has n or none is free. It keeps to few NUMA
// nodes and few cores, and leaves whole ones for others.
func (a *Assigner) pack(has []int, free cpuset.CPUSet, n int) []int {
	has, free = slices.Clone(has), free.Difference(cpuset.New(has...))
	for len(has) < n && !free.IsEmpty() {
		need := n - len(has)
		core := a.nextCore(has, a.onNodes(free, cpuset.New(a.nextNode(has, free, need))), need)
		has, free = append(has, core.List()[:min(need, core.Size())]...), free.Difference(core)
	}
	return has
}

// nextNode prefers a node that the container is on, then the fullest that has room for
// all that it needs, then the emptiest.
func (a *Assigner) nextNode(has []int, free cpuset.CPUSet, need int) int {
	own, room := a.nodesOf(has), map[int]int{}
	for _, id := range free.UnsortedList() {
		room[a.cpus[id].Node]++
	}
	return slices.MinFunc(a.nodesOf(free.UnsortedList()).List(), func(i, j int) int {
		return cmp.Or(first(own.Contains(i), own.Contains(j)), bestFit(room[i], room[j], need))
	})
}

// nextCore returns the free threads of one core. It prefers a core that the container
// is on, then the fullest that has all that it needs, then the emptiest.
func (a *Assigner) nextCore(has []int, free cpuset.CPUSet, need int) cpuset.CPUSet {
	own, room := map[int]bool{}, map[int]int{}
	for _, id := range has {
		own[a.cpus[id].Core] = true
	}
	for _, id := range free.UnsortedList() {
		room[a.cpus[id].Core]++
	}
	best := slices.MinFunc(free.List(), func(x, y int) int {
		i, j := a.cpus[x].Core, a.cpus[y].Core
		return cmp.Or(first(own[i], own[j]), bestFit(room[i], room[j], need))
	})
	return a.cores[a.cpus[best].Core].Intersection(free)
}

// first orders true before false.
func first(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}

// bestFit orders amounts that are enough from the smallest, and then the rest from the largest.
func bestFit(a, b, need int) int {
	if a >= need && b >= need {
		return cmp.Compare(a, b)
	}
	return cmp.Compare(b, a)
}
