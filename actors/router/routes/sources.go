package routes

import (
	"cmp"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/actors/allocator/ledger"
	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/actors/pod/plan"
)

// Seen takes a pod that the API has added or changed.
func (t *Table[A]) Seen(pod *v1.Pod) {
	if key, mirror := mirrorKeyOf(pod); mirror {
		t.mirrorSeen(key, pod)
		return
	}
	t.api[pod.UID] = pod
	t.opts.Status.Seen(pod.UID, pod)
	// A pod that turns up after the list has never been on this node.
	t.route(pod.UID, t.listed && len(pod.Status.ContainerStatuses) == 0)
}

// Gone takes the last state of a pod that has left the API.
func (t *Table[A]) Gone(pod *v1.Pod) {
	if key, mirror := mirrorKeyOf(pod); mirror {
		t.mirrorGone(key, pod)
		return
	}
	delete(t.api, pod.UID)
	t.opts.Status.Seen(pod.UID, nil)
	if route := t.routes[pod.UID]; route != nil {
		route.want(desired(pod, plan.Removed, pod))
	}
}

// Listed says that every pod of a consistent list has been Seen. Only from then
// on can a pod that the API lacks be stopped.
func (t *Table[A]) Listed() {
	if t.listed {
		return
	}
	t.listed = true
	// Pods that have run go first, and new ones in their order.
	pods := slices.SortedFunc(maps.Values(t.api), func(a, b *v1.Pod) int {
		return cmp.Or(
			cmp.Compare(len(b.Status.ContainerStatuses), len(a.Status.ContainerStatuses)),
			a.CreationTimestamp.Compare(b.CreationTimestamp.Time),
			cmp.Compare(a.UID, b.UID),
		)
	})
	// Every pod is adopted before any actor hears of the list. Otherwise one could be
	// granted what a pod further down the list already uses.
	var origins []plan.Origin
	for _, pod := range pods {
		if t.routes[pod.UID] == nil {
			origins = append(origins, t.origin(pod, pod))
		}
	}
	t.opts.Allocator.Adopted()
	for _, uid := range sortedUIDs(t.routes) {
		t.route(uid, false)
	}
	for _, origin := range origins {
		t.start(origin)
	}
	t.finishSync()
}

// SetStatic takes all the static pods.
func (t *Table[A]) SetStatic(pods []*v1.Pod) {
	first := t.static == nil
	t.static = map[types.UID]*v1.Pod{}
	for _, pod := range pods {
		t.static[pod.UID] = pod
	}
	for _, uid := range sortedUIDs(t.routes) {
		if podutil.IsStatic(t.routes[uid].desired.Pod) {
			t.route(uid, false)
		}
	}
	t.startStatic()
	t.updateMirrors()
	if first {
		t.finishSync()
	}
}

func (t *Table[A]) startStatic() {
	for _, uid := range sortedUIDs(t.static) {
		if t.routes[uid] == nil {
			t.route(uid, false)
		}
	}
}

// nameTaken reports whether an earlier form of a static pod has yet to stop.
func (t *Table[A]) nameTaken(pod *v1.Pod) bool {
	for _, route := range t.routes {
		if other := route.desired.Pod; other.Name == pod.Name && other.Namespace == pod.Namespace && podutil.IsStatic(other) {
			return true
		}
	}
	return false
}

// finishSync drops the partial records of pods that no source has.
func (t *Table[A]) finishSync() {
	if !t.Synced() {
		return
	}
	for _, uid := range sortedUIDs(t.partial) {
		if t.routes[uid] == nil {
			t.opts.Allocator.Submit(uid, ledger.Request{Stage: ledger.Gone}, nil)
		}
	}
	t.partial = nil
	t.opts.OnSynced()
}
