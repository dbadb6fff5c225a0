// Package topology picks a pod's exclusive CPUs, NUMA memory and devices, as the
// kubelet's CPU, memory and topology managers are configured to. It is pure, and
// remembers nothing: the ledger says what is taken.
package topology

import (
	"errors"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/cpuset"
)

// Machine is the layout of a node's online CPUs and its memory.
type Machine struct {
	CPUs []CPU
	// Memory has each NUMA node's bytes of memory, huge pages included, and of each size of huge page.
	Memory map[int]Bytes
}

// CPU is one hardware thread. Its Core is the lowest ID among the threads of its core.
type CPU struct{ ID, Core, Node int }

// Bytes is an amount of memory, and of each size of huge page.
type Bytes = map[v1.ResourceName]int64

// Policy is topologyManagerPolicy.
type Policy string

const (
	None           Policy = "none"
	BestEffort     Policy = "best-effort"
	Restricted     Policy = "restricted"
	SingleNUMANode Policy = "single-numa-node"
)

// Scope is topologyManagerScope: what must fit one set of NUMA nodes.
type Scope string

const (
	ContainerScope Scope = "container"
	PodScope       Scope = "pod"
)

// Options are the three managers' settings. The zero Options assign devices alone.
type Options struct {
	CPU    *CPUOptions    // nil unless the policy is static
	Memory *MemoryOptions // likewise
	Policy Policy
	Scope  Scope
}

type CPUOptions struct {
	// Reserved CPUs are never exclusive. If there are none, the first ReservedCount are.
	Reserved      cpuset.CPUSet
	ReservedCount int
	// FullCores is full-pcpus-only, and StrictReservation is strict-cpu-reservation.
	FullCores, StrictReservation bool
}

type MemoryOptions struct{ Reserved map[int]Bytes }

// Aligns reports whether a topology policy is on.
func (o Options) Aligns() bool { return o.Policy != "" && o.Policy != None }

// maxNodes bounds the sets of NUMA nodes that are tried, of which there are 2^n.
const maxNodes = 8

// Assigner is a Machine under its Options. It never changes.
type Assigner struct {
	Options
	Machine Machine

	cpus                       map[int]CPU
	cores                      map[int]cpuset.CPUSet
	all, reserved, allocatable cpuset.CPUSet
	// nodeSets is every set of NUMA nodes, the narrowest first.
	nodeSets []cpuset.CPUSet
}

// New checks the options against the machine.
func New(m Machine, o Options) (*Assigner, error) {
	a := &Assigner{Options: o, Machine: m, cpus: map[int]CPU{}, cores: map[int]cpuset.CPUSet{}}
	var ids, nodes []int
	for _, cpu := range m.CPUs {
		a.cpus[cpu.ID], a.cores[cpu.Core] = cpu, a.cores[cpu.Core].Union(cpuset.New(cpu.ID))
		ids, nodes = append(ids, cpu.ID), append(nodes, cpu.Node)
	}
	for node := range m.Memory {
		nodes = append(nodes, node)
	}
	a.all, nodes = cpuset.New(ids...), cpuset.New(nodes...).List()
	if o.Aligns() || o.Memory != nil {
		if len(nodes) > maxNodes {
			return nil, fmt.Errorf("the machine has %d NUMA nodes, and the topology and memory policies take at most %d", len(nodes), maxNodes)
		}
		a.nodeSets = subsets(nodes)
	}
	return a, errors.Join(a.reserveCPUs(), a.checkReservedMemory())
}

func subsets(nodes []int) (all []cpuset.CPUSet) {
	for bits := 1; bits < 1<<len(nodes); bits++ {
		var set []int
		for i, node := range nodes {
			if bits&(1<<i) != 0 {
				set = append(set, node)
			}
		}
		all = append(all, cpuset.New(set...))
	}
	slices.SortStableFunc(all, func(a, b cpuset.CPUSet) int { return a.Size() - b.Size() })
	return all
}

// narrowest is the fewest NUMA nodes that are enough.
func (a *Assigner) narrowest(enough func(nodes cpuset.CPUSet) bool) int {
	if i := slices.IndexFunc(a.nodeSets, enough); i >= 0 {
		return a.nodeSets[i].Size()
	}
	return 0
}
