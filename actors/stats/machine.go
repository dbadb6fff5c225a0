package stats

import (
	"context"
	"maps"
	"os"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/resizelet/resizelet/actors/core/api/report"
	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/pod/plan/lifecycle"
	"github.com/resizelet/resizelet/actors/podcache"
	"github.com/resizelet/resizelet/cri/cgroup"
	"github.com/resizelet/resizelet/cri/cgroup/units"
	"github.com/resizelet/resizelet/metrics"
)

// sandboxImage stands for an image that only the runtime knows. Queries tell a
// container's series from a pod's by whether there is an image at all.
const sandboxImage = "pause"

// Cgroups reads every cgroup that /metrics/cadvisor shows.
func (r *Reader) Cgroups(ctx context.Context) (groups []metrics.Cgroup) {
	if whole, ok := r.read(r.opts.Cgroups.Node()); ok {
		devices, err := readDevices(os.Getpid())
		r.note("The node's network cannot be read", err)
		groups = append(groups, metrics.Cgroup{Path: "/", Stats: whole.Stats, Network: devices})
	}
	if pods, ok := r.read(r.opts.Cgroups.Kubepods()); ok {
		groups = append(groups, r.present(r.opts.Cgroups.Kubepods(), pods, 0))
	}
	for _, pod := range r.opts.PodCache.All() {
		if pod.Phase < lifecycle.Released {
			groups = append(groups, r.cgroupsOf(ctx, pod)...)
		}
	}
	return groups
}

func (r *Reader) cgroupsOf(ctx context.Context, pod *podcache.Pod) []metrics.Cgroup {
	counters, ok := r.Counters(ctx, pod)
	if !ok {
		return nil
	}
	parent := r.cgroupOf(pod)
	whole := r.present(parent, counters.Counters, pod.Sizing.Allocated.Requests()[resources.CPU])
	whole.Started = ptr.Deref(pod.Status.StartTime, pod.CreationTimestamp).Time
	groups := []metrics.Cgroup{whole}

	if own, found := r.opts.Cgroups.Container(parent, pod.SandboxID); found {
		if reading, ok := r.read(own); ok {
			g := r.present(own, reading, 0)
			g.RuntimeID, g.Image, g.Network = pod.SandboxID, sandboxImage, r.devices(own)
			groups = append(groups, g)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(counters.Containers)) {
		reading, id := counters.Containers[name], pod.Containers[name].Current.ID
		spec := ptr.Deref(podutil.FindContainer(pod.Pod, name), v1.Container{})
		g := metrics.Cgroup{Path: reading.ID, Stats: reading.Stats}
		if own, found := r.opts.Cgroups.Container(parent, id); found {
			g = r.present(own, reading, spec.Resources.Requests.Cpu().MilliValue())
		}
		g.Container, g.RuntimeID, g.Image, g.Started = name, id, spec.Image, startOf(&pod.Status, name)
		groups = append(groups, g)
	}
	for i := range groups {
		groups[i].Name = report.Name{Namespace: pod.Namespace, Pod: pod.Name}
	}
	return groups
}

// present adds a cgroup's settings to its counters. A v2 weight cannot be turned
// back into shares, so there they come from the request.
func (r *Reader) present(group cgroup.Cgroup, counters Counters, millicores int64) metrics.Cgroup {
	g := metrics.Cgroup{Path: group.Parent(), Stats: counters.Stats}
	if values, err := group.Read(); err == nil {
		g.Shares, g.Quota, g.Period = values.Weight, max(values.Quota, 0), values.Period
		if r.opts.Cgroups.Unified() {
			g.Shares = units.Shares(millicores)
		}
	}
	return g
}
