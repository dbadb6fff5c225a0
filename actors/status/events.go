package status

import (
	"context"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"
)

// NewRecorder returns the node's event recorder, which sends until ctx ends.
// The client should have a rate limiter of its own.
func NewRecorder(ctx context.Context, events corev1.EventsGetter, nodeName string) record.EventRecorder {
	scheme := runtime.NewScheme()
	_ = v1.AddToScheme(scheme) // it fails only on a clash, and the scheme is empty
	broadcaster := record.NewBroadcaster(record.WithContext(ctx), record.WithCorrelatorOptions(record.CorrelatorOptions{
		// By default a pod gets 25 events and then one in five minutes, which a
		// few resizes use up. Here each reason has an allowance of its own.
		BurstSize: 50, QPS: 1.0 / 5,
		SpamKeyFunc:  func(e *v1.Event) string { return string(e.InvolvedObject.UID) + e.InvolvedObject.Name + e.Reason },
		LRUCacheSize: 1024,
	}))
	broadcaster.StartRecordingToSink(&corev1.EventSinkImpl{Interface: events.Events("")})
	// Dashboards and alerts select a node's events by this source.
	return broadcaster.NewRecorder(scheme, v1.EventSource{Component: "kubelet", Host: nodeName})
}
