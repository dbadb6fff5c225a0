package cgroup

import (
	"context"
	"sync"
)

// namedLocks are mutexes that exist only while held, so that one cgroup's slow
// operation delays no other cgroup.
type namedLocks struct {
	held sync.Map // name → channel that closes on release
}

func (l *namedLocks) acquire(ctx context.Context, name string) (release func(), err error) {
	mine := make(chan struct{})
	for {
		theirs, taken := l.held.LoadOrStore(name, mine)
		if !taken {
			return func() { l.held.Delete(name); close(mine) }, nil
		}
		select {
		case <-theirs.(chan struct{}):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}
