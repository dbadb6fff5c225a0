package main

import (
	"context"
	"errors"
	"sync"
)

// parts are long-lived goroutines that start and stop together.
type parts []func(context.Context) error

// add registers a part that runs until its context ends.
func (p *parts) add(run func(context.Context)) {
	*p = append(*p, func(ctx context.Context) error { run(ctx); return nil })
}

// runInOrder runs all parts until ctx ends or one of them returns. It then stops
// first, calls between while rest is still running, and stops rest.
func runInOrder(ctx context.Context, first parts, between func(), rest parts) error {
	firstCtx, stopFirst := context.WithCancel(ctx)
	defer stopFirst()
	restCtx, stopRest := context.WithCancel(context.WithoutCancel(ctx))
	start := func(ctx context.Context, group parts) (wait func() error) {
		errs := make([]error, len(group))
		var running sync.WaitGroup
		for i, run := range group {
			running.Go(func() {
				defer stopFirst()
				errs[i] = run(ctx)
			})
		}
		return func() error { running.Wait(); return errors.Join(errs...) }
	}
	waitRest := start(restCtx, rest)
	err := start(firstCtx, first)()
	between()
	stopRest()
	return errors.Join(err, waitRest())
}
