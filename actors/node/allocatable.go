package node

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// PIDs is the resource that counts processes. It can be reserved, and is in
// View.PodsLimit, but is no part of a Node's capacity.
const PIDs v1.ResourceName = "pid"

// Reserved is what pods may not have.
type Reserved struct {
	// Daemons is the sum of kubeReserved and systemReserved.
	Daemons v1.ResourceList
	// Eviction has the hard eviction thresholds of memory and ephemeral storage.
	Eviction map[v1.ResourceName]Margin
	// Unenforced leaves the cgroup of all pods at the machine's full size.
	Unenforced bool
}

// Margin is an amount plus a share of the capacity. Usually one is zero.
type Margin struct {
	Amount int64
	// Share is between 0 and 1. Its single precision is the kubelet's, and shows
	// in the last digits of allocatable.
	Share float32
}

func (m Margin) of(capacity int64) int64 {
	return m.Amount + int64(float64(capacity)*float64(m.Share))
}

// capacity is the machine's resources, and the extended ones in published.
func (f *facts) capacity(published v1.ResourceList) v1.ResourceList {
	pods := int64(f.MaxPods)
	if f.PodsPerCore > 0 {
		pods = min(pods, int64(f.PodsPerCore)*f.machine.cpus)
	}
	capacity := v1.ResourceList{
		v1.ResourceCPU:    *resource.NewQuantity(f.machine.cpus, resource.DecimalSI),
		v1.ResourceMemory: *resource.NewQuantity(f.machine.memory, resource.BinarySI),
		v1.ResourcePods:   *resource.NewQuantity(pods, resource.DecimalSI),
	}
	if f.EphemeralStorage {
		capacity[v1.ResourceEphemeralStorage] = *resource.NewQuantity(f.machine.storage, resource.BinarySI)
	}
	maps.Copy(capacity, f.machine.hugePages)
	for name, amount := range published {
		if !ownResource(name) {
			capacity[name] = amount
		}
	}
	return capacity
}

// Allocatable is what a daemon with these settings would offer of this machine.
func (s Settings) Allocatable() (v1.ResourceList, error) {
	m, err := readMachine(hostFS, s.RootDir)
	if err != nil {
		return nil, fmt.Errorf("read the machine's size: %w", err)
	}
	capacity := (&facts{Settings: s, machine: m}).capacity(nil)
	return s.Reserved.allocatable(capacity), s.Reserved.Check(capacity)
}

func ownResource(name v1.ResourceName) bool {
	switch name {
	case v1.ResourceCPU, v1.ResourceMemory, v1.ResourcePods, v1.ResourceEphemeralStorage:
		return true
	default:
		return isHugePages(name)
	}
}

func isHugePages(name v1.ResourceName) bool {
	return strings.HasPrefix(string(name), v1.ResourceHugePagesPrefix)
}

// Check refuses to reserve more than there is, which is always a slip of the pen.
func (r Reserved) Check(capacity v1.ResourceList) error {
	for _, name := range slices.Sorted(maps.Keys(capacity)) {
		if total, kept := capacity[name], r.kept(name, capacity[name]); kept.Cmp(total) > 0 {
			return fmt.Errorf("kubeReserved, systemReserved and evictionHard keep %s of %s from pods, and the machine has %s", &kept, name, &total)
		}
	}
	return nil
}

func (r Reserved) kept(name v1.ResourceName, total resource.Quantity) resource.Quantity {
	kept := r.Daemons[name].DeepCopy()
	kept.Add(*resource.NewQuantity(r.Eviction[name].of(total.Value()), resource.BinarySI))
	return kept
}

func (r Reserved) allocatable(capacity v1.ResourceList) v1.ResourceList {
	left := make(v1.ResourceList, len(capacity))
	for name, total := range capacity {
		left[name] = less(total, r.kept(name, total))
	}
	// The machine's memory includes its huge pages, which are asked for apart.
	for name, total := range capacity {
		if isHugePages(name) {
			left[v1.ResourceMemory] = less(left[v1.ResourceMemory], total)
		}
	}
	return left
}

func (r Reserved) podsLimit(capacity v1.ResourceList, maxPIDs int64) v1.ResourceList {
	limit := v1.ResourceList{}
	if maxPIDs > 0 {
		limit[PIDs] = *resource.NewQuantity(maxPIDs, resource.DecimalSI)
	}
	for name, total := range capacity {
		if name == v1.ResourceCPU || name == v1.ResourceMemory || isHugePages(name) {
			limit[name] = total
		}
	}
	if !r.Unenforced {
		for name, total := range limit {
			limit[name] = less(total, r.Daemons[name])
		}
	}
	return limit
}

// less is a - b, but not below zero.
func less(a, b resource.Quantity) resource.Quantity {
	a = a.DeepCopy()
	a.Sub(b)
	if a.Sign() < 0 {
		a.Set(0)
	}
	return a
}
