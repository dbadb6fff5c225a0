package node

import (
	"context"
	"time"
)

// Flush returns once the Node shows every contribution made before it, or a write has failed.
func (a *Actor) Flush(ctx context.Context) error {
	done := make(chan struct{})
	select {
	case a.flushes <- done:
	case <-ctx.Done():
	}
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (a *Actor) finishFlushes(now time.Time) {
	w := &a.writer
	if len(a.flushing) == 0 || w.busy && w.failures == 0 {
		return
	}
	if w.failures == 0 && w.exists {
		if gap := difference(a.seen, a.facts.desired(a.seen, now)); gap != "" && gap != w.futile {
			return
		}
	}
	for _, done := range a.flushing {
		close(done)
	}
	a.flushing = nil
}
