package status

import (
	"context"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/record"

	"github.com/resizelet/resizelet/actors/apiclient"
)

// A Normal event waits until none has been recorded for eventQuiet, and at most for eventDelay.
const eventQuiet, eventDelay = 50 * time.Millisecond, 2 * time.Second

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
	sink := &eventSink{client: client}
	broadcaster.StartEventWatcher(sink.recorded)
	broadcaster.StartRecordingToSink(sink)
	// Dashboards and alerts select a node's events by this source.
	return broadcaster.NewRecorder(apiclient.Scheme(), v1.EventSource{Component: "kubelet", Host: nodeName})
}

// eventSink is a record.EventSink, whose calls have no context.
type eventSink struct {
	client *apiclient.Client
	newest atomic.Pointer[time.Time] // when the last event was recorded
	// sendUntil gives sending as much time as the last wait took, so that a stream of events gets through.
	sendUntil time.Time
}

func (s *eventSink) recorded(*v1.Event) { s.newest.Store(new(time.Now())) }

// debounce keeps a Normal event behind the work that it tells of, and behind that
// work's status, with which it would share the processors and the apiserver.
func (s *eventSink) debounce(event *v1.Event) {
	began := time.Now()
	if event.Type != v1.EventTypeNormal || began.Before(s.sendUntil) {
		return
	}
	for last := event.LastTimestamp.Time; ; {
		if newest := s.newest.Load(); newest != nil && newest.After(last) {
			last = *newest
		}
		wait := min(time.Until(last.Add(eventQuiet)), time.Until(began.Add(eventDelay)))
		if wait <= 0 {
			break
		}
		time.Sleep(wait)
	}
	s.sendUntil = time.Now().Add(time.Since(began))
}

func (s *eventSink) Create(event *v1.Event) (*v1.Event, error) {
	s.debounce(event)
	return s.client.Events(event.Namespace).Create(context.Background(), event, metav1.CreateOptions{})
}

func (s *eventSink) Update(event *v1.Event) (*v1.Event, error) {
	s.debounce(event)
	return s.client.Events(event.Namespace).Update(context.Background(), event, metav1.UpdateOptions{})
}

func (s *eventSink) Patch(event *v1.Event, patch []byte) (*v1.Event, error) {
	s.debounce(event)
	return s.client.Events(event.Namespace).Patch(context.Background(), event.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{})
}
