// Package shutdown stops the node's pods before the machine shuts down. It holds a delay
// lock of systemd-logind, and lets go of it once the pods have stopped, their volumes
// are given up and the API knows.
package shutdown

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	events "k8s.io/client-go/tools/record"

	"github.com/resizelet/resizelet/actors/core/backoff"
	"github.com/resizelet/resizelet/actors/node"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
	"github.com/resizelet/resizelet/actors/podcache"
	"github.com/resizelet/resizelet/store/record"
)

const source node.Source = "shutdown"

var reconnects = backoff.Exponential{First: 250 * time.Millisecond, Max: 30 * time.Second}

type Options struct {
	NodeName string
	// Periods is sorted by priority, and not empty.
	Periods []Period

	PodCache *podcache.Cache
	Router   Router
	Node     Node
	Volumes  Volumes
	// FlushStatus returns once the pods' statuses are written, or cannot be.
	FlushStatus func(context.Context) error
	// IsDriver reports whether other pods' volumes depend on a pod, and AwaitUnstaged returns
	// once the node has given up the volumes that only these pods had.
	IsDriver      func(*v1.Pod) bool
	AwaitUnstaged func(context.Context, []types.UID) error
	Recorder      events.EventRecorder
	Log           *slog.Logger
}

// Router stops pods. None of its methods blocks.
type Router interface {
	Terminate(types.UID, record.Termination, time.Duration)
	Suspend(types.UID, time.Duration)
	Resume(types.UID)
}

// Volumes takes a suspended pod's CSI volumes away, and gives them back. *volume.Manager is one.
type Volumes interface {
	Suspend(types.UID) error
	Resume(types.UID)
}

// Node is the node's actor.
type Node interface {
	Contribute(node.Source, node.Contribution)
	Flush(context.Context) error
}

// Actor follows logind.
type Actor struct {
	opts         Options
	shuttingDown atomic.Bool
	// suspended are the pods whose volumes are, even if they have gone since: a static pod
	// may come back. The goroutine that stops pods owns it until abort has returned.
	suspended []types.UID

	// Only Run touches the rest.
	lock *os.File // nil unless a shutdown would wait
	// abort ends the stopping of pods, and waits for that. It is nil unless a shutdown has begun.
	abort func()
	// warned is the last problem that was logged.
	warned string
}

func New(opts Options) *Actor { return &Actor{opts: opts} }

// Admit is an admit.Check. Its words are the kubelet's.
func (a *Actor) Admit(*v1.Pod, *v1.Node) *op.Rejection {
	if !a.shuttingDown.Load() {
		return nil
	}
	return &op.Rejection{Reason: "NodeShutdown", Message: "Pod was rejected as the node is shutting down."}
}

// Run follows logind until ctx ends. A machine without it runs its pods all the same.
func (a *Actor) Run(ctx context.Context) {
	for failures := 1; ; failures++ {
		began := time.Now()
		if err := a.follow(ctx); ctx.Err() == nil {
			a.warn("Following logind failed, so a shutdown would not stop pods first; retrying", err)
		}
		if time.Since(began) > reconnects.Max {
			failures = 1
		}
		if !backoff.Sleep(ctx, reconnects.Delay(failures)) {
			break
		}
	}
	if a.abort != nil {
		a.abort()
	}
	release(a.lock)
}

func (a *Actor) warn(what string, err error) {
	if err.Error() != a.warned {
		a.warned = err.Error()
		a.opts.Log.Warn(what, "err", err)
	}
}

func release(lock *os.File) {
	if lock != nil {
		_ = lock.Close() // nothing was written to it
	}
}

// follow acts on logind's state, now and after each of its signals, until the connection fails.
func (a *Actor) follow(ctx context.Context) error {
	l, err := connect(ctx)
	if err != nil {
		return err
	}
	defer l.close()
	for {
		switch preparing, err := l.preparing(ctx); {
		case err != nil:
			return err
		case !preparing:
			a.undo()
			if err := a.arm(ctx, l); err != nil {
				return err
			}
		case a.abort == nil:
			delay, err := l.maxDelay(ctx)
			if err != nil {
				return err
			}
			a.begin(ctx, delay)
		}
		if _, open := <-l.changed; !open { // ctx closes the connection too
			return errors.New("the connection to the system bus was lost")
		}
	}
}

// arm takes a new lock before it drops the old, of which a restarted logind may know nothing.
func (a *Actor) arm(ctx context.Context, l *logind) error {
	lock, err := l.inhibit(ctx)
	if err != nil {
		return err
	}
	if release(a.lock); a.lock == nil {
		a.opts.Log.Info("A shutdown will wait for the pods to stop")
	}
	a.lock = lock
	needed := reserved(emptyGroups(a.opts.Periods))
	if err := l.raiseDelay(ctx, needed); err != nil && ctx.Err() == nil {
		a.warn("Raising logind's delay to "+needed.String()+" failed, so pods may get less than their shutdown grace periods", err)
	} else {
		a.warned = ""
	}
	return nil
}

// begin hands the lock to a goroutine that stops the pods.
func (a *Actor) begin(ctx context.Context, delay time.Duration) {
	a.shuttingDown.Store(true)
	a.opts.Node.Contribute(source, node.Contribution{NotReady: "node is shutting down"})
	a.announce("The machine is shutting down, so its pods are being stopped")

	ctx, cancel := context.WithTimeout(ctx, delay)
	lock, done := a.lock, make(chan struct{})
	a.lock, a.abort = nil, func() { cancel(); <-done }
	go func() {
		defer close(done)
		defer release(lock)
		a.stopPods(ctx)
	}()
}

// undo puts the node back in service if a shutdown had begun. Pods that have been
// terminated stay so, for their controllers to replace.
func (a *Actor) undo() {
	if a.abort == nil {
		return
	}
	a.abort()
	a.abort = nil
	a.shuttingDown.Store(false)
	for _, uid := range a.suspended {
		a.opts.Volumes.Resume(uid)
	}
	a.suspended = nil
	for _, p := range a.opts.PodCache.All() {
		a.opts.Router.Resume(p.UID)
	}
	a.opts.Node.Contribute(source, node.Contribution{})
	a.announce("The shutdown was cancelled")
}

func (a *Actor) announce(message string) {
	a.opts.Log.Info(message)
	a.opts.Recorder.Event(node.Reference(a.opts.NodeName), v1.EventTypeNormal, "Shutdown", message)
}
