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

// change is what a mirror has to tell.
type change uint8

const (
	unchanged change = iota
	altered
	turnedUp // a reader may have failed for want of it
)

// mirror is the local copy of what one source selects.
type mirror struct {
	source source
	log    *slog.Logger
	tell   func(change)

	mu      sync.Mutex
	items   map[types.NamespacedName]metav1.Object // nil until the first list
	err     error                                  // why the copy is not being kept current
	settled chan struct{}                          // closed once readers have nothing to wait for
	cancel  context.CancelFunc                     // nil while nothing watches
}

func newMirror(s source, log *slog.Logger, tell func(change)) *mirror {
	return &mirror{source: s, log: log, tell: tell, settled: make(chan struct{})}
}

// revive starts to watch afresh, unless a healthy watch is under way.
func (m *mirror) revive(ctx context.Context) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.cancel != nil && m.err == nil {
		return
	}
	m.halt()
	select {
	case <-m.settled:
		m.settled = make(chan struct{})
	default:
	}
	ctx, m.cancel = context.WithCancel(ctx)
	go m.follow(ctx)
}

func (m *mirror) stop() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.halt()
	m.settle()
}

func (m *mirror) halt() {
	if m.cancel != nil {
		m.cancel()
		m.cancel = nil
	}
}

func (m *mirror) settle() {
	select {
	case <-m.settled:
	default:
		close(m.settled)
	}
}

// follow lists and watches until ctx ends.
func (m *mirror) follow(ctx context.Context) {
	silence := time.AfterFunc(requestTimeout, func() { m.fail(ctx, errNoAnswer) })
	defer silence.Stop()
	began := time.Now()
	m.source.run(ctx, watchOptions{
		PageSize: pageSize, Log: m.log, Reduce: listwatch.Whole[listwatch.Object],
		Delay: func(failures int) time.Duration {
			if time.Since(began) > time.Minute {
				return laterRetries.Delay(failures)
			}
			return firstRetries.Delay(failures)
		},
		Replace: func(all []listwatch.Object, _ string) {
			silence.Stop()
			m.apply(ctx, func() change { return m.replace(all) })
		},
		Update: func(object listwatch.Object) { m.apply(ctx, func() change { return m.put(object) }) },
		Delete: func(object listwatch.Object) {
			m.apply(ctx, func() change {
				delete(m.items, nameOf(object))
				return altered
			})
		},
		ListFailed: func(err error) {
			if !apierrors.IsForbidden(err) || time.Since(began) > authorizerLag {
				silence.Stop()
				m.fail(ctx, err)
			}
		},
	})
}

func (m *mirror) fail(ctx context.Context, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if ctx.Err() != nil {
		return
	}
	if m.err == nil {
		m.log.Warn("Listing failed; retrying", "objects", m.source.name, "err", err)
	}
	m.err = err
	m.settle()
}

// read waits for the first answer, and returns the newest copy however old it is.
func read[T metav1.Object](ctx context.Context, m *mirror) ([]T, error) {
	m.mu.Lock()
	settled := m.settled
	m.mu.Unlock()
	select {
	case <-settled:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.items == nil {
		if m.err != nil {
			return nil, m.err
		}
		return nil, errNoAnswer
	}
	found := make([]T, 0, len(m.items))
	for _, item := range m.items {
		found = append(found, item.(T))
	}
	return found, nil
}

// apply makes an edit for one run of follow. Once its ctx has ended, a later run
// may own the cache.
func (m *mirror) apply(ctx context.Context, edit func() change) {
	ch := unchanged
	m.mu.Lock()
	if ctx.Err() == nil {
		ch = edit()
	}
	m.mu.Unlock()
	if ch != unchanged {
		m.tell(ch)
	}
}

func (m *mirror) put(object metav1.Object) change {
	kept, immutable := trim(object)
	if immutable {
		m.halt()
	}
	old, had := m.items[nameOf(kept)]
	m.items[nameOf(kept)] = kept
	switch {
	case !had:
		return turnedUp
	case !reflect.DeepEqual(old, kept):
		return altered
	}
	return unchanged
}

func (m *mirror) replace(all []listwatch.Object) change {
	first := m.items == nil
	if first {
		m.items = map[types.NamespacedName]metav1.Object{}
	}
	ch, listed := unchanged, map[types.NamespacedName]bool{}
	for _, object := range all {
		listed[nameOf(object)] = true
		ch = max(ch, m.put(object))
	}
	for name := range m.items {
		if !listed[name] {
			delete(m.items, name)
			ch = max(ch, altered)
		}
	}
	if first { // a change only to readers who got an error
		ch = unchanged
		if m.err != nil {
			ch = turnedUp
		}
	}
	m.err = nil
	m.settle()
	return ch
}

func nameOf(object metav1.Object) types.NamespacedName {
	return types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}
}
