// Package router owns the set of pod actors. It is a thin loop round package routes:
// it starts the actors, lists the runtime, passes messages on, and waits for no pod.
package router

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/resizelet/resizelet/actors/core/api/report"
	"github.com/resizelet/resizelet/actors/mailbox"
	"github.com/resizelet/resizelet/actors/pod"
	"github.com/resizelet/resizelet/actors/pod/plan"
	"github.com/resizelet/resizelet/actors/router/routes"
)

type Options struct {
	Pods      *pod.Options
	Restored  routes.Restored
	Allocator routes.Allocator
	Node      plan.Node
	// NodeName is the object of events about the runtime.
	NodeName string

	Runtime Runtime
	// RelistPeriod is how often the runtime is listed in case an event was
	// lost; zero for never.
	RelistPeriod time.Duration
	Status       routes.Status
	Mirrors      routes.Mirrors
	Log          *slog.Logger
}

// Router is the actor. No method but Run and Ping blocks.
type Router struct {
	opts   Options
	inbox  *mailbox.Keyed[key, func()]
	synced chan struct{}
	ping   mailbox.Wakeup
	// relistFailure is written by the one list that is running.
	relistFailure atomic.Pointer[report.Health]

	// Only the loop touches the rest.
	ctx     context.Context // Run's, for the goroutines that the loop starts
	running sync.WaitGroup
	table   *routes.Table[*pod.Actor]
	relist  relist
}

// New returns a Router that has not begun.
func New(opts Options) *Router {
	r := &Router{opts: opts, inbox: mailbox.NewKeyed[key, func()](), synced: make(chan struct{}), ping: make(mailbox.Wakeup)}
	r.table = routes.New(routes.Options[*pod.Actor]{
		Node: opts.Node, Start: r.start, Allocator: opts.Allocator, Status: opts.Status, Mirrors: opts.Mirrors, PodCache: opts.Pods.PodCache, Log: opts.Log,
		OnSynced: func() {
			close(r.synced)
			r.beginRelist() // for orphans
		},
	})
	return r
}

// Synced closes once every pod that the node should have is in the pod cache.
func (r *Router) Synced() <-chan struct{} { return r.synced }

// Ping returns once the loop has come round, and so has started the stored pods.
func (r *Router) Ping(ctx context.Context) error { return r.ping.Ping(ctx) }

// Run routes until ctx ends, and then waits for the pod actors to stop.
func (r *Router) Run(ctx context.Context) {
	defer r.running.Wait()
	r.ctx = ctx
	r.table.Resume(r.opts.Restored)
	r.opts.Restored = routes.Restored{} // or the old specs would stay in memory
	var period <-chan time.Time
	if r.opts.RelistPeriod > 0 {
		ticker := time.NewTicker(r.opts.RelistPeriod)
		defer ticker.Stop()
		period = ticker.C
	}
	for {
		select {
		case <-ctx.Done():
			return
		case <-r.ping:
		case <-period:
			r.beginRelist()
		case <-r.inbox.Ready():
			for _, item := range r.inbox.Take() {
				item.Value()
			}
		}
	}
}

func (r *Router) start(node plan.Node, origin plan.Origin) *pod.Actor {
	uid, actor := origin.Pod.UID, pod.New(r.opts.Pods, node, origin)
	r.running.Go(func() {
		actor.Run(r.ctx)
		if r.ctx.Err() == nil { // otherwise the daemon stops, and the pod stays
			r.inbox.Put(key{topic: retiredTopic, uid: uid}, func() { r.table.Retired(uid) })
		}
	})
	return actor
}
