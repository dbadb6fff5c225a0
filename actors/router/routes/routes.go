// Package routes decides which pods have an actor, and what each is told. It merges
// the store, the apiserver, the static pods' files and the runtime. It has no goroutine,
// clock or I/O, so the simulator runs it too.
package routes

import (
	"log/slog"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/actors/allocator/ledger"
	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/actors/pod/admit"
	"github.com/resizelet/resizelet/actors/pod/plan"
	"github.com/resizelet/resizelet/actors/pod/volume"
	"github.com/resizelet/resizelet/actors/podcache"
	"github.com/resizelet/resizelet/actors/source/static"
	"github.com/resizelet/resizelet/store/record"
)

// Options are what a Table needs. Nothing in them may block.
type Options[A Actor] struct {
	Node plan.Node
	// Start starts a pod's actor. Call Retired once that has ended.
	Start func(plan.Node, plan.Origin) A
	// OnSynced is called once, when Synced becomes true.
	OnSynced  func()
	Allocator Allocator
	Status    Status
	Mirrors   Mirrors
	PodCache  *podcache.Cache
	Log       *slog.Logger
}

// Actor is the handle of a pod's actor.
type Actor interface {
	Want(plan.Desired)
	SetNode(plan.Node)
	Relisted(running []string)
}

// Allocator takes requests on behalf of pods whose actors have not started.
type Allocator interface {
	Submit(uid types.UID, request ledger.Request, reply func(ledger.Decision))
	// Adopted follows the requests for all the API's pods that had no stored allocation.
	Adopted()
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

// Table is the pods that have an actor. It is not safe for concurrent use. It goes
// through pods in a fixed order, so that a simulation can be replayed.
type Table[A Actor] struct {
	opts    Options[A]
	node    plan.Node
	routes  map[types.UID]*route[A]
	partial map[types.UID]record.Pod // see Restored; nil once synced
	api     map[types.UID]*v1.Pod    // without the mirror pods
	mirrors map[staticKey]*v1.Pod    // by the static pod that each says it shows
	static  map[types.UID]*v1.Pod    // nil until the files have been read
	listed  bool                     // the API has given a consistent list
}

// route is one running actor, and what it was last told.
type route[A Actor] struct {
	actor   A
	desired plan.Desired
}

func New[A Actor](opts Options[A]) *Table[A] {
	return &Table[A]{opts: opts, node: opts.Node, routes: map[types.UID]*route[A]{}, api: map[types.UID]*v1.Pod{}, mirrors: map[staticKey]*v1.Pod{}}
}

// Actor finds a pod's actor.
func (t *Table[A]) Actor(uid types.UID) (actor A, ok bool) {
	if route := t.routes[uid]; route != nil {
		return route.actor, true
	}
	return actor, false
}

// Synced reports whether every pod that the node should have is known.
func (t *Table[A]) Synced() bool { return t.listed && t.static != nil }

// UpdateNode changes the node's state, and passes it on to every pod.
func (t *Table[A]) UpdateNode(change func(*plan.Node)) {
	before := t.node
	if change(&t.node); !before.Equal(t.node) {
		for _, uid := range sortedUIDs(t.routes) {
			t.routes[uid].actor.SetNode(t.node)
		}
	}
}

// Retired drops an actor that has left nothing of its pod.
func (t *Table[A]) Retired(uid types.UID) {
	if podutil.IsStatic(t.routes[uid].desired.Pod) {
		t.opts.Status.Seen(uid, nil)
		defer t.updateMirrors()
	}
	delete(t.routes, uid)
	t.opts.PodCache.Remove(uid)
	t.opts.Status.Forget(uid)
	t.route(uid, false)
	t.startStatic() // one may have waited for this name
}

// route brings one pod's actor up to date, and starts it if need be. Fresh promises
// that the pod has never been on this node.
func (t *Table[A]) route(uid types.UID, fresh bool) {
	pod, reported := t.api[uid], t.api[uid]
	if file := t.static[uid]; pod == nil && file != nil {
		pod, reported = file, t.mirrors[staticKeyOf(file)]
	}
	route := t.routes[uid]
	switch {
	case route != nil && pod != nil:
		route.want(desired(pod, plan.Live, reported))
	case route != nil:
		// A pod is gone only if its own source has been read in full.
		if last := route.desired; podutil.IsStatic(last.Pod) && t.static != nil || !podutil.IsStatic(last.Pod) && t.listed {
			last.Source = plan.Removed
			route.want(last)
		}
	case pod == nil:
	case t.api[uid] != nil && !t.listed: // Listed starts these, in their order
	case t.api[uid] == nil && t.nameTaken(pod):
	default:
		origin := t.origin(pod, reported)
		origin.Fresh = fresh
		t.start(origin)
	}
}

// origin is what the actor of a pod with no stored spec starts from. It adopts the pod.
func (t *Table[A]) origin(pod, reported *v1.Pod) plan.Origin {
	return plan.Origin{Desired: desired(pod, plan.Live, reported), Request: t.adopt(pod), Progress: t.partial[pod.UID].Progress}
}

func (t *Table[A]) start(origin plan.Origin) {
	uid := origin.Pod.UID
	if podutil.IsStatic(origin.Pod) {
		t.opts.Status.Seen(uid, t.mirrors[staticKeyOf(origin.Pod)])
	}
	t.routes[uid] = &route[A]{t.opts.Start(t.node, origin), origin.Desired}
}

func (r *route[A]) want(d plan.Desired) {
	if r.desired.Source != plan.Removed {
		r.desired = d
		r.actor.Want(d)
	}
}

func desired(pod *v1.Pod, source plan.Source, reported *v1.Pod) plan.Desired {
	checked := *pod
	checked.Spec.EphemeralContainers = nil // each of those is checked as it starts
	d := plan.Desired{Pod: pod, Source: source, Unsupported: admit.Unsupported(&checked), SizedVolumes: volume.FollowsSize(pod)}
	d.Undeclared, d.UnsupportedEphemeral = admit.Undeclared(&checked), admit.UnsupportedEphemeral(pod)
	if reported != nil {
		d.Reported = &reported.Status
	}
	return d
}

func sortedUIDs[V any](m map[types.UID]V) []types.UID { return slices.Sorted(maps.Keys(m)) }
