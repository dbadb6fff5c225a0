// Package router owns the set of pod actors. It starts one for each pod that the
// store, the API, the static files or the runtime knows of, passes each its
// news, and never waits for any.
package router

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/actors/allocator/ledger"
	"github.com/resizelet/resizelet/actors/core/api/report"
	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/actors/mailbox"
	"github.com/resizelet/resizelet/actors/pod"
	"github.com/resizelet/resizelet/actors/pod/plan"
	"github.com/resizelet/resizelet/actors/source/static"
	"github.com/resizelet/resizelet/store/record"
)

// Options are what a Router needs.
type Options struct {
	Pods *pod.Options
	// Records is what the store held at start, and Claims what the ledger made of it.
	Records map[types.UID]record.Pod
	Claims  map[types.UID]ledger.Request
	Node    plan.Node
	// NodeName is the subject of events about the runtime.
	NodeName string

	Runtime Runtime
	// RelistPeriod is how often the runtime is listed in case an event was
	// lost; zero for never.
	RelistPeriod time.Duration
	Status       Status
	Mirrors      Mirrors
	Log          *slog.Logger
}

// Status is the status actor's side for the API's copies of pods.
type Status interface {
	Seen(uid types.UID, pod *v1.Pod)
	Forget(uid types.UID)
}

// Mirrors keeps the mirror pods of static pods.
type Mirrors interface {
	SetStatic(static.Pods)
	Seen(*v1.Pod)
	Gone(types.UID)
}

// Router routes. No method but Run blocks.
type Router struct {
	opts   Options
	inbox  *mailbox.Keyed[subject, func()]
	synced chan struct{}
	pulse  mailbox.Wakeup
	// relistFailure is written by the one list that is running.
	relistFailure atomic.Pointer[report.Health]

	// Only the loop touches the rest.
	life    context.Context // Run's, for the goroutines that the loop starts
	running sync.WaitGroup
	node    plan.Node
	routes  map[types.UID]*route
	api     map[types.UID]*v1.Pod // without the mirror pods
	mirrors map[staticKey]*v1.Pod // by the static pod that each claims to show
	static  map[types.UID]*v1.Pod // nil until the files have been read
	listed  bool                  // the API has given a consistent list
	relist  relist
}

// route is one running actor, and what it was last told.
type route struct {
	actor   *pod.Actor
	desired plan.Desired
}

// subject is what a message is about. A newer message on the same subject
// replaces an unread one.
type subject struct {
	topic topic
	of    string
}

type topic uint8

const (
	podTopic topic = iota
	listedTopic
	staticTopic
	nodeTopic
	evictionTopic
	resyncTopic
	retiredTopic
	eventTopic
	ownerTopic
	relistTopic
	relistedTopic
)

// New returns a Router that has not begun.
func New(opts Options) *Router {
	return &Router{
		opts: opts, inbox: mailbox.NewKeyed[subject, func()](), synced: make(chan struct{}), pulse: make(mailbox.Wakeup), node: opts.Node,
		routes: map[types.UID]*route{}, api: map[types.UID]*v1.Pod{}, mirrors: map[staticKey]*v1.Pod{},
	}
}

// Synced closes once every pod that the node should have is on the roster.
func (r *Router) Synced() <-chan struct{} { return r.synced }

// Ping returns once the loop has come round, and so has started the stored pods.
func (r *Router) Ping(ctx context.Context) error { return r.pulse.Ping(ctx) }

// Run routes until ctx ends, and then waits for the pod actors to stop.
func (r *Router) Run(ctx context.Context) {
	defer r.running.Wait()
	r.life = ctx
	r.restore()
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
		case <-r.pulse:
		case <-period:
			r.beginRelist()
		case <-r.inbox.Ready():
			for _, item := range r.inbox.Take() {
				item.Value()
			}
		}
	}
}

// Evict fails a pod to relieve the node.
func (r *Router) Evict(uid types.UID, message string, grace time.Duration) {
	r.inbox.Put(subject{evictionTopic, string(uid)}, func() {
		if route := r.routes[uid]; route != nil {
			route.actor.Evict(message, grace)
		}
	})
}

// Resync makes a pod's actor read everything again.
func (r *Router) Resync(uid types.UID) {
	r.inbox.Put(subject{resyncTopic, string(uid)}, func() {
		if route := r.routes[uid]; route != nil {
			route.actor.Resync()
		}
	})
}

func (r *Router) start(origin plan.Origin) {
	uid := origin.Pod.UID
	actor := pod.New(r.opts.Pods, r.node, origin)
	r.routes[uid] = &route{actor, origin.Desired}
	if podutil.IsStatic(origin.Pod) {
		r.opts.Status.Seen(uid, r.mirrors[staticKeyOf(origin.Pod)])
	}
	r.running.Go(func() {
		actor.Run(r.life)
		r.inbox.Put(subject{retiredTopic, string(uid)}, func() { r.retire(uid) })
	})
}

func (r *Router) retire(uid types.UID) {
	if r.life.Err() != nil {
		return // it has merely stopped
	}
	if podutil.IsStatic(r.routes[uid].desired.Pod) {
		r.opts.Status.Seen(uid, nil)
		defer r.updateMirrors()
	}
	delete(r.routes, uid)
	r.opts.Pods.PodCache.Remove(uid)
	r.opts.Status.Forget(uid)
	r.route(uid, false)
	r.routeStatic() // one may have waited for this name
}
