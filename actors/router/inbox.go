package router

import (
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/actors/pod"
	"github.com/resizelet/resizelet/actors/pod/plan"
	"github.com/resizelet/resizelet/store/record"
)

// key says what a message is about. A newer message with the same key replaces an
// unread one.
type key struct {
	topic topic
	uid   types.UID
	id    string // a container's or a sandbox's, a reason, or a part of the node's state
}

type topic uint8

const (
	podTopic topic = iota
	listedTopic
	staticTopic
	nodeTopic
	terminateTopic
	suspendTopic
	deadContainersTopic
	resyncTopic
	retiredTopic
	eventTopic
	ownerTopic
	relistTopic
	relistedTopic
)

// Seen takes a pod that the API has added or changed.
func (r *Router) Seen(pod *v1.Pod) {
	r.inbox.Put(key{topic: podTopic, uid: pod.UID}, func() { r.table.Seen(pod) })
}

// Gone takes the last state of a pod that has left the API.
func (r *Router) Gone(pod *v1.Pod) {
	r.inbox.Put(key{topic: podTopic, uid: pod.UID}, func() { r.table.Gone(pod) })
}

// Listed says that every pod of a consistent list has been Seen.
func (r *Router) Listed() { r.inbox.Put(key{topic: listedTopic}, r.table.Listed) }

// SetStatic takes all the static pods.
func (r *Router) SetStatic(pods []*v1.Pod) {
	r.inbox.Put(key{topic: staticTopic}, func() { r.table.SetStatic(pods) })
}

// Terminate stops a pod for good, and fails it with t's reason and message. It is
// how any part of the node ends a pod. A later call can only shorten the grace period.
func (r *Router) Terminate(uid types.UID, t record.Termination, grace time.Duration) {
	r.forward(key{terminateTopic, uid, t.Reason}, func(a *pod.Actor) { a.Terminate(t, grace) })
}

// Suspend stops a pod without ending it, until Resume or the daemon's next start.
func (r *Router) Suspend(uid types.UID, grace time.Duration) {
	r.forward(key{topic: suspendTopic, uid: uid}, func(a *pod.Actor) { a.Suspend(grace) })
}

// Resume undoes Suspend.
func (r *Router) Resume(uid types.UID) {
	r.forward(key{topic: suspendTopic, uid: uid}, (*pod.Actor).Resume)
}

// RemoveDeadContainers frees the disk space of the containers that a pod can do without.
func (r *Router) RemoveDeadContainers(uid types.UID) {
	r.forward(key{topic: deadContainersTopic, uid: uid}, (*pod.Actor).RemoveDeadContainers)
}

// Resync makes a pod's actor read everything again.
func (r *Router) Resync(uid types.UID) {
	r.forward(key{topic: resyncTopic, uid: uid}, (*pod.Actor).Resync)
}

// forward passes a message on to the actor of the key's pod, if it has one.
func (r *Router) forward(k key, send func(*pod.Actor)) {
	r.inbox.Put(k, func() {
		if actor, ok := r.table.Actor(k.uid); ok {
			send(actor)
		}
	})
}

// SetNode passes the node's state on to every pod. The pause and the settings for
// shrinks are the operator's, and stay as they are.
func (r *Router) SetNode(node plan.Node) {
	r.updateNode("state", func(n *plan.Node) {
		node.Paused, node.ShrinkWatch, node.ShrinkPatience = n.Paused, n.ShrinkWatch, n.ShrinkPatience
		node.DeviceHealth = n.DeviceHealth
		*n = node
	})
}

// SetPaused keeps every running container at the size that it has, or ends that.
func (r *Router) SetPaused(paused bool) {
	r.updateNode("pause", func(n *plan.Node) { n.Paused = paused })
}

// SetDeviceHealth changes what pods' status says of their devices.
func (r *Router) SetDeviceHealth(health plan.DeviceHealth) {
	r.updateNode("devices", func(n *plan.Node) { n.DeviceHealth = health })
}

// SetShrinkWatch changes how long usage is watched before a memory limit is lowered.
func (r *Router) SetShrinkWatch(watch time.Duration) {
	r.updateNode("watch", func(n *plan.Node) { n.ShrinkWatch = watch })
}

// SetShrinkPatience changes how long a shrink that is blocked out of caution shows no Error.
func (r *Router) SetShrinkPatience(patience time.Duration) {
	r.updateNode("patience", func(n *plan.Node) { n.ShrinkPatience = patience })
}

func (r *Router) updateNode(part string, change func(*plan.Node)) {
	r.inbox.Put(key{topic: nodeTopic, id: part}, func() { r.table.UpdateNode(change) })
}
