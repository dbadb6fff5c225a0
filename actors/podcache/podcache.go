// Package podcache holds an immutable snapshot of each pod, which the pod's actor sets.
// The parts that only read pods (the HTTPS API, statistics, eviction, garbage
// collection) get them here, and so answer while an actor is stuck.
package podcache

import (
	"maps"
	"slices"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/actors/pod/plan/lifecycle"
	"github.com/resizelet/resizelet/store/record"
)

// Pod is a snapshot of one pod. Nothing in it may be changed once it is in the cache.
type Pod struct {
	// Pod has the allocated sizes in its spec and the node's own newest status.
	*v1.Pod
	// SandboxID is empty while the pod has no sandbox.
	SandboxID string
	// Containers has the init, regular and ephemeral containers, by name.
	Containers map[string]Container
	// CostProbe is the cost probe that the pod was admitted with, if any.
	CostProbe string
	Phase     lifecycle.Phase
	Sizing    Sizing
	// VolumeFailure is why the last set-up or refresh of its volumes failed, if it did.
	VolumeFailure string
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

// AnyRunning reports whether any of the pod's containers runs.
func (p *Pod) AnyRunning() bool {
	for _, c := range p.Containers {
		if c.Current.Running {
			return true
		}
	}
	return false
}

// Container names the instances of a container that the runtime still has.
type Container struct {
	Current  ContainerInstance // the newest instance; zero before the first
	Previous ContainerInstance // the one before it, if any
	// OOMKills covers all its instances, and their child processes.
	OOMKills record.OOMKills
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

func (c *Cache) Set(p *Pod) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.pods == nil {
		c.pods = map[types.UID]*Pod{}
	}
	c.pods[p.UID] = p
	for _, reader := range c.readers {
		select {
		case reader <- struct{}{}:
		default:
		}
	}
}

// Changes returns a channel that is ready at first, and again after each Set.
func (c *Cache) Changes() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	reader := make(chan struct{}, 1)
	reader <- struct{}{}
	c.readers = append(c.readers, reader)
	return reader
}

func (c *Cache) Remove(uid types.UID) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.pods, uid)
}

// All returns every snapshot, in no particular order.
func (c *Cache) All() []*Pod {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.Collect(maps.Values(c.pods))
}

func (c *Cache) ByUID(uid types.UID) (*Pod, bool) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	p, ok := c.pods[uid]
	return p, ok
}

// Owner finds the pod that has a sandbox or a container with this ID.
func (c *Cache) Owner(id string) (types.UID, bool) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for uid, p := range c.pods {
		if p.SandboxID == id {
			return uid, true
		}
		for _, container := range p.Containers {
			if container.Current.ID == id || container.Previous.ID == id {
				return uid, true
			}
		}
	}
	return "", false
}

// ByName finds a pod by its name. While a pod that was made again overlaps with
// its namesake, the newer one answers.
func (c *Cache) ByName(namespace, name string) (*Pod, bool) {
	var found *Pod
	for _, p := range c.All() {
		if p.Namespace == namespace && p.Name == name && (found == nil || p.supersedes(found)) {
			found = p
		}
	}
	return found, found != nil
}

// Newest returns the pod that answers to each name, in no particular order.
func (c *Cache) Newest() []*Pod {
	byName := map[types.NamespacedName]*Pod{}
	for _, p := range c.All() {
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
	return p.Phase < other.Phase // creation times have whole seconds only
}
