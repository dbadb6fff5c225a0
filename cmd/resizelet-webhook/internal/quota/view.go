package quota

import (
	"context"
	"fmt"
	"sync"

	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/quota/usagecache"
)

// kind is a watched resource.
type kind string

const (
	pods    kind = "pods"
	groups  kind = "podgroups"
	queues  kind = "queues"
	classes kind = "priorityclasses"
)

// view shares the cache between the watches, which write, and the reviews, which
// read and wait. Nothing does I/O under its lock.
type view struct {
	mu      sync.RWMutex
	cache   *usagecache.Cache
	listed  map[kind]bool // of the kinds that are watched
	changed chan struct{} // closed at the next change
}

func newView() *view {
	return &view{cache: usagecache.New(), listed: map[kind]bool{}, changed: make(chan struct{})}
}

func (v *view) change(write func()) {
	v.mu.Lock()
	defer v.mu.Unlock()
	write()
	close(v.changed)
	v.changed = make(chan struct{})
}

func (v *view) read(read func()) {
	v.mu.RLock()
	defer v.mu.RUnlock()
	read()
}

// await reads the view, again after each change, until done or the end of ctx.
func (v *view) await(ctx context.Context, done func() bool) (ok bool) {
	for {
		var changed chan struct{}
		if v.read(func() { ok, changed = done(), v.changed }); ok {
			return true
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return false
		}
	}
}

// full says which cache has yet to be filled, or is nil. It needs the lock.
func (v *view) full() error {
	for kind, listed := range v.listed {
		if !listed {
			return fmt.Errorf("the %s have not been listed yet", kind)
		}
	}
	return nil
}
