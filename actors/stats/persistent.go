package stats

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	statsapi "k8s.io/kubelet/pkg/apis/stats/v1alpha1"

	"github.com/resizelet/resizelet/actors/core/api/summaryapi"
	"github.com/resizelet/resizelet/actors/pod/volume"
	"github.com/resizelet/resizelet/actors/podcache"
)

// Claims has the figures of each claim that a pod uses: the newest, if several do.
func (r *Reader) Claims(ctx context.Context) []summaryapi.VolumeStats {
	newest := map[statsapi.PVCReference]summaryapi.VolumeStats{}
	for _, v := range r.persistent(ctx, r.unreleased()...) {
		if v.PVCRef != nil && v.Time.After(newest[*v.PVCRef].Time.Time) {
			newest[*v.PVCRef] = v
		}
	}
	return slices.Collect(maps.Values(newest))
}

// persistent reads the volumes that are file systems or devices of their own. Any
// may hang, so all are read at once, and never for eviction, which they do not concern.
func (r *Reader) persistent(ctx context.Context, pods ...*podcache.Pod) (all []summaryapi.VolumeStats) {
	var readers sync.WaitGroup
	var mu sync.Mutex
	for _, pod := range pods {
		for _, v := range r.opts.Volumes.List(pod.Pod) {
			if v.Medium != volume.Persistent {
				continue
			}
			readers.Go(func() {
				m := r.volumes.read(ctx, v.Path, time.Time{}, func(ctx context.Context) (measurement, error) { return r.measurePersistent(ctx, pod, v) })
				if entry, known := m.describe(v.Name); known {
					if v.PersistentVolumeClaim != "" {
						entry.PVCRef = &statsapi.PVCReference{Namespace: pod.Namespace, Name: v.PersistentVolumeClaim}
					}
					mu.Lock()
					defer mu.Unlock()
					all = append(all, entry)
				}
			})
		}
	}
	readers.Wait()
	return all
}

// measurePersistent never walks the volume, which may hold millions of files.
func (r *Reader) measurePersistent(ctx context.Context, pod *podcache.Pod, v volume.Volume) (measurement, error) {
	switch {
	case v.CSI != nil:
		return r.askDriver(ctx, pod, v)
	case v.Block:
		return measureDevice(v.Path)
	}
	on, err := readFilesystem(v.Path)
	return measurement{DiskUsage: on.used, on: on}, err
}

func (r *Reader) askDriver(ctx context.Context, pod *podcache.Pod, v volume.Volume) (m measurement, _ error) {
	stats, err := r.opts.Drivers.Stats(ctx, *v.CSI)
	if u := stats.Usage; u != nil {
		m.DiskUsage = DiskUsage{Bytes: u.Bytes.Used, Inodes: u.Inodes.Used}
		m.on = filesystem{
			at:     time.Now(),
			bytes:  Availability{Available: u.Bytes.Available, Capacity: u.Bytes.Total},
			inodes: Availability{Available: u.Inodes.Available, Capacity: u.Inodes.Total},
		}
	}
	if h := stats.Health; h != nil {
		m.health = &summaryapi.VolumeHealth{Abnormal: h.Abnormal}
		if h.Abnormal {
			r.opts.Recorder.Eventf(pod.Pod, v1.EventTypeWarning, "VolumeConditionAbnormal", "Volume %s: %.500s", v.Name, h.Message)
		}
	}
	if err != nil {
		err = fmt.Errorf("volume %q of pod %s/%s: %w", v.Name, pod.Namespace, pod.Name, err)
	}
	return m, err
}

func measureDevice(path string) (measurement, error) {
	device, err := os.Open(path)
	if err != nil {
		return measurement{}, err
	}
	size, err := device.Seek(0, io.SeekEnd)
	if err := errors.Join(err, device.Close()); err != nil {
		return measurement{}, err
	}
	return measurement{on: filesystem{at: time.Now(), bytes: Availability{Capacity: size}}}, nil
}
