package downscale

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	apiwatch "k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/tools/cache"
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

func (w *watch) run(ctx context.Context) {
	source := &cache.ListWatch{
		ListWithContextFunc: w.list,
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (apiwatch.Interface, error) {
			return w.pods.Watch(ctx, options)
		},
	}
	cache.NewReflectorWithOptions(listFirst{source}, &metav1.PartialObjectMetadata{}, w, cache.ReflectorOptions{
		Name:    "marks",
		Backoff: &wait.Backoff{Duration: 200 * time.Millisecond, Factor: 2, Jitter: 1, Steps: 16, Cap: 5 * time.Second},
	}).RunWithContext(ctx)
}

// listFirst keeps the reflector from gathering every pod in a store of its own.
type listFirst struct{ *cache.ListWatch }

func (listFirst) IsWatchListSemanticsUnSupported() bool { return true }

// list holds one page of unmarked pods at a time.
func (w *watch) list(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
	marked := &metav1.PartialObjectMetadataList{}
	for options := (metav1.ListOptions{Limit: pageSize}); ; {
		page, err := w.pods.List(ctx, options)
		if err != nil {
			return nil, err
		}
		for _, pod := range page.Items {
			if isMarked(&pod.ObjectMeta) {
				marked.Items = append(marked.Items, pod)
			}
		}
		if options.Continue = page.Continue; page.Continue == "" {
			marked.ResourceVersion = page.ResourceVersion
			return marked, nil
		}
	}
}

// Add and the four after it make the watch a reflector's store.
func (w *watch) Add(object any) error    { return w.see(object, true) }
func (w *watch) Update(object any) error { return w.see(object, true) }
func (w *watch) Delete(object any) error { return w.see(object, false) }
func (w *watch) Resync() error           { return nil }

func (w *watch) Replace(objects []any, version string) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	clear(w.marked)
	for _, object := range objects {
		if pod, ok := object.(*metav1.PartialObjectMetadata); ok {
			w.note(&pod.ObjectMeta, true)
		}
	}
	w.advance(version)
	return nil
}

func (w *watch) see(object any, exists bool) error {
	if pod, ok := object.(*metav1.PartialObjectMetadata); ok {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.note(&pod.ObjectMeta, exists)
		w.advance(pod.ResourceVersion)
	}
	return nil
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
