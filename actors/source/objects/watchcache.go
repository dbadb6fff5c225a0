package objects

import (
	"context"
	"errors"
	"log/slog"
	"reflect"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/actors/source/listwatch"
)

const pageSize = 500

var errNoAnswer = errors.New("the apiserver has not answered")

// change is what a watchCache notifies its owner of.
type change uint8

const (
	unchanged change = iota
	modified
	appeared // a reader may have failed for want of it
)

// watchCache is the local copy of what one source selects.
type watchCache struct {
	source source
	log    *slog.Logger
	notify func(change)

	mu      sync.Mutex
	items   map[types.NamespacedName]metav1.Object // nil until the first list
	err     error                                  // why the copy is not being kept current
	settled chan struct{}                          // closed once readers have nothing to wait for
	cancel  context.CancelFunc                     // nil while nothing watches
}

func newWatchCache(s source, log *slog.Logger, notify func(change)) *watchCache {
	return &watchCache{source: s, log: log, notify: notify, settled: make(chan struct{})}
}

// ensureWatching starts to watch afresh, unless a healthy watch is under way.
func (w *watchCache) ensureWatching(ctx context.Context) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.cancel != nil && w.err == nil {
		return
	}
	w.cancelWatch()
	select {
	case <-w.settled:
		w.settled = make(chan struct{})
	default:
	}
	ctx, w.cancel = context.WithCancel(ctx)
	go w.follow(ctx)
}

func (w *watchCache) stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.cancelWatch()
	w.settle()
}

func (w *watchCache) cancelWatch() {
	if w.cancel != nil {
		w.cancel()
		w.cancel = nil
	}
}

func (w *watchCache) settle() {
	select {
	case <-w.settled:
	default:
		close(w.settled)
	}
}

// follow lists and watches until ctx ends.
func (w *watchCache) follow(ctx context.Context) {
	silence := time.AfterFunc(requestTimeout, func() { w.fail(ctx, errNoAnswer) })
	defer silence.Stop()
	began := time.Now()
	w.source.run(ctx, watchOptions{
		PageSize: pageSize, Log: w.log, Reduce: listwatch.Whole[listwatch.Object],
		Delay: func(failures int) time.Duration {
			if time.Since(began) > time.Minute {
				return laterRetries.Delay(failures)
			}
			return firstRetries.Delay(failures)
		},
		Replace: func(all []listwatch.Object, _ string) {
			silence.Stop()
			w.apply(ctx, func() change { return w.replace(all) })
		},
		Update: func(object listwatch.Object) { w.apply(ctx, func() change { return w.put(object) }) },
		Delete: func(object listwatch.Object) {
			w.apply(ctx, func() change {
				delete(w.items, nameOf(object))
				return modified
			})
		},
		ListFailed: func(err error) {
			if !apierrors.IsForbidden(err) || time.Since(began) > authorizerLag {
				silence.Stop()
				w.fail(ctx, err)
			}
		},
	})
}

func (w *watchCache) fail(ctx context.Context, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if ctx.Err() != nil {
		return
	}
	if w.err == nil {
		w.log.Warn("Listing failed; retrying", "objects", w.source.name, "err", err)
	}
	w.err = err
	w.settle()
}

// read waits for the first answer, and returns the newest copy however old it is.
func read[T metav1.Object](ctx context.Context, w *watchCache) ([]T, error) {
	w.mu.Lock()
	settled := w.settled
	w.mu.Unlock()
	select {
	case <-settled:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.items == nil {
		if w.err != nil {
			return nil, w.err
		}
		return nil, errNoAnswer
	}
	found := make([]T, 0, len(w.items))
	for _, item := range w.items {
		found = append(found, item.(T))
	}
	return found, nil
}

// apply makes an edit for one run of follow. Once its ctx has ended, a later run
// may own the cache.
func (w *watchCache) apply(ctx context.Context, edit func() change) {
	ch := unchanged
	w.mu.Lock()
	if ctx.Err() == nil {
		ch = edit()
	}
	w.mu.Unlock()
	if ch != unchanged {
		w.notify(ch)
	}
}

func (w *watchCache) put(object metav1.Object) change {
	kept, immutable := trim(object)
	if immutable {
		w.cancelWatch()
	}
	old, had := w.items[nameOf(kept)]
	w.items[nameOf(kept)] = kept
	switch {
	case !had:
		return appeared
	case !reflect.DeepEqual(old, kept):
		return modified
	}
	return unchanged
}

func (w *watchCache) replace(all []listwatch.Object) change {
	first := w.items == nil
	if first {
		w.items = map[types.NamespacedName]metav1.Object{}
	}
	ch, listed := unchanged, map[types.NamespacedName]bool{}
	for _, object := range all {
		listed[nameOf(object)] = true
		ch = max(ch, w.put(object))
	}
	for name := range w.items {
		if !listed[name] {
			delete(w.items, name)
			ch = max(ch, modified)
		}
	}
	if first { // a change only to readers who got an error
		ch = unchanged
		if w.err != nil {
			ch = appeared
		}
	}
	w.err = nil
	w.settle()
	return ch
}

func nameOf(object metav1.Object) types.NamespacedName {
	return types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}
}
