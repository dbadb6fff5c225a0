// Package costapi is what the node, the webhook and resizectl agree on about
// deletion costs: the annotations, whose a cost is, and the node's answer.
package costapi

import (
	"context"
	"encoding/json"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// The annotations of a pod.
const (
	// Probe holds an httpGet cost probe, for a pod that has no ProbeVariable.
	Probe = "resizelet.io/deletion-cost-probe"
	// Cost is what the ReplicaSet controller sorts by.
	Cost = v1.PodDeletionCost
	// Published repeats the Cost that the node wrote. Any other is someone else's.
	Published = "resizelet.io/published-deletion-cost"
	// Mark says that Cost is the webhook's, for the length of one scale-down.
	Mark = "resizelet.io/downscale-mark"
)

// The node's route.
const (
	// Path takes one namespace parameter, and a pod parameter for each name.
	Path = "/costs"
	// Subresource is that of the node on which a caller needs get.
	Subresource = "costs"
	// Audience is that of tokens which open this route and nothing else.
	Audience = "resizelet.io/costs"
	// MaxPods is how many pods one request may name.
	MaxPods = 1024
)

// Answer has one reading for each pod that was asked about, in the same order.
type Answer struct {
	Pods []Reading `json:"pods"`
}

// Reading is one run of a pod's probe. It has either a Cost or an Error.
type Reading struct {
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	UID       types.UID `json:"uid,omitempty"`
	Time      time.Time `json:"time"`
	Cost      *int32    `json:"cost,omitempty"`
	// Error holds nothing that the pod wrote.
	Error string `json:"error,omitempty"`
}

// Foreign reports whether a pod has a cost that its node did not publish.
func Foreign(annotations map[string]string) bool {
	cost, set := annotations[Cost]
	return set && cost != annotations[Published]
}

// Edit maps annotations to their new values. Nil removes one.
type Edit map[string]*string

// Patcher is the typed client of a namespace's pods.
type Patcher interface {
	Patch(ctx context.Context, name string, kind types.PatchType, patch []byte, options metav1.PatchOptions, subresource ...string) (*v1.Pod, error)
}

// Apply makes the edit on just this version of the pod. It fails with a conflict
// on any other, whose cost someone else may have set meanwhile.
func (e Edit) Apply(ctx context.Context, pods Patcher, pod *v1.Pod, subresource ...string) (*v1.Pod, error) {
	type metadata struct {
		ResourceVersion string `json:"resourceVersion"`
		Annotations     Edit   `json:"annotations"`
	}
	patch, err := json.Marshal(map[string]metadata{"metadata": {pod.ResourceVersion, e}})
	if err != nil {
		return nil, err
	}
	return pods.Patch(ctx, pod.Name, types.MergePatchType, patch, metav1.PatchOptions{}, subresource...)
}
