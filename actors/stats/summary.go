package stats

import (
	"cmp"
	"context"
	"maps"
	"os"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	statsapi "k8s.io/kubelet/pkg/apis/stats/v1alpha1"
	"k8s.io/utils/ptr"

	"github.com/resizelet/resizelet/actors/core/api/summaryapi"
	"github.com/resizelet/resizelet/actors/pod/plan/lifecycle"
	"github.com/resizelet/resizelet/actors/podcache"
	"github.com/resizelet/resizelet/cri/cgroup"
)

// podsAtOnce is how many pods are read together, so that a slow one holds up few.
const podsAtOnce = 8

// CPUAndMemory is the part of Summary that touches no disk.
func (r *Reader) CPUAndMemory(ctx context.Context) (*statsapi.Summary, error) {
	node, err := r.nodeCPUAndMemory()
	if err != nil {
		return nil, err
	}
	summary := &statsapi.Summary{Node: node, Pods: []statsapi.PodStats{}}
	for _, pod := range r.pods(ctx, func(*podcache.Pod, *summaryapi.PodStats) {}) {
		summary.Pods = append(summary.Pods, pod.PodStats)
	}
	return summary, ctx.Err()
}

// Summary is the answer to /stats/summary. It fails only if the node's own CPU
// and memory cannot be read; any other gap is left out and logged.
func (r *Reader) Summary(ctx context.Context) (*summaryapi.Summary, error) {
	node, err := r.nodeCPUAndMemory()
	if err != nil {
		return nil, err
	}
	root, err := readFilesystem(r.opts.Layout.Root)
	r.note("The node's filesystem cannot be read", err)
	images, err := r.imageFilesystem(ctx)
	r.note("The images' filesystem cannot be read", err)
	node.Fs = root.share(root.used)
	node.Runtime = &statsapi.RuntimeStats{ImageFs: images.share(images.used), ContainerFs: images.share(images.used)}
	devices, err := readDevices(os.Getpid())
	node.Network = describeNetwork(devices)
	r.note("The node's network cannot be read", err)
	if pids, err := readPIDs(); err == nil {
		node.Rlimit = &statsapi.RlimitStats{Time: metav1.Now(), MaxPID: &pids.Capacity, NumOfRunningProcesses: new(pids.Capacity - pids.Available)}
	}

	layers, _ := r.askRuntime(ctx, nil)
	pods := r.pods(ctx, func(pod *podcache.Pod, into *summaryapi.PodStats) {
		into.Network = r.Network(pod)
		addStorage(into, r.storage(ctx, pod, time.Time{}, layers), root, images)
		into.VolumeStats = append(into.VolumeStats, r.persistent(ctx, pod)...)
		slices.SortFunc(into.VolumeStats, func(a, b summaryapi.VolumeStats) int { return cmp.Compare(a.Name, b.Name) })
	})
	return &summaryapi.Summary{Node: node, Pods: pods}, ctx.Err()
}

func (r *Reader) nodeCPUAndMemory() (statsapi.NodeStats, error) {
	host, err := readHost()
	if err != nil {
		return statsapi.NodeStats{}, err
	}
	s, err := r.opts.Cgroups.Node().Stats()
	if err != nil {
		return statsapi.NodeStats{}, err
	}
	s.MemoryLimit, s.Swap = uint64(availableMemory(s, r.usableMemory(host)).Capacity), uint64(host.swap.Capacity-host.swap.Available)
	whole := r.describe("", Counters{Stats: s, ID: "/", At: time.Now()}, host.booted)
	whole.Swap.SwapAvailableBytes = statPointer(host.swap.Available)
	node := statsapi.NodeStats{NodeName: r.opts.NodeName, StartTime: whole.StartTime, CPU: whole.CPU, Memory: whole.Memory, IO: whole.IO, Swap: whole.Swap}

	if own, err := readSelf(); err == nil {
		node.SystemContainers = append(node.SystemContainers, r.describe(statsapi.SystemContainerKubelet, own, daemonStarted))
	}
	if pods, ok := r.read(r.opts.Cgroups.Kubepods()); ok {
		node.SystemContainers = append(node.SystemContainers, r.describe(statsapi.SystemContainerPods, pods, host.booted))
	}
	return node, nil
}

func (r *Reader) unreleased() []*podcache.Pod {
	return slices.DeleteFunc(r.opts.PodCache.All(), func(pod *podcache.Pod) bool { return pod.Phase >= lifecycle.Released })
}

// pods reads the CPU and memory of every pod that has a cgroup, and lets more add to each.
func (r *Reader) pods(ctx context.Context, more func(*podcache.Pod, *summaryapi.PodStats)) []summaryapi.PodStats {
	pods := r.unreleased()
	slices.SortFunc(pods, func(a, b *podcache.Pod) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	all := make([]summaryapi.PodStats, len(pods))
	var readers errgroup.Group
	readers.SetLimit(podsAtOnce)
	for i, pod := range pods {
		readers.Go(func() error {
			if counters, ok := r.Counters(ctx, pod); ok {
				all[i].PodStats = r.describePod(pod, counters)
				more(pod, &all[i])
			}
			return nil
		})
	}
	_ = readers.Wait()
	return slices.DeleteFunc(all, func(s summaryapi.PodStats) bool { return s.CPU == nil })
}

func (r *Reader) describePod(pod *podcache.Pod, counters PodCounters) statsapi.PodStats {
	whole := r.describe("", counters.Counters, ptr.Deref(pod.Status.StartTime, pod.CreationTimestamp).Time)
	s := statsapi.PodStats{
		PodRef:    statsapi.PodReference{Namespace: pod.Namespace, Name: pod.Name, UID: string(pod.UID)},
		StartTime: whole.StartTime, CPU: whole.CPU, Memory: whole.Memory, IO: whole.IO, Swap: whole.Swap,
		ProcessStats: &statsapi.ProcessStats{ProcessCount: new(counters.PIDs)},
		Containers:   []statsapi.ContainerStats{},
	}
	for _, name := range slices.Sorted(maps.Keys(counters.Containers)) {
		s.Containers = append(s.Containers, r.describe(name, counters.Containers[name], startOf(&pod.Status, name)))
	}
	return s
}

// startOf is zero if the container is not reported as running.
func startOf(status *v1.PodStatus, container string) time.Time {
	for _, list := range [][]v1.ContainerStatus{status.ContainerStatuses, status.InitContainerStatuses, status.EphemeralContainerStatuses} {
		for i := range list {
			if c := &list[i]; c.Name == container && c.State.Running != nil {
				return c.State.Running.StartedAt.Time
			}
		}
	}
	return time.Time{}
}

func (r *Reader) describe(name string, c Counters, started time.Time) statsapi.ContainerStats {
	at := metav1.NewTime(c.At)
	s := statsapi.ContainerStats{
		Name: name, StartTime: metav1.NewTime(started),
		CPU: &statsapi.CPUStats{Time: at, UsageCoreNanoSeconds: statPointer(int64(c.CPU)), UsageNanoCores: new(r.rates.nanoCores(c, started))},
		Memory: &statsapi.MemoryStats{
			Time: at, UsageBytes: &c.Usage, WorkingSetBytes: &c.WorkingSet, RSSBytes: &c.RSS,
			PageFaults: &c.PageFaults, MajorPageFaults: &c.MajorFaults,
		},
		Swap: &statsapi.SwapStats{Time: at, SwapUsageBytes: &c.Swap},
	}
	s.CPU.PSI, s.Memory.PSI = describePressure(c.CPUPressure), describePressure(c.MemoryPressure)
	if psi := describePressure(c.IOPressure); psi != nil {
		s.IO = &statsapi.IOStats{Time: at, PSI: psi}
	}
	if c.MemoryLimit > 0 {
		s.Memory.AvailableBytes = statPointer(int64(c.MemoryLimit) - int64(c.WorkingSet))
	}
	return s
}

func describePressure(p *cgroup.Pressure) *statsapi.PSIStats {
	if p == nil {
		return nil
	}
	// The total is in the kernel's microseconds, as from the kubelet.
	data := func(s cgroup.Stall) statsapi.PSIData {
		return statsapi.PSIData{Total: uint64(s.Total.Microseconds()), Avg10: s.Avg10, Avg60: s.Avg60, Avg300: s.Avg300}
	}
	return &statsapi.PSIStats{Some: data(p.Some), Full: data(p.Full)}
}

func addStorage(pod *summaryapi.PodStats, s Storage, root, images filesystem) {
	pod.EphemeralStorage = root.share(s.Ephemeral())
	for i := range pod.Containers {
		c := &pod.Containers[i]
		c.Rootfs, c.Logs = images.share(s.Containers[c.Name].Layer), root.share(s.Containers[c.Name].Logs)
	}
	for name, v := range s.Volumes {
		if entry, known := (measurement{DiskUsage: v.DiskUsage, on: v.on}).describe(name); known {
			pod.VolumeStats = append(pod.VolumeStats, entry)
		}
	}
}
