// Package usagecache keeps what the watches have shown: pods, groups, queues and
// priority classes, with each queue's usage as a running total, so that no
// question costs more in a larger cluster. It does no I/O and has no lock.
package usagecache

import (
	"iter"
	"maps"

	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/quota/charge"
)

// Cache is one replica's view of the cluster.
type Cache struct {
	pods    map[types.UID]*Pod
	version Version
	groups  map[types.NamespacedName]Group
	// charged is by the group that pods name, whether or not that exists.
	charged map[types.NamespacedName]charge.Sum
	queues  map[string]Queue
	classes map[string]Class
	// defaultPriority is that of a group without a class.
	defaultPriority int32
	usage           QueueUsage
}

func New() *Cache {
	return &Cache{
		pods: map[types.UID]*Pod{}, groups: map[types.NamespacedName]Group{}, charged: map[types.NamespacedName]charge.Sum{},
		queues: map[string]Queue{}, classes: map[string]Class{}, defaultPriority: fallbackPriority, usage: QueueUsage{},
	}
}

// Usage is what the pods of a queue and of those beneath it are charged, by the bound that it counts against.
type Usage [len(Bounds)]charge.Sum

// QueueUsage is the usage of each queue.
type QueueUsage map[string]Usage

// Add charges an account: its leaf queue and every ancestor.
func (t QueueUsage) Add(a Account, sum charge.Sum) {
	for _, q := range a.Queues {
		usage := t[q.Name]
		for _, bound := range a.Bounds() {
			usage[bound] = usage[bound].Plus(sum)
		}
		t[q.Name] = usage
	}
}

// Usage is what is stored for a queue, without reservations.
func (c *Cache) Usage(queue string) Usage { return c.usage[queue] }

func (c *Cache) Queues() iter.Seq[Queue] { return maps.Values(c.queues) }

// addUsage adds to the usage of the queues that a group belongs to, as far as they exist.
func (c *Cache) addUsage(group types.NamespacedName, sum charge.Sum) {
	account, _ := c.Account(group)
	c.usage.Add(account, sum)
}

// recount is for the rare changes that move many groups at once.
func (c *Cache) recount() {
	clear(c.usage)
	for group, sum := range c.charged {
		c.addUsage(group, sum)
	}
}
