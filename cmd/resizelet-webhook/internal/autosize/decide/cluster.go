// Package decide is the Autosizer's controller without its clock and its I/O. It is told
// of objects, and says which pod to write next, what a new pod starts with, and what
// each Autosizer's status is.
//
// A node decides what its containers need. Its report is input from outside: it can
// move only the pod that carries it, and only within the bounds of the Autosizer.
package decide

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/autosize/api"
)

// Cluster is all that the controller knows. It is not safe for concurrent use.
type Cluster struct {
	namespaces map[string]*namespace
	queue      queue
	// dirty are the Autosizers whose status may be out of date.
	dirty map[types.NamespacedName]struct{}
}

type namespace struct {
	pods       map[string]*entry
	autosizers map[string]*autosizer
	scalers    map[Ref]Scaler
	owners     map[Ref]Ref // the controller of each workload, or the zero Ref
}

// entry is a pod and what is under way for it.
type entry struct {
	pod *Pod
	selection
	progress
	place
}

func NewCluster(limits Limits) *Cluster {
	return &Cluster{namespaces: map[string]*namespace{}, queue: newQueue(limits), dirty: map[types.NamespacedName]struct{}{}}
}

// in lets change have a namespace, which exists only while it holds something.
func (c *Cluster) in(name string, change func(*namespace)) {
	n := c.namespaces[name]
	if n == nil {
		n = &namespace{pods: map[string]*entry{}, autosizers: map[string]*autosizer{}, scalers: map[Ref]Scaler{}, owners: map[Ref]Ref{}}
		c.namespaces[name] = n
	}
	change(n)
	if len(n.pods)+len(n.autosizers)+len(n.scalers)+len(n.owners) == 0 {
		delete(c.namespaces, name)
	}
}

// SetPod takes a pod's newest version, or nil once it has gone or finished.
func (c *Cluster) SetPod(now time.Time, key types.NamespacedName, pod *Pod) {
	c.in(key.Namespace, func(n *namespace) {
		e := n.pods[key.Name]
		if e != nil && (pod == nil || pod.UID != e.pod.UID) {
			c.assign(e, selection{})
			c.queue.remove(e)
			delete(n.pods, key.Name)
			e = nil
		}
		if pod == nil {
			return
		}
		if e == nil {
			e = &entry{}
			n.pods[key.Name] = e
		}
		e.pod = pod
		c.refresh(now, n, e)
	})
}

// SetAutosizer takes an Autosizer's newest version, or nil.
func (c *Cluster) SetAutosizer(now time.Time, key types.NamespacedName, object *api.Autosizer) {
	c.in(key.Namespace, func(n *namespace) {
		c.dirty[key] = struct{}{}
		old := n.autosizers[key.Name]
		if old != nil && object != nil && old.UID == object.UID && old.Generation == object.Generation {
			old.Autosizer = object
			return
		}
		var a *autosizer
		if delete(n.autosizers, key.Name); object != nil {
			a = newAutosizer(object)
			n.autosizers[key.Name] = a
		} else {
			defer delete(c.dirty, key)
		}
		c.refreshWhere(now, n, func(e *entry) bool { return slices.Contains(e.by, old) || a != nil && a.selects(e.pod, e.owners) })
	})
}

// SetScaler takes the newest version of a VPA or an HPA, or nil.
func (c *Cluster) SetScaler(now time.Time, namespaceName string, name Ref, scaler *Scaler) {
	c.in(namespaceName, func(n *namespace) {
		old, next := n.scalers[name], Scaler{}
		if delete(n.scalers, name); scaler != nil {
			next, n.scalers[name] = *scaler, *scaler
		}
		if old.Target != next.Target || old.Sizes != next.Sizes || !slices.Equal(old.Reads, next.Reads) {
			c.refreshWhere(now, n, func(e *entry) bool {
				return slices.Contains(e.owners, old.Target) || slices.Contains(e.owners, next.Target)
			})
		}
	})
}

// SetOwner takes a workload's controller, or nil once the workload has gone.
func (c *Cluster) SetOwner(now time.Time, namespaceName string, workload Ref, controller *Ref) {
	c.in(namespaceName, func(n *namespace) {
		if controller == nil {
			delete(n.owners, workload) // its pods are about to go, or to lose their reference
			return
		}
		if old, known := n.owners[workload]; !known || old != *controller {
			n.owners[workload] = *controller
			c.refreshWhere(now, n, func(e *entry) bool { return slices.Contains(e.owners, workload) })
		}
	})
}

func (c *Cluster) refreshWhere(now time.Time, n *namespace, concerned func(*entry) bool) {
	for _, e := range n.pods {
		if concerned(e) {
			c.refresh(now, n, e)
		}
	}
}

func (c *Cluster) refresh(now time.Time, n *namespace, e *entry) {
	c.assign(e, n.selectionOf(e.pod))
	c.schedule(now, e)
}

func (c *Cluster) assign(e *entry, s selection) {
	c.touch(e)
	for _, a := range e.by {
		delete(a.pods, e)
	}
	e.selection = s
	for _, a := range e.by {
		a.pods[e] = struct{}{}
	}
	c.touch(e)
}

func (c *Cluster) touch(e *entry) {
	for _, a := range e.by {
		c.dirty[types.NamespacedName{Namespace: a.Namespace, Name: a.Name}] = struct{}{}
	}
}
