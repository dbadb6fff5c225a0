// Package pod is the actor that owns one pod: every change to its sandbox,
// containers, cgroups and volumes is begun here. Package plan decides, and package
// executor does the work. Core carries messages between them, and Actor gives it a
// goroutine, a timer and a goroutine for each step, so the loop never waits for I/O.
package pod

import (
	"context"
	"fmt"
	"runtime/debug"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/backoff"
	"github.com/resizelet/resizelet/actors/mailbox"
	"github.com/resizelet/resizelet/actors/pod/plan"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
)

var panicBackoff = backoff.Exponential{First: 100 * time.Millisecond, Max: time.Minute}

// Actor runs one pod's Core. No method but Run blocks.
type Actor struct {
	*Core
	ready <-chan struct{}
}

// New returns an actor that has not begun. Its pod is in the pod cache from now on.
func New(opts *Options, node plan.Node, origin plan.Origin) *Actor {
	inbox := mailbox.NewKeyed[MessageKey, Message]()
	return &Actor{NewCore(opts, inbox, node, origin), inbox.Ready()}
}

// Run serves the pod until nothing is left of it, or until ctx ends, which stops
// no container. After a panic it starts over from what is stored, as a restarted
// daemon would.
func (a *Actor) Run(ctx context.Context) {
	defer a.opts.Objects.Release(a.uid)
	if a.opts.Observer != nil {
		defer a.opts.Observer.Retired(a.origin.Pod)
	}
	panicBackoff.Retry(ctx, func() bool {
		err := a.serve(ctx)
		if err != nil {
			a.log.Error("The pod's actor failed, and starts over", "err", err)
		}
		return err == nil
	})
}

func (a *Actor) serve(ctx context.Context) (err error) {
	ctx, stop := context.WithCancel(ctx)
	var steps sync.WaitGroup
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
		stop()
		steps.Wait()
	}()
	a.Start(time.Now(), func(pod *v1.Pod, step op.Step, probed func(op.ProbeReport), done func(op.Outcome)) func() {
		ctx, cancel := context.WithCancel(ctx)
		steps.Go(func() {
			defer cancel()
			done(a.opts.Executor.Do(ctx, pod, step, probed))
		})
		return cancel
	})
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		wake, done := a.Sync(ctx, time.Now)
		if done {
			return nil
		}
		if timer.Stop(); !wake.IsZero() {
			timer.Reset(time.Until(wake))
		}
		select {
		case <-ctx.Done():
			return nil
		case <-a.ready:
		case <-timer.C:
		}
	}
}
