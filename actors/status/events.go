package status

import (
	"context"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"
)

// An event's write must not compete with the work that it tells of, nor with that
// work's status. So each waits a moment, and longer while they come in a burst.
const (
	eventDelay, longestDelay = 150 * time.Millisecond, 5 * time.Second
	calmRate, calmBurst      = 10, 30
	burstEnds                = time.Second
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
	sink := &delayed{EventSink: &corev1.EventSinkImpl{Interface: events.Events("")}}
	calm := rate.NewLimiter(calmRate, calmBurst)
	broadcaster.StartEventWatcher(func(*v1.Event) {
		if !calm.Allow() {
			sink.burstAt.Store(new(time.Now()))
		}
	})
	broadcaster.StartRecordingToSink(sink)
	// Dashboards and alerts select a node's events by this source.
	return broadcaster.NewRecorder(scheme, v1.EventSource{Component: "kubelet", Host: nodeName})
}

type delayed struct {
	record.EventSink
	burstAt atomic.Pointer[time.Time] // when an event last came above the calm rate
}

func (d *delayed) Create(e *v1.Event) (*v1.Event, error) {
	d.holdBack(e)
	return d.EventSink.Create(e)
}

func (d *delayed) Patch(e *v1.Event, data []byte) (*v1.Event, error) {
	d.holdBack(e)
	return d.EventSink.Patch(e, data)
}

func (d *delayed) holdBack(e *v1.Event) {
	time.Sleep(min(time.Until(e.LastTimestamp.Add(eventDelay)), eventDelay))
	for at := d.burstAt.Load(); at != nil && time.Since(*at) < burstEnds && time.Since(e.LastTimestamp.Time) < longestDelay; at = d.burstAt.Load() {
		time.Sleep(eventDelay)
	}
}
