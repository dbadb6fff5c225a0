package stats

import (
	"context"
	"path/filepath"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/resizelet/resizelet/actors/pod/volume"
	"github.com/resizelet/resizelet/actors/roster"
)

// Freshness says how old the measurement of a volume may be.
type Freshness uint8

// The choices.
const (
	Recent Freshness = iota // up to Options.VolumePeriod, and older if a new one is slow
	Fresh                   // measured now, however long that takes
)

// Storage is what a pod keeps on disk.
type Storage struct {
	Containers map[string]ContainerStorage
	Volumes    map[string]VolumeStorage
	// Files are those that the node mounts into containers, which can write to
	// them: /etc/hosts and the termination messages.
	Files DiskUsage
}

// ContainerStorage is a container's writable layer, and the logs of all its runs.
type ContainerStorage struct{ Layer, Logs DiskUsage }

// VolumeStorage is the room that a volume takes.
type VolumeStorage struct {
	DiskUsage
	// Ephemeral says that it is on the node's disk and goes with the pod.
	Ephemeral bool

	claim string
	on    filesystem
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

// Storage measures a pod. What cannot be measured counts as nothing.
func (r *Reader) Storage(ctx context.Context, pod *roster.Pod, freshness Freshness) Storage {
	var layers map[string]*runtimeapi.ContainerStats
	if pod.SandboxID != "" {
		layers = r.askRuntime(ctx, &runtimeapi.ContainerStatsFilter{PodSandboxId: pod.SandboxID})
	}
	return r.storage(ctx, pod, freshness, layers)
}

func (r *Reader) storage(ctx context.Context, pod *roster.Pod, freshness Freshness, layers map[string]*runtimeapi.ContainerStats) Storage {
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
		s.Containers[name] = ContainerStorage{Layer: usageOf(layers[c.Current.ID].GetWritableLayer()), Logs: size(logs, name)}
	}
	for _, v := range r.opts.Volumes.List(pod.Pod) {
		if v.Kind == volume.HostPath {
			continue
		}
		m := r.volumes.read(ctx, v.Path, freshness, func(ctx context.Context) (measurement, error) { return measure(ctx, v) })
		s.Volumes[v.Name] = VolumeStorage{
			DiskUsage: m.DiskUsage, on: m.on, claim: v.Claim,
			Ephemeral: v.Kind == volume.EmptyDirDisk || v.Kind == volume.ConfigMap,
		}
	}
	return s
}

// measure never walks a persistent volume, which may hold millions of files.
func measure(ctx context.Context, v volume.Volume) (measurement, error) {
	on, err := readFilesystem(v.Path)
	if err != nil || v.Kind == volume.Local {
		return measurement{on.used, on}, err
	}
	used, err := walk(ctx, v.Path)
	return measurement{used, on}, err
}
