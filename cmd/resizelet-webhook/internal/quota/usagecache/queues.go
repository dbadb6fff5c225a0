package usagecache

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/quota/charge"
)

// Bound is a kind of ceiling on a queue.
type Bound int

const (
	Limit Bound = iota // on all pods
	Quota              // on non-preemptible pods
)

var Bounds = [...]Bound{Limit, Quota}

func (b Bound) String() string { return [...]string{"limit", "quota"}[b] }

// Unbounded is the value of a bound that is not set.
const Unbounded = -1

// Queue is a node of the tree of queues.
type Queue struct {
	Name, Parent string
	UID          types.UID
	// Bounds are in the units of charge.Amount, or Unbounded.
	Bounds [len(Bounds)][len(charge.Resources)]int64
}

func (c *Cache) SetQueue(queue Queue) {
	old, existed := c.queues[queue.Name]
	c.queues[queue.Name] = queue
	if !existed || old.Parent != queue.Parent {
		c.recount()
	}
}

func (c *Cache) RemoveQueue(queue Queue) {
	delete(c.queues, queue.Name)
	c.recount()
}

func (c *Cache) ReplaceQueues(queues []Queue) {
	clear(c.queues)
	for _, queue := range queues {
		c.queues[queue.Name] = queue
	}
	c.recount()
}

// Account is where a pod is charged.
type Account struct {
	// Queues run from the leaf to the root.
	Queues      []Queue
	Preemptible bool
}

func (a Account) Root() Queue { return a.Queues[len(a.Queues)-1] }

// Bounds are those that the account counts against and is held to.
func (a Account) Bounds() []Bound {
	if a.Preemptible {
		return Bounds[:Quota]
	}
	return Bounds[:]
}

// GapKind is why the way from a group to a root queue is broken.
type GapKind string

const (
	MissingGroup GapKind = "missing_group"
	MissingQueue GapKind = "missing_queue"
	Cycle        GapKind = "cycle"
)

// Gap is where the way from a group to a root queue ends.
type Gap struct {
	Kind GapKind
	// Name is that of the group or queue.
	Name string
}

func (g *Gap) String() string {
	switch g.Kind {
	case MissingGroup:
		return fmt.Sprintf("PodGroup %.253q does not exist", g.Name)
	case MissingQueue:
		return fmt.Sprintf("queue %.253q does not exist", g.Name)
	default:
		return fmt.Sprintf("queue %q is its own ancestor", g.Name)
	}
}

// Account returns where a group's pods are charged. With a gap it has the queues up to there.
func (c *Cache) Account(name types.NamespacedName) (Account, *Gap) {
	group, ok := c.groups[name]
	if !ok {
		return Account{}, &Gap{MissingGroup, name.Name}
	}
	return c.AccountAt(group.Queue, c.preemptible(group))
}

// AccountAt is Account for a known leaf queue.
func (c *Cache) AccountAt(name string, preemptible bool) (Account, *Gap) {
	account := Account{Preemptible: preemptible}
	for {
		queue, ok := c.queues[name]
		if !ok {
			return account, &Gap{MissingQueue, name}
		}
		if slices.ContainsFunc(account.Queues, func(q Queue) bool { return q.Name == name }) {
			return account, &Gap{Cycle, name}
		}
		account.Queues = append(account.Queues, queue)
		if name = queue.Parent; name == "" {
			return account, nil
		}
	}
}
