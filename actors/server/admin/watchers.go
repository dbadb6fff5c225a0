package admin

import (
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/api/report"
	"github.com/resizelet/resizelet/metrics"
	"github.com/resizelet/resizelet/store/record"
)

const (
	maxWatchers = 16
	// watchBacklog is how far a watcher may fall behind before it is cut off. No
	// pod's actor ever waits for one.
	watchBacklog = 1024
)

type watchers struct {
	mu  sync.Mutex
	all map[chan report.Event]struct{}
}

// join returns a channel that closes if its reader falls behind, or nil if there
// are too many.
func (w *watchers) join() chan report.Event {
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.all) == maxWatchers {
		return nil
	}
	if w.all == nil {
		w.all = map[chan report.Event]struct{}{}
	}
	events := make(chan report.Event, watchBacklog)
	w.all[events] = struct{}{}
	return events
}

func (w *watchers) leave(events chan report.Event) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.all, events)
}

func (w *watchers) emit(event func() report.Event) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for events := range w.all {
		select {
		case events <- event():
		default:
			delete(w.all, events)
			close(events)
		}
	}
}

func nameOf(pod *v1.Pod) report.Name { return report.Name{Namespace: pod.Namespace, Pod: pod.Name} }

// Resized takes a transition of a pod's resize.
func (a *Admin) Resized(pod *v1.Pod, event record.ResizeEvent) {
	now := time.Now()
	a.opts.Metrics.Resized(event, now)
	a.watchers.emit(func() report.Event {
		return report.Event{Time: now, Name: nameOf(pod), Transition: event.Transition, Timeline: report.TimelineOf(event.Resize)}
	})
}

// Started takes how long a new pod took to reach a stage.
func (a *Admin) Started(stage metrics.StartStage, took time.Duration) {
	a.opts.Metrics.Started(stage, took)
}

// DriftRepaired counts a cgroup value that is put back.
func (a *Admin) DriftRepaired() { a.opts.Metrics.DriftRepaired() }

// Retired drops what is kept about a pod whose actor has ended.
func (a *Admin) Retired(pod *v1.Pod) { a.opts.Metrics.Forget(nameOf(pod), string(pod.UID)) }
