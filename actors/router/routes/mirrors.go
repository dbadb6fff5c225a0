package routes

import (
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/actors/pod/plan"
	"github.com/resizelet/resizelet/actors/source/static"
)

// staticKey pairs a static pod with its mirror pod. The UID alone would not do:
// anyone who may create a pod can give it a mirror annotation with any UID.
type staticKey struct {
	namespace, name string
	uid             types.UID
}

func staticKeyOf(pod *v1.Pod) staticKey { return staticKey{pod.Namespace, pod.Name, pod.UID} }

// mirrorKeyOf names the static pod that a mirror pod says it shows.
func mirrorKeyOf(pod *v1.Pod) (key staticKey, mirror bool) {
	uid, mirror := podutil.MirrorOf(pod)
	return staticKey{pod.Namespace, pod.Name, uid}, mirror
}

func (t *Table[A]) mirrorSeen(key staticKey, mirror *v1.Pod) {
	t.mirrors[key] = mirror
	t.opts.Mirrors.Seen(mirror)
	if t.hasStaticRoute(key) {
		t.opts.Status.Seen(key.uid, mirror)
		t.route(key.uid, false)
	}
}

func (t *Table[A]) mirrorGone(key staticKey, mirror *v1.Pod) {
	t.opts.Mirrors.Gone(mirror.UID)
	if known := t.mirrors[key]; known == nil || known.UID != mirror.UID {
		return
	}
	delete(t.mirrors, key)
	if t.hasStaticRoute(key) {
		t.opts.Status.Seen(key.uid, nil)
	}
}

func (t *Table[A]) hasStaticRoute(key staticKey) bool {
	route := t.routes[key.uid]
	return route != nil && podutil.IsStatic(route.desired.Pod) && staticKeyOf(route.desired.Pod) == key
}

// updateMirrors has mirror pods follow the actors rather than the files, so that a
// static pod stays in the API until it has stopped.
func (t *Table[A]) updateMirrors() {
	if t.static == nil {
		return
	}
	var pods static.Pods
	for _, uid := range sortedUIDs(t.routes) {
		switch d := t.routes[uid].desired; {
		case !podutil.IsStatic(d.Pod):
		case d.Source != plan.Removed:
			pods.Active = append(pods.Active, d.Pod)
		case t.static[uid] == nil:
			// Not if the same file is back: its new pod would take the old one's status for its own.
			pods.Terminating = append(pods.Terminating, d.Pod)
		}
	}
	t.opts.Mirrors.SetStatic(pods)
}
