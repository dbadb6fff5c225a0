package router

import (
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/actors/allocator/ledger"
	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/actors/pod/admit"
	"github.com/resizelet/resizelet/actors/pod/plan"
	"github.com/resizelet/resizelet/actors/pod/plan/lifecycle"
	"github.com/resizelet/resizelet/actors/pod/volume"
)

// restore starts the actors of the stored pods, which need no apiserver.
func (r *Router) restore() {
	for uid, rec := range r.opts.Records {
		if rec.Spec != nil {
			r.start(plan.Origin{Desired: describe(rec.Spec, plan.Stored, nil, nil), Request: r.opts.Claims[uid], Progress: rec.Progress})
			delete(r.opts.Records, uid)
		}
	}
	r.opts.Claims = nil
}

// describe makes a pod's desired state. What follows from the spec alone is
// taken over from the one before while the generation is the same.
func describe(pod *v1.Pod, source plan.Source, reported *v1.Pod, before *plan.Desired) plan.Desired {
	d := plan.Desired{Pod: pod, Source: source}
	if reported != nil {
		d.Reported = &reported.Status
	}
	if before != nil && before.Pod.Generation == pod.Generation {
		d.Unsupported, d.SizedVolumes = before.Unsupported, before.SizedVolumes
		return d
	}
	lasting := *pod
	lasting.Spec.EphemeralContainers = nil // each of those is judged as it starts
	d.Unsupported, d.SizedVolumes = admit.Unsupported(&lasting), volume.FollowsSize(pod)
	return d
}

// Seen takes a pod that the API has added or changed.
func (r *Router) Seen(pod *v1.Pod) {
	r.inbox.Put(subject{podTopic, string(pod.UID)}, func() {
		if key, mirror := mirrorKeyOf(pod); mirror {
			r.mirrorSeen(key, pod)
			return
		}
		r.api[pod.UID] = pod
		// Go first runs the goroutine that was woken last, and that should be the pod's.
		r.opts.Status.Seen(pod.UID, pod)
		// A pod that turns up after the list has never been on this node.
		r.route(pod.UID, r.listed && len(pod.Status.ContainerStatuses) == 0)
	})
}

// Gone takes the last state of a pod that has left the API.
func (r *Router) Gone(pod *v1.Pod) {
	r.inbox.Put(subject{podTopic, string(pod.UID)}, func() {
		if key, mirror := mirrorKeyOf(pod); mirror {
			r.mirrorGone(key, pod)
			return
		}
		delete(r.api, pod.UID)
		r.opts.Status.Seen(pod.UID, nil)
		if route := r.routes[pod.UID]; route != nil {
			route.want(describe(pod, plan.Removed, pod, &route.desired))
		}
	})
}

// Listed says that every pod of a consistent list has been Seen. Only from then
// on can a pod that the API lacks be stopped.
func (r *Router) Listed() {
	r.inbox.Put(subject{topic: listedTopic}, func() {
		if r.listed {
			return
		}
		r.listed = true
		// Pods that are running take their room first, and new ones in their order.
		pods := slices.SortedFunc(maps.Values(r.api), func(a, b *v1.Pod) int {
			if ran := len(b.Status.ContainerStatuses) - len(a.Status.ContainerStatuses); ran != 0 {
				return ran
			}
			return a.CreationTimestamp.Compare(b.CreationTimestamp.Time)
		})
		for _, pod := range pods {
			r.route(pod.UID, false)
		}
		for uid := range r.routes {
			r.route(uid, false)
		}
		r.checkSynced()
	})
}

// SetStatic takes all the static pods.
func (r *Router) SetStatic(pods []*v1.Pod) {
	r.inbox.Put(subject{topic: staticTopic}, func() {
		first := r.static == nil
		r.static = map[types.UID]*v1.Pod{}
		for _, pod := range pods {
			r.static[pod.UID] = pod
		}
		for uid, route := range r.routes {
			if podutil.IsStatic(route.desired.Pod) {
				r.route(uid, false)
			}
		}
		r.routeStatic()
		r.updateMirrors()
		if first {
			r.checkSynced()
		}
	})
}

func (r *Router) routeStatic() {
	for uid := range r.static {
		if r.routes[uid] == nil {
			r.route(uid, false)
		}
	}
}

func (r *Router) checkSynced() {
	if !r.listed || r.static == nil {
		return
	}
	for uid := range r.opts.Records { // those that had lost their spec
		if r.routes[uid] == nil {
			r.opts.Pods.Allocator.Submit(uid, ledger.Request{Stage: ledger.Gone}, nil)
		}
	}
	r.opts.Records = nil
	close(r.synced)
	r.beginRelist() // for orphans
}

// route brings one pod's actor up to date, and starts it if need be.
func (r *Router) route(uid types.UID, fresh bool) {
	pod, reported := r.api[uid], r.api[uid]
	if file := r.static[uid]; pod == nil && file != nil {
		pod, reported = file, r.mirrors[staticKeyOf(file)]
	}
	route := r.routes[uid]
	switch {
	case route != nil && pod != nil:
		route.want(describe(pod, plan.Live, reported, &route.desired))
	case route != nil:
		if last := route.desired; podutil.IsStatic(last.Pod) && r.static != nil || !podutil.IsStatic(last.Pod) && r.listed {
			last.Source = plan.Removed
			route.want(last)
		}
	case pod == nil, r.api[uid] != nil && !r.listed, r.api[uid] == nil && r.nameTaken(pod):
	default:
		r.start(plan.Origin{Desired: describe(pod, plan.Live, reported, nil), Request: r.recoverClaim(pod), Progress: r.opts.Records[uid].Progress, Fresh: fresh})
	}
}

func (route *route) want(d plan.Desired) {
	if route.desired.Source != plan.Removed {
		route.desired = d
		route.actor.Want(d)
	}
}

// nameTaken reports whether an earlier form of a static pod has yet to stop.
func (r *Router) nameTaken(pod *v1.Pod) bool {
	for _, route := range r.routes {
		if other := route.desired.Pod; other.Name == pod.Name && other.Namespace == pod.Namespace && podutil.IsStatic(other) {
			return true
		}
	}
	return false
}

// recoverClaim adopts a pod that has no stored spec, if there is a sign that some
// agent admitted it. Its room is taken at once, ahead of any new pod's.
func (r *Router) recoverClaim(pod *v1.Pod) ledger.Request {
	allocated, held, ok := r.recoverSizes(pod)
	if !ok || pod.Status.Phase == v1.PodSucceeded || pod.Status.Phase == v1.PodFailed || pod.Status.Reason == lifecycle.ReasonUnsupported {
		return ledger.Request{}
	}
	if name := pod.Namespace + "/" + pod.Name; r.opts.Records[pod.UID].Allocation != nil {
		r.opts.Log.Info("Adopting a pod that was admitted before", "pod", name)
	} else {
		r.opts.Log.Warn("Adopting a pod that has no stored allocation. Its requests come from the API and its limits from the kernel; "+
			"its cost probe, its place among waiting resizes and any restart that was under way are lost", "pod", name)
	}
	claim := ledger.Request{Spec: pod, Grant: &ledger.Grant{Generation: pod.Status.ObservedGeneration, Sizes: allocated}, Actuated: held}
	r.opts.Pods.Allocator.Submit(pod.UID, claim, nil)
	return claim
}
