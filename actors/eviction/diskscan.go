package eviction

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/actors/core/backoff"
	"github.com/resizelet/resizelet/actors/pod/plan/lifecycle"
	"github.com/resizelet/resizelet/actors/podcache"
	"github.com/resizelet/resizelet/actors/stats"
)

const (
	// imageTimeout bounds the removal of images, and measureTimeout the wait for pods' figures.
	imageTimeout   = 2 * time.Minute
	measureTimeout = time.Minute
	// layerPeriod is the time between containerd's measurements of writable layers.
	// It is also the time allowed for deleting the layers of removed containers,
	// which containerd does in the background and does not report.
	layerPeriod = 10 * time.Second
	// podsAtOnce is how many pods are measured together, so that a slow one holds up few.
	podsAtOnce = 8
)

// diskScan is the disk work that runs beside the loop, and its outcome. It reads
// only the options.
type diskScan struct {
	*Options
	// short is nil if only the pods' own limits are checked.
	short           *shortage
	began           time.Time
	separateImageFS bool

	storage map[types.UID]stats.Storage
}

func (s *diskScan) run(ctx context.Context) {
	s.storage = map[types.UID]stats.Storage{}
	if s.short == nil {
		ctx, cancel := context.WithTimeout(ctx, measureTimeout)
		defer cancel()
		s.measure(ctx, time.Time{}, func(pod *podcache.Pod) bool { return mayEvict(pod) && hasStorageLimit(pod.Pod) })
		return
	}
	s.removeDeadContainers(ctx)
	if s.short.signal.holdsLayers(s.separateImageFS) {
		imageCtx, cancel := context.WithTimeout(ctx, imageTimeout)
		defer cancel()
		s.ReclaimImages(imageCtx)
		s.awaitFreedSpace(ctx)
	}

	// An old figure would miss the very pod that has just filled the disk.
	ctx, cancel := context.WithTimeout(ctx, measureTimeout)
	defer cancel()
	unmeasured := func(pod *podcache.Pod) bool {
		return (pod.Phase < lifecycle.Released || len(deadContainers(pod)) > 0) && s.freshness(pod.UID) != stats.Fresh
	}
	for {
		s.measure(ctx, s.began, unmeasured)
		if !slices.ContainsFunc(s.PodCache.All(), unmeasured) || !backoff.Sleep(ctx, pollPeriod) {
			return
		}
	}
}

// removeDeadContainers returns when they are gone, or after releaseTimeout.
func (s *diskScan) removeDeadContainers(ctx context.Context) {
	var ids []string
	for _, pod := range s.PodCache.All() {
		if dead := deadContainers(pod); len(dead) > 0 {
			ids = append(ids, dead...)
			s.RemoveDeadContainers(pod.UID)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, releaseTimeout)
	defer cancel()
	for {
		ids = slices.DeleteFunc(ids, func(id string) bool {
			_, present := s.PodCache.Owner(id)
			return !present
		})
		if len(ids) == 0 || !backoff.Sleep(ctx, pollPeriod) {
			return
		}
	}
}

// deadContainers lists those kept only for their logs. A pod that has not finished
// needs the newest instance of each container, to know what it must not run again.
func deadContainers(pod *podcache.Pod) (ids []string) {
	for _, c := range pod.Containers {
		if c.Previous.ID != "" && !c.Previous.Running {
			ids = append(ids, c.Previous.ID)
		}
		if c.Current.ID != "" && pod.Phase >= lifecycle.Released {
			ids = append(ids, c.Current.ID)
		}
	}
	return ids
}

// awaitFreedSpace waits for layerPeriod, and then for as long as free space keeps growing.
func (s *diskScan) awaitFreedSpace(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, releaseTimeout)
	defer cancel()
	available := func() int64 {
		signals, _ := s.Stats.Signals() // the loop logs the error
		return s.short.signal.in(signals).Available
	}
	backoff.Sleep(ctx, layerPeriod-pollPeriod)
	for {
		before := available()
		if !backoff.Sleep(ctx, pollPeriod) || available() <= before {
			return
		}
	}
}

// measure keeps no figure that the end of ctx has cut short.
func (s *diskScan) measure(ctx context.Context, since time.Time, wanted func(*podcache.Pod) bool) {
	pods := slices.DeleteFunc(s.PodCache.All(), func(pod *podcache.Pod) bool { return !wanted(pod) })
	found := make([]*stats.Storage, len(pods))
	var readers errgroup.Group
	readers.SetLimit(podsAtOnce)
	for i, pod := range pods {
		readers.Go(func() error {
			if storage := s.Stats.Storage(ctx, pod, since); ctx.Err() == nil {
				found[i] = &storage
			}
			return nil
		})
	}
	_ = readers.Wait()
	for i, storage := range found {
		if storage != nil {
			s.storage[pods[i].UID] = *storage
		}
	}
}

// freshness is that of the pod's figures for the filesystem that is short.
func (s *diskScan) freshness(uid types.UID) stats.Freshness {
	storage, measured := s.storage[uid]
	if !measured {
		return stats.Unanswered
	}
	worst := stats.Fresh
	if s.short.signal.holdsLayers(s.separateImageFS) {
		worst = storage.Layers
	}
	if s.short.signal.holdsPodFiles(s.separateImageFS) {
		worst = max(worst, storage.Rest)
	}
	return worst
}
