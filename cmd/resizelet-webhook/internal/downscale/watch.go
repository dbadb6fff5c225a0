package downscale

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/metadata"

	"github.com/resizelet/resizelet/actors/core/backoff"
	"github.com/resizelet/resizelet/actors/source/listwatch"
)

const pageSize = 500

// watch follows the metadata of all pods. It keeps only those with a mark, so its
// memory does not grow with the cluster, and how far it has come.
type watch struct {
	pods metadata.ResourceInterface

	mu      sync.Mutex
	marked  map[types.UID]*metav1.ObjectMeta
	version string        // empty before the first list
	moved   chan struct{} // closed when version changes
}

func newWatch(client metadata.Interface) *watch {
	return &watch{
		pods:   client.Resource(v1.SchemeGroupVersion.WithResource("pods")),
		marked: map[types.UID]*metav1.ObjectMeta{}, moved: make(chan struct{}),
	}
}

func (w *watch) run(ctx context.Context, log *slog.Logger) {
	listwatch.Run(ctx, w.pods, listwatch.Options[*metav1.PartialObjectMetadata, *metav1.ObjectMeta]{
		Name: "pods", PageSize: pageSize, Log: log,
		Delay: backoff.Exponential{First: 200 * time.Millisecond, Max: 5 * time.Second}.Delay,
		Reduce: func(pod *metav1.PartialObjectMetadata) (*metav1.ObjectMeta, bool) {
			return &pod.ObjectMeta, isMarked(&pod.ObjectMeta)
		},
		Replace: w.replace,
		Update:  func(pod *metav1.PartialObjectMetadata) { w.see(&pod.ObjectMeta, true) },
		Delete:  func(pod *metav1.PartialObjectMetadata) { w.see(&pod.ObjectMeta, false) },
	})
}

func (w *watch) replace(pods []*metav1.ObjectMeta, version string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	clear(w.marked)
	for _, pod := range pods {
		w.note(pod, true)
	}
	w.advance(version)
}

func (w *watch) see(pod *metav1.ObjectMeta, exists bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.note(pod, exists)
	w.advance(pod.ResourceVersion)
}

func (w *watch) note(pod *metav1.ObjectMeta, exists bool) {
	delete(w.marked, pod.UID)
	// A victim that is on its way out takes its mark with it.
	if exists && isMarked(pod) && pod.DeletionTimestamp == nil {
		w.marked[pod.UID] = pod
	}
}

func (w *watch) advance(version string) {
	close(w.moved)
	w.version, w.moved = version, make(chan struct{})
}

func (w *watch) progress() (version string, moved <-chan struct{}) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.version, w.moved
}

// await returns once the watch has shown every write of a pod up to a version.
func (w *watch) await(ctx context.Context, version string) error {
	for {
		seen, moved := w.progress()
		if !before(seen, version) {
			return nil
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-moved:
		}
	}
}

func (w *watch) markedPods() []*metav1.ObjectMeta {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Collect(maps.Values(w.marked))
}

func (w *watch) hasMarks(set types.UID) bool {
	return slices.ContainsFunc(w.markedPods(), func(pod *metav1.ObjectMeta) bool {
		owner := metav1.GetControllerOfNoCopy(pod)
		return owner != nil && owner.UID == set
	})
}
