package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
)

type watcher[L runtime.Object] interface {
	List(context.Context, metav1.ListOptions) (L, error)
	Watch(context.Context, metav1.ListOptions) (watch.Interface, error)
}

// Follow shows visit the selected objects as they are now, and then every
// change, until it returns true. It outlasts a restart of the apiserver.
//
// It lists first: on an etcd without progress requests, a watch that starts from
// no version fails until some object of its kind has changed.
func Follow[O, L runtime.Object](ctx context.Context, source watcher[L], selector string, visit func(object O, deleted bool) bool) error {
	return poll(ctx, func() error {
		list, err := source.List(ctx, metav1.ListOptions{FieldSelector: selector})
		if err != nil {
			return err
		}
		for _, object := range must(meta.ExtractList(list)) {
			if visit(object.(O), false) {
				return nil
			}
		}
		version := must(meta.ListAccessor(list)).GetResourceVersion()
		stream, err := source.Watch(ctx, metav1.ListOptions{FieldSelector: selector, ResourceVersion: version})
		if err != nil {
			return err
		}
		defer stream.Stop()
		for event := range stream.ResultChan() {
			if object, ok := event.Object.(O); ok && visit(object, event.Type == watch.Deleted) {
				return nil
			}
		}
		return errors.New("the watch has ended")
	})
}

func (e *Env) podsOf(pod *v1.Pod) corev1.PodInterface {
	return e.Admin.CoreV1().Pods(cmp.Or(pod.Namespace, e.Namespace))
}

// Wait returns the first version of the pod, from now on, for which done is
// true. Only the pod's name is needed, and it need not exist yet.
func (e *Env) Wait(pod *v1.Pod, what string, done func(*v1.Pod) bool) (found *v1.Pod) {
	e.t.Helper()
	err := Follow(e.waitContext(), e.podsOf(pod), "metadata.name="+pod.Name, func(version *v1.Pod, _ bool) bool {
		found = version
		return done(version)
	})
	if err != nil {
		e.t.Fatalf("waiting for pod %s: %s: %v", pod.Name, what, err)
	}
	return found
}

func finished(pod *v1.Pod) bool {
	return pod.Status.Phase == v1.PodSucceeded || pod.Status.Phase == v1.PodFailed
}

// waitUnfinished is Wait for what a finished pod can no longer reach.
func (e *Env) waitUnfinished(pod *v1.Pod, what string, done func(*v1.Pod) bool) *v1.Pod {
	e.t.Helper()
	pod = e.Wait(pod, what, func(p *v1.Pod) bool { return done(p) || finished(p) })
	if !done(pod) {
		e.t.Fatalf("waiting for pod %s: %s: it has %s: %s %s", pod.Name, what, pod.Status.Phase, pod.Status.Reason, pod.Status.Message)
	}
	return pod
}

// WaitReady waits until the pod is Ready.
func (e *Env) WaitReady(pod *v1.Pod) *v1.Pod {
	e.t.Helper()
	return e.waitUnfinished(pod, "Ready", func(p *v1.Pod) bool { return Condition(p, v1.PodReady).Status == v1.ConditionTrue })
}

// WaitPhase waits until the pod is in a phase.
func (e *Env) WaitPhase(pod *v1.Pod, phase v1.PodPhase) *v1.Pod {
	e.t.Helper()
	return e.waitUnfinished(pod, string(phase), func(p *v1.Pod) bool { return p.Status.Phase == phase })
}

// WaitGone waits until the API no longer has the pod.
func (e *Env) WaitGone(pod *v1.Pod) {
	e.t.Helper()
	e.Eventually("pod "+pod.Name+" to go", func() error {
		now, err := e.podsOf(pod).Get(e.Ctx, pod.Name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) || err == nil && pod.UID != "" && now.UID != pod.UID {
			return nil
		}
		return cmp.Or(err, errors.New("the pod is still there"))
	})
}

// WaitEvent waits for an event about the pod with the given reason.
func (e *Env) WaitEvent(pod *v1.Pod, reason string) (found *v1.Event) {
	e.t.Helper()
	selector := fmt.Sprintf("involvedObject.uid=%s,reason=%s", pod.UID, reason)
	err := Follow(e.waitContext(), e.Admin.CoreV1().Events(pod.Namespace), selector, func(event *v1.Event, _ bool) bool {
		found = event
		return true
	})
	if err != nil {
		e.t.Fatalf("waiting for pod %s: event %s: %v", pod.Name, reason, err)
	}
	return found
}

// WaitNode returns the first version of the Node, from now on, for which done is true.
func (e *Env) WaitNode(what string, done func(*v1.Node) bool) (found *v1.Node) {
	e.t.Helper()
	err := Follow(e.waitContext(), e.Admin.CoreV1().Nodes(), "metadata.name="+NodeName, func(node *v1.Node, deleted bool) bool {
		found = node
		return !deleted && done(node)
	})
	if err != nil {
		e.t.Fatalf("waiting for the node: %s: %v; its conditions: %+v", what, err, cmp.Or(found, &v1.Node{}).Status.Conditions)
	}
	return found
}

// Version is a pod as a watch showed it.
type Version struct {
	*v1.Pod
	Seen time.Time
}

// History collects every version of one pod.
type History struct {
	env      *Env
	mu       sync.Mutex
	versions []Version
	grown    chan struct{} // closed, and replaced, with each new version
}

// Record starts a History, whose first version is the pod as it is now.
func (e *Env) Record(pod *v1.Pod) *History {
	e.t.Helper()
	h := &History{env: e, grown: make(chan struct{})}
	go func() {
		_ = Follow(e.Ctx, e.podsOf(pod), "metadata.name="+pod.Name, func(version *v1.Pod, deleted bool) bool {
			h.add(Version{Pod: version, Seen: time.Now()})
			return deleted
		})
	}()
	h.Wait("its first version", func(*v1.Pod) bool { return true })
	return h
}

func (h *History) add(version Version) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if n := len(h.versions); n > 0 && h.versions[n-1].ResourceVersion == version.ResourceVersion {
		return // shown again by a new watch
	}
	h.versions = append(h.versions, version)
	close(h.grown)
	h.grown = make(chan struct{})
}

// Versions are those seen so far, oldest first. The History has a watch of its
// own, so call its Wait first to be sure that it has caught up.
func (h *History) Versions() []Version {
	versions, _ := h.snapshot()
	return versions
}

func (h *History) snapshot() ([]Version, <-chan struct{}) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.Clip(h.versions), h.grown
}

// Wait returns the oldest version, past or future, for which done is true.
func (h *History) Wait(what string, done func(*v1.Pod) bool) Version {
	h.env.t.Helper()
	ctx := h.env.waitContext()
	for next := 0; ; {
		versions, grown := h.snapshot()
		for ; next < len(versions); next++ {
			if done(versions[next].Pod) {
				return versions[next]
			}
		}
		select {
		case <-grown:
		case <-ctx.Done():
			h.env.t.Fatalf("waiting for a pod's history: %s: not among %d versions", what, len(versions))
		}
	}
}
