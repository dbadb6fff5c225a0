// Package podcache is the noticeboard of the node's pods. Each pod actor posts an
// immutable snapshot of its pod, and the parts that only need to look (the
// HTTPS API, statistics, eviction, clean-up) read it without troubling the
// actor, even a stuck one.
package podcache

import (
	"maps"
	"slices"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Pod is a snapshot of one pod. Nothing in it may be changed once posted.
type Pod struct {
	// Pod has the allocated sizes in its spec and the node's own newest status.
	*v1.Pod
	// SandboxID is empty while the pod has no sandbox.
	SandboxID string
	// Containers has the init, regular and ephemeral containers, by name.
	Containers map[string]Container
	// CostProbe is the cost probe that the pod was admitted with, if any.
	CostProbe string
	// Stage says how far the pod is from being gone.
	Stage  Stage
	Sizing Sizing
}

// IsRunning reports whether these are exactly the pod's sandbox and running containers.
func (p *Pod) IsRunning(ids []string) bool {
	believed := 1
	for _, c := range p.Containers {
		if c.Current.Running {
			if believed++; !slices.Contains(ids, c.Current.ID) {
				return false
			}
		}
	}
	return believed == len(ids) && slices.Contains(ids, p.SandboxID)
}

// Stage is a coarse view of a pod's life.
type Stage uint8

// The stages, in the order that a pod passes through them.
const (
	Arriving Stage = iota // not admitted yet
	Active                // admitted, and meant to run
	Stopping              // its containers are being stopped for good
	Finished              // nothing runs, and its volumes and cgroup are released
)

// Container names the runs of a container that the runtime still has.
type Container struct {
	Current  ContainerInstance // the newest run; zero before the first
	Previous ContainerInstance // the one before it, if any
}

// ContainerInstance is one container in the runtime.
type ContainerInstance struct {
	ID      string // without a runtime:// prefix
	LogPath string // absolute
	Running bool
}

// Cache holds the newest snapshot of every pod that has an actor. Its zero
// value is ready to use.
type Cache struct {
	mu      sync.RWMutex
	pods    map[types.UID]*Pod
	readers []chan struct{}
}

// Set replaces the pod's snapshot.
func (r *Cache) Set(p *Pod) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.pods == nil {
		r.pods = map[types.UID]*Pod{}
	}
	r.pods[p.UID] = p
	for _, reader := range r.readers {
		select {
		case reader <- struct{}{}:
		default:
		}
	}
}

// Changes returns a channel that is ready at first, and again after each Post.
func (r *Cache) Changes() <-chan struct{} {
	r.mu.Lock()
	defer r.mu.Unlock()
	reader := make(chan struct{}, 1)
	reader <- struct{}{}
	r.readers = append(r.readers, reader)
	return reader
}

// Remove takes a retired pod off the board.
func (r *Cache) Remove(uid types.UID) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.pods, uid)
}

// All returns every snapshot, in no particular order.
func (r *Cache) All() []*Pod {
	r.mu.RLock()
	defer r.mu.RUnlock()
	return slices.Collect(maps.Values(r.pods))
}

// ByUID finds a pod by its UID.
func (r *Cache) ByUID(uid types.UID) (*Pod, bool) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	p, ok := r.pods[uid]
	return p, ok
}

// Owner finds the pod that has a sandbox or a container with this ID.
func (r *Cache) Owner(id string) (types.UID, bool) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	for uid, p := range r.pods {
		if p.SandboxID == id {
			return uid, true
		}
		for _, c := range p.Containers {
			if c.Current.ID == id || c.Previous.ID == id {
				return uid, true
			}
		}
	}
	return "", false
}

// ByName finds a pod by its name. While a pod that was made again overlaps with
// its namesake, the newer one answers.
func (r *Cache) ByName(namespace, name string) (*Pod, bool) {
	var found *Pod
	for _, p := range r.All() {
		if p.Namespace == namespace && p.Name == name && (found == nil || p.supersedes(found)) {
			found = p
		}
	}
	return found, found != nil
}

// Newest returns the pod that answers to each name, in no particular order.
func (r *Cache) Newest() []*Pod {
	byName := map[types.NamespacedName]*Pod{}
	for _, p := range r.All() {
		name := types.NamespacedName{Namespace: p.Namespace, Name: p.Name}
		if other := byName[name]; other == nil || p.supersedes(other) {
			byName[name] = p
		}
	}
	return slices.Collect(maps.Values(byName))
}

func (p *Pod) supersedes(other *Pod) bool {
	if !p.CreationTimestamp.Equal(&other.CreationTimestamp) {
		return other.CreationTimestamp.Before(&p.CreationTimestamp)
	}
	return p.Stage < other.Stage // creation times have whole seconds only
}
