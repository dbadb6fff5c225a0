package handover

import (
	"errors"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/cpuset"

	"github.com/resizelet/resizelet/actors/allocator/topology"
	"github.com/resizelet/resizelet/store/checkpoint"
	"github.com/resizelet/resizelet/store/record"
)

// Assigned has each pod's assignments.
type Assigned map[types.UID]record.Assignments

func (all Assigned) update(uid, container string, change func(*record.Assignment)) {
	if all[types.UID(uid)] == nil {
		all[types.UID(uid)] = record.Assignments{}
	}
	a := all[types.UID(uid)][container]
	change(&a)
	all[types.UID(uid)][container] = a
}

// AddDevices adds a container's devices of one resource.
func (all Assigned) AddDevices(uid types.UID, container string, name v1.ResourceName, ids []string) {
	all.update(string(uid), container, func(a *record.Assignment) {
		if a.Devices == nil {
			a.Devices = map[v1.ResourceName][]string{}
		}
		a.Devices[name] = ids
	})
}

// ReadAssignments returns what the managers' files say, whichever agent wrote them last,
// and so also stands in for a store that is lost. It returns what it could read beside an error.
func ReadAssignments(rootDir string, order func(cpuset.CPUSet) []int) (Assigned, error) {
	all := Assigned{}
	cpus, cpuErr := checkpoint.ReadCPUManager(rootDir)
	for uid, containers := range cpus.Entries {
		for name, list := range containers {
			set, err := cpuset.Parse(list)
			cpuErr = errors.Join(cpuErr, err)
			all.update(uid, name, func(a *record.Assignment) { a.CPUs = order(set) })
		}
	}
	memory, memoryErr := checkpoint.ReadMemoryManager(rootDir)
	for uid, containers := range memory.Entries {
		for name, blocks := range containers {
			all.update(uid, name, func(a *record.Assignment) {
				a.Memory = topology.Bytes{}
				for _, b := range blocks {
					a.MemoryNodes, a.Memory[b.Type] = cpuset.New(b.NUMAAffinity...).List(), int64(b.Size)
				}
			})
		}
	}
	return all, errors.Join(cpuErr, memoryErr)
}

// WriteMachine makes the managers' files describe this machine under these settings. An
// export then needs neither, and takes them from the files.
func WriteMachine(rootDir string, a *topology.Assigner, all Assigned) (err error) {
	if a.CPU != nil {
		err = cpuCheckpoint(a.DefaultCPUs(cpuset.New()), all).Write(rootDir)
	}
	if a.Memory == nil {
		return err
	}
	nodes := checkpoint.NUMANodeMap{}
	for id, totals := range a.Machine.Memory {
		nodes[id] = &checkpoint.NUMANodeState{MemoryMap: map[v1.ResourceName]*checkpoint.MemoryTable{}}
		for name, total := range totals {
			nodes[id].MemoryMap[name] = &checkpoint.MemoryTable{
				TotalMemSize: uint64(total), SystemReserved: uint64(a.Memory.Reserved[id][name]), Allocatable: uint64(a.AllocatableMemory(id, name)),
			}
		}
	}
	return errors.Join(err, memoryCheckpoint(nodes, all).Write(rootDir))
}

// exportAssignments rewrites the file of each manager whose policy is static.
func (k *Keeper) exportAssignments(records map[types.UID]record.Pod, unadopted func(types.UID) bool) error {
	root := k.opts.RootDir
	all, _ := ReadAssignments(root, cpuset.CPUSet.List) // a file that cannot be read has no policy, and is left
	maps.DeleteFunc(all, func(uid types.UID, _ record.Assignments) bool { return !unadopted(uid) })
	for uid, rec := range records {
		if rec.Spec != nil && rec.Allocation != nil {
			all[uid] = rec.Allocation.Assigned
		}
	}
	var errs []error
	if old, _ := checkpoint.ReadCPUManager(root); old.PolicyName == checkpoint.StaticCPUPolicy {
		cpus, _ := cpuset.Parse(old.DefaultCPUSet) // WriteMachine has written these
		for _, containers := range old.Entries {
			for _, list := range containers {
				set, _ := cpuset.Parse(list)
				cpus = cpus.Union(set)
			}
		}
		errs = append(errs, cpuCheckpoint(cpus, all).Write(root))
	}
	if old, _ := checkpoint.ReadMemoryManager(root); old.PolicyName == checkpoint.StaticMemoryPolicy {
		errs = append(errs, memoryCheckpoint(old.MachineState, all).Write(root))
	}
	return errors.Join(errs...)
}

// cpuCheckpoint divides the CPUs. The kubelet does not start unless the parts make up exactly the whole.
func cpuCheckpoint(cpus cpuset.CPUSet, all Assigned) checkpoint.CPUManagerCheckpoint {
	c, shared := checkpoint.CPUManagerCheckpoint{PolicyName: checkpoint.StaticCPUPolicy, Entries: map[string]map[string]string{}}, cpus
	for uid, containers := range all {
		for name, a := range containers {
			if set := cpuset.New(a.CPUs...); !set.IsEmpty() && set.IsSubsetOf(cpus) {
				if c.Entries[string(uid)] == nil {
					c.Entries[string(uid)] = map[string]string{}
				}
				c.Entries[string(uid)][name], shared = set.String(), shared.Difference(set)
			}
		}
	}
	c.DefaultCPUSet = shared.String()
	return c
}

// memoryCheckpoint counts the blocks against the nodes. The kubelet does not start unless it comes to the same sums.
func memoryCheckpoint(nodes checkpoint.NUMANodeMap, all Assigned) checkpoint.MemoryManagerCheckpoint {
	c := checkpoint.MemoryManagerCheckpoint{PolicyName: checkpoint.StaticMemoryPolicy, MachineState: nodes, Entries: checkpoint.ContainerMemoryAssignments{}}
	for id, node := range nodes {
		node.NumberOfAssignments, node.Cells = 0, []int{id}
		for _, table := range node.MemoryMap {
			table.Reserved, table.Free = 0, table.Allocatable
		}
	}
	for uid, containers := range all {
		for name, a := range containers {
			for _, kind := range slices.Sorted(maps.Keys(a.Memory)) {
				if slices.ContainsFunc(a.MemoryNodes, func(id int) bool { return nodes[id] == nil || nodes[id].MemoryMap[kind] == nil }) {
					continue
				}
				if c.Entries[string(uid)] == nil {
					c.Entries[string(uid)] = map[string][]checkpoint.Block{}
				}
				left := uint64(a.Memory[kind])
				c.Entries[string(uid)][name] = append(c.Entries[string(uid)][name], checkpoint.Block{NUMAAffinity: a.MemoryNodes, Type: kind, Size: left})
				for _, id := range a.MemoryNodes {
					table := nodes[id].MemoryMap[kind]
					taken := min(left, table.Free)
					table.Reserved, table.Free, left = table.Reserved+taken, table.Free-taken, left-taken
					nodes[id].NumberOfAssignments, nodes[id].Cells = nodes[id].NumberOfAssignments+1, a.MemoryNodes
				}
			}
		}
	}
	return c
}
