package stats

import (
	"context"
	"time"

	"github.com/prometheus/procfs"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	statsapi "k8s.io/kubelet/pkg/apis/stats/v1alpha1"

	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/podcache"
	"github.com/resizelet/resizelet/cri/cgroup"
)

// Counters is one reading of one cgroup.
type Counters struct {
	cgroup.Stats
	// ID is the cgroup's path, or the container's ID if it has no cgroup on the host.
	ID string
	At time.Time
}

// PodCounters is a reading of a pod, and of its running containers by name.
type PodCounters struct {
	Counters
	Containers map[string]Counters
}

func (r *Reader) read(group cgroup.Cgroup) (Counters, bool) {
	s, err := group.Stats()
	r.note("A cgroup cannot be read", err)
	return Counters{Stats: s, ID: group.Parent(), At: time.Now()}, err == nil
}

func (r *Reader) cgroupOf(pod *podcache.Pod) cgroup.Cgroup {
	return r.opts.Cgroups.Pod(pod.UID, resources.QOS(pod.Pod))
}

// fromKernel reads those of the pod's cgroups that exist.
func (r *Reader) fromKernel(pod *podcache.Pod) (PodCounters, bool) {
	group := r.cgroupOf(pod)
	whole, ok := r.read(group)
	if !ok {
		return PodCounters{}, false
	}
	counters := PodCounters{Counters: whole, Containers: map[string]Counters{}}
	for name, c := range pod.Containers {
		if own, found := r.opts.Cgroups.Container(group, c.Current.ID); found && c.Current.Running {
			if reading, ok := r.read(own); ok {
				counters.Containers[name] = reading
			}
		}
	}
	return counters, true
}

// Counters reads a pod, or reports false if it has no cgroup. The runtime is asked
// only about the containers that it may keep in a virtual machine.
func (r *Reader) Counters(ctx context.Context, pod *podcache.Pod) (PodCounters, bool) {
	counters, ok := r.fromKernel(pod)
	if !ok || pod.Spec.RuntimeClassName == nil {
		return counters, ok
	}
	var hidden map[string]*runtimeapi.ContainerStats
	for name, c := range pod.Containers {
		if _, read := counters.Containers[name]; read || !c.Current.Running {
			continue
		}
		if hidden == nil {
			hidden, _ = r.askRuntime(ctx, &runtimeapi.ContainerStatsFilter{PodSandboxId: pod.SandboxID})
		}
		if s := hidden[c.Current.ID]; s.GetCpu() != nil {
			counters.Containers[name] = fromRuntime(s)
		}
	}
	return counters, true
}

func fromRuntime(s *runtimeapi.ContainerStats) Counters {
	memory := s.GetMemory()
	return Counters{
		ID: s.GetAttributes().GetId(),
		At: time.Unix(0, s.GetCpu().GetTimestamp()),
		Stats: cgroup.Stats{
			CPU:         time.Duration(s.GetCpu().GetUsageCoreNanoSeconds().GetValue()),
			Usage:       memory.GetUsageBytes().GetValue(),
			WorkingSet:  memory.GetWorkingSetBytes().GetValue(),
			RSS:         memory.GetRssBytes().GetValue(),
			PageFaults:  memory.GetPageFaults().GetValue(),
			MajorFaults: memory.GetMajorPageFaults().GetValue(),
		},
	}
}

// Network reads the interfaces of the pod's sandbox, or returns nil if none runs.
func (r *Reader) Network(pod *podcache.Pod) *statsapi.NetworkStats {
	sandbox, found := r.opts.Cgroups.Container(r.cgroupOf(pod), pod.SandboxID)
	if !found {
		return nil
	}
	return describeNetwork(r.devices(sandbox))
}

func (r *Reader) devices(sandbox cgroup.Cgroup) (devices procfs.NetDev) {
	procs, err := sandbox.Procs()
	if len(procs) > 0 {
		devices, err = readDevices(procs[0])
	}
	r.note("A pod's network cannot be read", err)
	return devices
}

// Consumption is a pod's part in a shortage of memory or process IDs.
type Consumption struct {
	Memory            int64 // the working set
	MemoryByContainer map[string]int64
	Processes         int64 // threads count
	SandboxProcesses  int64 // those of them that are in no container
}

// Consumption never waits for the runtime. It is zero for a pod without a cgroup.
func (r *Reader) Consumption(pod *podcache.Pod) Consumption {
	counters, _ := r.fromKernel(pod)
	use := Consumption{Memory: int64(counters.WorkingSet), Processes: int64(counters.PIDs), MemoryByContainer: map[string]int64{}}
	for name, c := range counters.Containers {
		use.MemoryByContainer[name] = int64(c.WorkingSet)
	}
	if sandbox, found := r.opts.Cgroups.Container(r.cgroupOf(pod), pod.SandboxID); found {
		own, _ := r.read(sandbox)
		use.SandboxProcesses = int64(own.PIDs)
	}
	return use
}
