// Package apiserver follows this node's pods in the API, and passes on each change.
package apiserver

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	apiwatch "k8s.io/apimachinery/pkg/watch"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/resizelet/resizelet/actors/core/podutil"
)

// longestList is when a list that hangs is given up, and made again.
const longestList = time.Minute

// Sink takes the changes, in order. Its methods must not block.
type Sink interface {
	Seen(*v1.Pod)
	// Gone gives the last that was seen of a pod.
	Gone(*v1.Pod)
	// Listed says that every pod of a consistent list has been Seen.
	Listed()
}

// Pods follows the pods that are bound to a node until ctx ends.
func Pods(ctx context.Context, client corev1.PodsGetter, nodeName string, sink Sink) {
	pods, bound := client.Pods(""), fields.OneTermEqualSelector("spec.nodeName", nodeName).String()
	source := listWatch{&cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, _ metav1.ListOptions) (runtime.Object, error) {
			ctx, cancel := context.WithTimeout(ctx, longestList)
			defer cancel()
			// A pod that a list lacks is stopped, so none may come from a cache that lags.
			return pods.List(ctx, metav1.ListOptions{FieldSelector: bound})
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (apiwatch.Interface, error) {
			options.FieldSelector = bound
			return pods.Watch(ctx, options)
		},
	}}
	cache.NewReflectorWithOptions(source, &v1.Pod{}, &relay{sink: sink, known: map[types.UID]*v1.Pod{}}, cache.ReflectorOptions{
		Name:    "pods",
		Backoff: &wait.Backoff{Duration: 200 * time.Millisecond, Factor: 2, Jitter: 1, Steps: 16, Cap: 3 * time.Second},
	}).RunWithContext(ctx)
}

type listWatch struct{ *cache.ListWatch }

// IsWatchListSemanticsUnSupported makes the reflector list, and then watch.
func (listWatch) IsWatchListSemanticsUnSupported() bool { return true }

// relay is the reflector's store. It turns each new list into changes.
type relay struct {
	sink  Sink
	known map[types.UID]*v1.Pod
}

func (r *relay) Add(object any) error { return r.Update(object) }

func (r *relay) Update(object any) error {
	if pod, ok := object.(*v1.Pod); ok {
		pod.ManagedFields = nil // a third of its size, and of no use here
		markSource(pod)
		shareSpec(pod, r.known[pod.UID])
		r.known[pod.UID] = pod
		r.sink.Seen(pod)
	}
	return nil
}

func (r *relay) Delete(object any) error {
	if pod, ok := object.(*v1.Pod); ok {
		markSource(pod)
		delete(r.known, pod.UID)
		r.sink.Gone(pod)
	}
	return nil
}

func (r *relay) Replace(objects []any, _ string) error {
	before := r.known
	r.known = make(map[types.UID]*v1.Pod, len(objects))
	for _, object := range objects {
		if err := r.Update(object); err != nil {
			return err
		}
	}
	for uid, pod := range before {
		if r.known[uid] == nil {
			r.sink.Gone(pod)
		}
	}
	r.sink.Listed()
	return nil
}

func (r *relay) Resync() error { return nil }

// shareSpec spares a second copy of the spec to those who keep an older version
// of the pod. An apiserver that counts no generations gives every pod 0.
func shareSpec(pod, before *v1.Pod) {
	if before != nil && pod.Generation > 0 && pod.Generation == before.Generation &&
		len(pod.Spec.EphemeralContainers) == len(before.Spec.EphemeralContainers) {
		pod.Spec = before.Spec
	}
}

// markSource overrules what a pod says of its own origin. A static pod is
// critical, so an owner who could claim to be one could displace other pods.
func markSource(pod *v1.Pod) {
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, podutil.SourceAnnotation, "api")
}
