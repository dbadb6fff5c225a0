package stats

import (
	"context"
	"path/filepath"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/resizelet/resizelet/actors/pod/volume"
	"github.com/resizelet/resizelet/actors/podcache"
	"github.com/resizelet/resizelet/cri"
)

// Storage is what a pod keeps on disk.
type Storage struct {
	Containers map[string]ContainerStorage
	Volumes    map[string]VolumeStorage
	// Files are those that the node mounts into containers, which can write to
	// them: /etc/hosts and the termination messages.
	Files DiskUsage
	// Layers and Rest say how far the figures of writable layers, and all others, can be trusted.
	Layers, Rest Freshness
}

// Freshness says whether figures are as new as they were asked to be. Those that
// are not may be far too low.
type Freshness uint8

// The degrees, from the best.
const (
	Fresh      Freshness = iota
	Stale                // some are older, or have never been taken
	Unanswered           // the runtime could not be asked
)

// ContainerStorage is the writable layers of a container's last two instances, and the logs of all.
type ContainerStorage struct{ Layer, PreviousLayer, Logs DiskUsage }

// VolumeStorage is the space that a volume takes on the node's disk or in its memory.
type VolumeStorage struct {
	DiskUsage
	// Ephemeral says that it is on the node's disk and goes with the pod.
	Ephemeral bool

	on filesystem
}

// Ephemeral is all that counts against the pod's ephemeral-storage.
func (s Storage) Ephemeral() DiskUsage {
	total := s.Files
	for _, c := range s.Containers {
		total = total.plus(c.Layer).plus(c.Logs)
	}
	for _, v := range s.Volumes {
		if v.Ephemeral {
			total = total.plus(v.DiskUsage)
		}
	}
	return total
}

// Storage measures a pod. It begins a new walk of each volume last measured before
// since, and does not wait long for it. Nor can it hurry the runtime, which
// measures writable layers on a schedule of its own: ask again until they are Fresh.
func (r *Reader) Storage(ctx context.Context, pod *podcache.Pod, since time.Time) Storage {
	if pod.SandboxID == "" {
		return r.storage(ctx, pod, since, nil)
	}
	layers, answered := r.askRuntime(ctx, &runtimeapi.ContainerStatsFilter{LabelSelector: map[string]string{cri.LabelPodUID: string(pod.UID)}})
	s := r.storage(ctx, pod, since, layers)
	if !answered {
		s.Layers = Unanswered
	}
	return s
}

// layerOf finds the size of an instance's writable layer. A runtime need not list a
// container that has exited, and gives no time for a layer that it has yet to measure.
func layerOf(instance podcache.ContainerInstance, layers map[string]*runtimeapi.ContainerStats, since time.Time) (DiskUsage, Freshness) {
	s, listed := layers[instance.ID]
	layer := s.GetWritableLayer()
	if at := layer.GetTimestamp(); (listed || instance.Running) && (at <= 0 || time.Unix(0, at).Before(since)) {
		return usageOf(layer), Stale
	}
	return usageOf(layer), Fresh
}

func (r *Reader) storage(ctx context.Context, pod *podcache.Pod, since time.Time, layers map[string]*runtimeapi.ContainerStats) Storage {
	size := func(path ...string) DiskUsage {
		used, err := walk(ctx, filepath.Join(path...))
		r.note("A pod's disk usage is incomplete", err)
		return used
	}
	own, logs := r.opts.Layout.Pod(pod.UID), r.opts.Layout.PodLogDir(pod.Namespace, pod.Name, pod.UID)
	s := Storage{
		Containers: map[string]ContainerStorage{},
		Volumes:    map[string]VolumeStorage{},
		Files:      size(own, "etc-hosts").plus(size(own, "containers")),
	}
	for name, c := range pod.Containers {
		current, currentAge := layerOf(c.Current, layers, since)
		previous, previousAge := layerOf(c.Previous, layers, since)
		s.Containers[name] = ContainerStorage{Layer: current, PreviousLayer: previous, Logs: size(logs, name)}
		s.Layers = max(s.Layers, currentAge, previousAge)
	}
	for _, v := range r.opts.Volumes.List(pod.Pod) {
		if v.Medium != volume.Disk && v.Medium != volume.Memory {
			continue
		}
		m := r.volumes.read(ctx, v.Path, since, func(ctx context.Context) (measurement, error) { return measure(ctx, v.Path) })
		ephemeral := v.Medium == volume.Disk
		s.Volumes[v.Name] = VolumeStorage{DiskUsage: m.DiskUsage, Ephemeral: ephemeral, on: m.on}
		if ephemeral && (m.at.IsZero() || m.at.Before(since)) {
			s.Rest = Stale
		}
	}
	return s
}

func measure(ctx context.Context, path string) (measurement, error) {
	on, err := readFilesystem(path)
	if err != nil {
		return measurement{}, err
	}
	used, err := walk(ctx, path)
	return measurement{DiskUsage: used, on: on}, err
}
