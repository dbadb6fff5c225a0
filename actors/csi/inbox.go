package csi

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/actors/csi/plan"
	"github.com/resizelet/resizelet/actors/node"
)

// releaseTimeout is how long Release waits before it says what for.
const releaseTimeout = 10 * time.Second

// message is one input. The loop applies it.
type message func(now time.Time)

// messageKey says what a message is about. A newer one with the same key replaces an
// unread one.
type messageKey struct {
	topic  topic
	key    Key
	volume plan.VolumeID
	waiter *waiter
	query  *query
}

type topic uint8

const (
	wantTopic topic = iota
	releaseTopic
	suspendTopic
	outcomeTopic
	nodeTopic
	pluginTopic
	csiNodeTopic
	driversTopic
	expandTopic
	waiterTopic
	queryTopic
)

// Want asks for a volume in a pod, until Release. It never blocks, and may be repeated
// with a newer pod.
func (a *Actor) Want(spec Spec) {
	key := spec.Key()
	a.inbox.Put(messageKey{topic: wantTopic, key: key}, func(now time.Time) {
		if !a.state.Want(spec.request(), now) {
			return
		}
		a.watchDrivers()
		p := a.publications[key]
		if p == nil {
			a.publications[key] = &publication{spec: spec}
			return
		}
		// With the kubelet too, a change to a pod is how its volumes are refreshed at once.
		if was, is := p.spec.Pod, spec.Pod; !maps.Equal(was.Annotations, is.Annotations) || !maps.Equal(was.Labels, is.Labels) {
			a.state.Republish(key, now)
			if c := a.claims[spec.volumeID()]; c != nil {
				c.hints.Put(struct{}{})
			}
		}
		p.spec = spec
	})
}

// Release unpublishes the volumes of a pod in which nothing runs. If that takes long,
// its error says why, and the work goes on.
func (a *Actor) Release(ctx context.Context, pod types.UID) error {
	a.inbox.Put(messageKey{topic: releaseTopic, key: Key{Pod: pod}}, func(now time.Time) { a.state.Release(pod, now) })
	ctx, cancel := context.WithTimeout(ctx, releaseTimeout)
	defer cancel()
	err := a.await(ctx, func() bool { return !a.state.Holds(pod) })
	if waits := a.Waits(pod); err != nil && waits != nil {
		return fmt.Errorf("volume %q: %w", waits[0].Name, waits[0])
	}
	return err
}

// Suspend unpublishes the volumes of a pod in which nothing runs, and refuses its Wants
// until Resume. Neither blocks.
func (a *Actor) Suspend(pod types.UID) {
	a.inbox.Put(messageKey{topic: suspendTopic, key: Key{Pod: pod}}, func(now time.Time) { a.state.Suspend(pod, now) })
}

// Resume has a suspended pod ask for its volumes again.
func (a *Actor) Resume(pod types.UID) {
	a.inbox.Put(messageKey{topic: suspendTopic, key: Key{Pod: pod}}, func(time.Time) {
		if a.state.Resume(pod) {
			a.opts.Changed(pod)
		}
	})
}

// AwaitUnstaged returns once these pods have no volume published, and every volume
// that no pod has is unstaged and out of the Node's volumesInUse.
func (a *Actor) AwaitUnstaged(ctx context.Context, pods []types.UID) error {
	return a.await(ctx, func() bool { return a.state.Drained(pods) })
}

// waiter is a caller that waits for a condition, which the loop checks after each pass.
type waiter struct {
	ctx   context.Context
	holds func() bool
	done  chan struct{}
}

func (a *Actor) await(ctx context.Context, holds func() bool) error {
	w := &waiter{ctx, holds, make(chan struct{})}
	a.inbox.Put(messageKey{topic: waiterTopic, waiter: w}, func(time.Time) { a.waiters = append(a.waiters, w) })
	select {
	case <-w.done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// answer ends the waits that are over, and forgets the publications that are.
func (a *Actor) answer(statuses map[Key]plan.Status) {
	a.waiters = slices.DeleteFunc(a.waiters, func(w *waiter) bool {
		if w.holds() {
			close(w.done)
			return true
		}
		return w.ctx.Err() != nil
	})
	for key, p := range a.publications {
		status, exists := statuses[key]
		p.queries = slices.DeleteFunc(p.queries, func(q *query) bool { return q.refuse(status, a.serving[status.Volume.Driver]) })
		if !exists {
			delete(a.publications, key)
		}
	}
}

// SetNode takes the node's newest View. It never blocks.
func (a *Actor) SetNode(view *node.View) {
	if view.VolumesInUse == nil {
		return
	}
	a.inbox.Put(messageKey{topic: nodeTopic}, func(time.Time) {
		n := plan.Node{InUse: *view.VolumesInUse}
		for _, attached := range view.Node.Status.VolumesAttached {
			n.Attached = append(n.Attached, attached.Name)
		}
		a.state.SetNode(n)
		if uid := view.Node.UID; uid != a.nodeUID { // a CSINode is deleted with the Node that owns it
			a.nodeUID = uid
			a.spawn(func(ctx context.Context) { a.csiNode.restore(ctx, uid, a.plugins.names()) })
		}
	})
}

func (a *Actor) done(j *job, o plan.Outcome) {
	a.inbox.Put(messageKey{topic: outcomeTopic, volume: o.Volume}, func(now time.Time) {
		if o.Kind == plan.Publish && o.Result == plan.Succeeded {
			a.publications[o.Key].needsGroup = j.needsGroup()
		}
		a.state.Done(o, now)
	})
}
