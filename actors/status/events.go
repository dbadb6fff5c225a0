package status

import (
	"context"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/record"

	"github.com/resizelet/resizelet/actors/apiclient"
)

// NewRecorder returns the node's event recorder, which sends until ctx ends.
// The client should have a rate limiter of its own.
func NewRecorder(ctx context.Context, client *apiclient.Client, nodeName string) record.EventRecorder {
	broadcaster := record.NewBroadcaster(record.WithContext(ctx), record.WithCorrelatorOptions(record.CorrelatorOptions{
		// By default a pod gets 25 events and then one in five minutes, which a
		// few resizes use up. Here each reason has an allowance of its own.
		BurstSize: 50, QPS: 1.0 / 5,
		SpamKeyFunc:  func(e *v1.Event) string { return string(e.InvolvedObject.UID) + e.InvolvedObject.Name + e.Reason },
		LRUCacheSize: 1024,
	}))
	broadcaster.StartRecordingToSink(eventSink{client})
	// Dashboards and alerts select a node's events by this source.
	return broadcaster.NewRecorder(apiclient.Scheme(), v1.EventSource{Component: "kubelet", Host: nodeName})
}

// eventSink is a record.EventSink, whose calls have no context.
type eventSink struct{ client *apiclient.Client }

func (s eventSink) Create(event *v1.Event) (*v1.Event, error) {
	return s.client.Events(event.Namespace).Create(context.Background(), event, metav1.CreateOptions{})
}

func (s eventSink) Update(event *v1.Event) (*v1.Event, error) {
	return s.client.Events(event.Namespace).Update(context.Background(), event, metav1.UpdateOptions{})
}

func (s eventSink) Patch(event *v1.Event, patch []byte) (*v1.Event, error) {
	return s.client.Events(event.Namespace).Patch(context.Background(), event.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{})
}
