package executor

import (
	"context"
	"runtime"
	"sync"
	"time"
)

// turnLength is how long one step can keep others waiting. A network plugin that
// hangs for a few pods must not stop the rest.
const turnLength = 5 * time.Second

// throttle lets a few steps of one kind into the runtime at a time, in the order of
// their coming. Each forks several programs, and a node's worth at once starves the
// running pods and runs into the runtime's time-outs. Its zero value is ready.
type throttle struct {
	once  sync.Once
	turns chan struct{}
}

// acquire waits for a turn, and returns the function that ends it.
func (p *throttle) acquire(ctx context.Context) (release func(), err error) {
	p.once.Do(func() { p.turns = make(chan struct{}, 3*runtime.NumCPU()) })
	select {
	case p.turns <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	end := sync.OnceFunc(func() { <-p.turns })
	overdue := time.AfterFunc(turnLength, end)
	return func() { overdue.Stop(); end() }, nil
}
