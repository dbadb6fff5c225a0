package router

import (
	"context"
	"errors"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/resizelet/resizelet/actors/core/api/report"
	"github.com/resizelet/resizelet/actors/core/backoff"
	"github.com/resizelet/resizelet/actors/pod"
	"github.com/resizelet/resizelet/actors/router/routes"
	"github.com/resizelet/resizelet/cri"
	"github.com/resizelet/resizelet/cri/podspec"
)

var relistBackoff = backoff.Exponential{First: time.Second, Max: 10 * time.Second}

// A runtime that restarts fails a list or two, which is worth no event.
const firstEventFailure, failuresPerEvent = 3, 30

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
		r.inbox.Put(key{topic: relistTopic}, r.beginRelist)
		return
	}
	r.inbox.Put(key{topic: eventTopic, id: e.ID}, func() {
		if uid, ok := r.opts.Pods.PodCache.Owner(e.ID); !ok {
			r.running.Go(func() { r.findOwner(e.ID) })
		} else if actor, ok := r.table.Actor(uid); ok {
			actor.Hint(e.ID)
		}
	})
}

// findOwner asks the runtime about an ID that is not in the pod cache yet.
func (r *Router) findOwner(id string) {
	container, err := r.opts.Runtime.ContainerStatus(r.ctx, id)
	labels := container.GetLabels()
	if errors.Is(err, cri.ErrNotFound) {
		var sandbox *runtimeapi.PodSandboxStatus
		sandbox, err = r.opts.Runtime.PodSandboxStatus(r.ctx, id)
		labels = sandbox.GetLabels()
	}
	switch {
	case err == nil:
		r.forward(key{ownerTopic, podspec.OwnerOf(labels).UID, id}, func(a *pod.Actor) { a.Hint(id) })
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
	synced := r.table.Synced()
	r.running.Go(func() {
		found := r.list()
		if found == nil {
			return
		}
		r.inbox.Put(key{topic: relistedTopic}, func() {
			r.table.Relisted(found)
			if synced {
				r.table.KillOrphans(found)
			}
			if r.relist.running = false; r.relist.again {
				r.beginRelist()
			}
		})
	})
}

// list tries until it succeeds or, returning nil, until the router stops.
func (r *Router) list() routes.RuntimePods {
	for failures := 0; ; {
		found, err := r.listOnce()
		delay := relistBackoff.First
		switch {
		case err == nil:
			if r.relistFailure.Swap(nil) != nil {
				r.opts.Log.Info("Listing the runtime works again")
			}
			return found
		case r.ctx.Err() != nil:
			return nil
		case errors.Is(err, cri.ErrUnreachable): // the node's own check reports that
		default:
			failures++
			r.listFailed(err, failures)
			delay = relistBackoff.Delay(failures)
		}
		if !backoff.Sleep(r.ctx, delay) {
			return nil
		}
	}
}

func (r *Router) listOnce() (routes.RuntimePods, error) {
	sandboxes, err := r.opts.Runtime.ListPodSandbox(r.ctx, nil)
	if err != nil {
		return nil, err
	}
	running := &runtimeapi.ContainerStateValue{State: runtimeapi.ContainerState_CONTAINER_RUNNING}
	containers, err := r.opts.Runtime.ListContainers(r.ctx, &runtimeapi.ContainerFilter{State: running})
	if err != nil {
		return nil, err
	}
	return routes.ByPod(sandboxes, containers), nil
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
