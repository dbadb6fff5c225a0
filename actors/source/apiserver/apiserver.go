// Package apiserver follows this node's pods in the API, and passes on each change.
package apiserver

import (
	"context"
	"log/slog"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/actors/apiclient"
	"github.com/resizelet/resizelet/actors/core/backoff"
	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/actors/source/listwatch"
)

var retries = backoff.Exponential{First: 200 * time.Millisecond, Max: 3 * time.Second}

// Sink takes the changes, in order. Its methods must not block.
type Sink interface {
	Seen(*v1.Pod)
	// Gone gives the last that was seen of a pod.
	Gone(*v1.Pod)
	// Listed says that every pod of a consistent list has been Seen.
	Listed()
}

// Pods follows the pods that are bound to a node until ctx ends.
func Pods(ctx context.Context, client apiclient.PodsGetter, nodeName string, sink Sink, log *slog.Logger) {
	r := &relay{sink: sink, known: map[types.UID]*v1.Pod{}}
	listwatch.Run(ctx, client.Pods(""), listwatch.Options[*v1.Pod, *v1.Pod]{
		Name: "pods", FieldSelector: fields.OneTermEqualSelector("spec.nodeName", nodeName).String(), Delay: retries.Delay, Log: log,
		Reduce: listwatch.Whole[*v1.Pod], Replace: r.replace, Update: r.update, Delete: r.remove,
	})
}

// relay turns each new list into changes.
type relay struct {
	sink  Sink
	known map[types.UID]*v1.Pod
}

func (r *relay) update(pod *v1.Pod) {
	pod.ManagedFields = nil // a third of its size, and of no use here
	markSource(pod)
	shareSpec(pod, r.known[pod.UID])
	r.known[pod.UID] = pod
	r.sink.Seen(pod)
}

func (r *relay) remove(pod *v1.Pod) {
	markSource(pod)
	delete(r.known, pod.UID)
	r.sink.Gone(pod)
}

func (r *relay) replace(pods []*v1.Pod, _ string) {
	before := r.known
	r.known = make(map[types.UID]*v1.Pod, len(pods))
	for _, pod := range pods {
		r.update(pod)
	}
	for uid, pod := range before {
		if r.known[uid] == nil {
			r.sink.Gone(pod)
		}
	}
	r.sink.Listed()
}

// shareSpec spares a second copy of the spec to those who keep an older version
// of the pod. An apiserver that counts no generations gives every pod 0.
func shareSpec(pod, before *v1.Pod) {
	if before != nil && pod.Generation > 0 && pod.Generation == before.Generation &&
		len(pod.Spec.EphemeralContainers) == len(before.Spec.EphemeralContainers) {
		pod.Spec = before.Spec
	}
}

// markSource overrules what a pod says of its own origin. A static pod is
// critical, so an owner who could claim to be one could preempt other pods.
func markSource(pod *v1.Pod) {
	metav1.SetMetaDataAnnotation(&pod.ObjectMeta, podutil.SourceAnnotation, "api")
}
