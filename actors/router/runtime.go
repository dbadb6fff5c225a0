package router

import (
	"context"
	"errors"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/resizelet/resizelet/actors/core/api/report"
	"github.com/resizelet/resizelet/actors/core/backoff"
	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/actors/pod/plan"
	"github.com/resizelet/resizelet/cri"
	"github.com/resizelet/resizelet/cri/podspec"
)

const (
	relistRetry, lastRelistRetry = time.Second, 10 * time.Second
	// A runtime that restarts fails a list or two, which is worth no event.
	firstEventFailure, failuresPerEvent = 3, 30
)

// Runtime is the part of the runtime's client that finds out what is whose.
type Runtime interface {
	ListPodSandbox(context.Context, *runtimeapi.PodSandboxFilter) ([]*runtimeapi.PodSandbox, error)
	ListContainers(context.Context, *runtimeapi.ContainerFilter) ([]*runtimeapi.Container, error)
	PodSandboxStatus(context.Context, string) (*runtimeapi.PodSandboxStatus, error)
	ContainerStatus(context.Context, string) (*runtimeapi.ContainerStatus, error)
}

// relist keeps lists of the runtime to one at a time.
type relist struct{ running, again bool }

// Event takes an event of the runtime.
func (r *Router) Event(e cri.Event) {
	if e.Kind == cri.Resync {
		r.inbox.Put(subject{topic: relistTopic}, r.beginRelist)
		return
	}
	r.inbox.Put(subject{eventTopic, e.ID}, func() {
		if uid, ok := r.opts.Pods.PodCache.Owner(e.ID); ok {
			r.hint(uid, e.ID)
		} else {
			r.running.Go(func() { r.findOwner(e.ID) })
		}
	})
}

func (r *Router) hint(uid types.UID, id string) {
	if route := r.routes[uid]; route != nil {
		route.actor.Hint(id)
	}
}

// findOwner asks the runtime about an ID that no pod has posted yet.
func (r *Router) findOwner(id string) {
	container, err := r.opts.Runtime.ContainerStatus(r.life, id)
	labels := container.GetLabels()
	if errors.Is(err, cri.ErrNotFound) {
		var sandbox *runtimeapi.PodSandboxStatus
		sandbox, err = r.opts.Runtime.PodSandboxStatus(r.life, id)
		labels = sandbox.GetLabels()
	}
	switch {
	case err == nil:
		r.inbox.Put(subject{ownerTopic, id}, func() { r.hint(podspec.OwnerOf(labels).UID, id) })
	case !errors.Is(err, cri.ErrNotFound):
		r.Event(cri.Event{Kind: cri.Resync})
	}
}

func (r *Router) beginRelist() {
	if r.relist.running {
		r.relist.again = true
		return
	}
	r.relist = relist{running: true}
	// Only what was unwanted before the list began can be an orphan.
	condemn := r.listed && r.static != nil
	r.running.Go(func() {
		found := r.list()
		r.inbox.Put(subject{topic: relistedTopic}, func() {
			r.relisted(found, condemn)
			if r.relist.running = false; r.relist.again {
				r.beginRelist()
			}
		})
	})
}

// presence is what the runtime has of one pod.
type presence struct {
	owner      podspec.Owner
	alive      []string
	containers []*runtimeapi.Container
}

// list tries until it succeeds or the router stops.
func (r *Router) list() map[types.UID]*presence {
	for failures := 0; ; {
		found, err := r.listOnce()
		pause := relistRetry
		switch {
		case err == nil:
			if r.relistFailure.Swap(nil) != nil {
				r.opts.Log.Info("Listing the runtime works again")
			}
			return found
		case r.life.Err() != nil:
			return nil
		case errors.Is(err, cri.ErrUnreachable): // the node's own check reports that
		default:
			failures++
			r.listFailed(err, failures)
			pause = min(time.Duration(failures)*relistRetry, lastRelistRetry)
		}
		if !backoff.Sleep(r.life, pause) {
			return nil
		}
	}
}

func (r *Router) listOnce() (map[types.UID]*presence, error) {
	sandboxes, err := r.opts.Runtime.ListPodSandbox(r.life, nil)
	if err != nil {
		return nil, err
	}
	running := &runtimeapi.ContainerStateValue{State: runtimeapi.ContainerState_CONTAINER_RUNNING}
	containers, err := r.opts.Runtime.ListContainers(r.life, &runtimeapi.ContainerFilter{State: running})
	if err != nil {
		return nil, err
	}
	return byPod(sandboxes, containers), nil
}

// listFailed does not turn the node NotReady, which would have its pods evicted:
// their own calls may all be working.
func (r *Router) listFailed(err error, failures int) {
	failure := report.Health{Since: time.Now(), Error: "listing its pods fails: " + err.Error()}
	if before := r.relistFailure.Load(); before != nil {
		failure.Since = before.Since
	} else {
		r.opts.Log.Error("Listing the runtime failed; retrying. Until it works, lost exits and orphaned pods go unnoticed", "err", err)
	}
	r.relistFailure.Store(&failure)
	if failures%failuresPerEvent == firstEventFailure {
		node := &v1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: r.opts.NodeName, UID: types.UID(r.opts.NodeName)}
		r.opts.Pods.Recorder.Eventf(node, v1.EventTypeWarning, "RelistFailed", "Cannot list the container runtime's pods: %v", err)
	}
}

// RelistFailure says why and since when the runtime cannot be listed; nil if it can.
func (r *Router) RelistFailure() *report.Health { return r.relistFailure.Load() }

func byPod(sandboxes []*runtimeapi.PodSandbox, running []*runtimeapi.Container) map[types.UID]*presence {
	found := map[types.UID]*presence{}
	of := func(labels map[string]string) *presence {
		owner := podspec.OwnerOf(labels)
		if found[owner.UID] == nil {
			found[owner.UID] = &presence{owner: owner}
		}
		return found[owner.UID]
	}
	for _, s := range sandboxes {
		if p := of(s.GetLabels()); s.GetState() == runtimeapi.PodSandboxState_SANDBOX_READY {
			p.alive = append(p.alive, s.GetId())
		}
	}
	for _, c := range running {
		p := of(c.GetLabels())
		p.alive, p.containers = append(p.alive, c.GetId()), append(p.containers, c)
	}
	delete(found, "") // what no node agent made is not this one's to touch
	return found
}

func (r *Router) relisted(found map[types.UID]*presence, condemn bool) {
	if found == nil {
		return
	}
	for uid, route := range r.routes {
		var alive []string
		if p := found[uid]; p != nil {
			alive = p.alive
		}
		if posted, ok := r.opts.Pods.PodCache.ByUID(uid); !ok || !posted.IsRunning(alive) { // an idle node wakes no pod
			route.actor.Relisted(alive)
		}
	}
	for uid, p := range found {
		if condemn && r.routes[uid] == nil && r.api[uid] == nil && r.static[uid] == nil {
			r.opts.Log.Info("Removing a pod that is in the runtime but not in the API", "pod", p.owner.Namespace+"/"+p.owner.Name, "uid", uid)
			r.start(plan.Origin{Desired: plan.Desired{Pod: p.orphan(), Source: plan.Removed}})
		}
	}
}

// orphan makes up as much of a spec as it takes to stop a pod properly, from the
// notes on its containers.
func (p *presence) orphan() *v1.Pod {
	pod := &v1.Pod{ObjectMeta: metav1.ObjectMeta{UID: p.owner.UID, Namespace: p.owner.Namespace, Name: p.owner.Name}}
	for _, c := range p.containers {
		notes := podspec.Notes(c.GetAnnotations())
		if podutil.FindContainer(pod, c.GetMetadata().GetName()) != nil {
			continue
		}
		pod.Spec.Containers = append(pod.Spec.Containers, v1.Container{
			Name: c.GetMetadata().GetName(), Ports: notes.Ports(), Lifecycle: &v1.Lifecycle{PreStop: notes.PreStop()},
		})
		if grace, ok := notes.Grace(); ok {
			pod.Spec.TerminationGracePeriodSeconds = new(int64(grace / time.Second))
		}
	}
	return pod
}
