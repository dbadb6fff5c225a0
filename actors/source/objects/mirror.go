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
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"

	"github.com/resizelet/resizelet/actors/core/backoff"
)

// slowestRetry caps the back-off of a failing watch.
const slowestRetry = 10 * time.Second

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

// follow lists and watches until ctx ends. It drives the reflector itself, whose
// own loop hides errors and waits most of a second after the first.
func (m *mirror) follow(ctx context.Context) {
	silence := time.AfterFunc(patience, func() { m.fail(ctx, errNoAnswer) })
	defer silence.Stop()
	feed := feed{m, ctx, func() { silence.Stop() }}
	reflector := cache.NewReflectorWithOptions(m.source, m.source.example, feed, cache.ReflectorOptions{Name: m.source.name})
	began := time.Now()
	for delay := firstRetry; ; delay = min(2*delay, slowestRetry) {
		tried := time.Now()
		err := reflector.ListAndWatchWithContext(ctx)
		if err != nil && (!apierrors.IsForbidden(err) || time.Since(began) > authorizerLag) {
			silence.Stop()
			m.fail(ctx, err)
		}
		if time.Since(tried) > time.Minute {
			delay = time.Second // a new fault, which every watch of every node may share
		}
		if !backoff.Sleep(ctx, wait.Jitter(delay, 0.5)) {
			return
		}
	}
}

func (m *mirror) fail(ctx context.Context, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if ctx.Err() != nil {
		return
	}
	if m.err == nil {
		m.log.Warn("Cannot watch; trying on", "object", m.source.name, "error", err)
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

// feed is the store that one run of follow gives its reflector.
type feed struct {
	*mirror
	ctx    context.Context // once it has ended, a later run may own the mirror
	listed func()
}

func (f feed) apply(edit func() change) error {
	ch := unchanged
	f.mu.Lock()
	if f.ctx.Err() == nil {
		ch = edit()
	}
	f.mu.Unlock()
	if ch != unchanged {
		f.tell(ch)
	}
	return nil
}

func (f feed) put(object metav1.Object) change {
	kept, immutable := trim(object)
	if immutable {
		f.halt()
	}
	old, had := f.items[nameOf(kept)]
	f.items[nameOf(kept)] = kept
	switch {
	case !had:
		return turnedUp
	case !reflect.DeepEqual(old, kept):
		return altered
	}
	return unchanged
}

func (f feed) Add(object any) error { return f.Update(object) }

func (f feed) Update(object any) error {
	return f.apply(func() change { return f.put(object.(metav1.Object)) })
}

func (f feed) Delete(object any) error {
	return f.apply(func() change {
		delete(f.items, nameOf(object.(metav1.Object)))
		return altered
	})
}

func (f feed) Replace(list []any, _ string) error {
	f.listed()
	return f.apply(func() change {
		first := f.items == nil
		if first {
			f.items = map[types.NamespacedName]metav1.Object{}
		}
		ch, listed := unchanged, map[types.NamespacedName]bool{}
		for _, item := range list {
			object := item.(metav1.Object)
			listed[nameOf(object)] = true
			ch = max(ch, f.put(object))
		}
		for name := range f.items {
			if !listed[name] {
				delete(f.items, name)
				ch = max(ch, altered)
			}
		}
		if first { // news only to readers who were turned away
			ch = unchanged
			if f.err != nil {
				ch = turnedUp
			}
		}
		f.err = nil
		f.settle()
		return ch
	})
}

func (feed) Resync() error { return nil }

func nameOf(object metav1.Object) types.NamespacedName {
	return types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}
}
