// Package qos owns the cgroups above the pods': kubepods, and those of its QoS
// classes. It has a loop of its own because a write may have to wait for systemd.
package qos

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"time"

	"github.com/resizelet/resizelet/actors/mailbox"
	"github.com/resizelet/resizelet/actors/node"
	"github.com/resizelet/resizelet/cri/cgroup"
	"github.com/resizelet/resizelet/cri/cgroup/units"
)

const (
	retryPeriod = 2 * time.Second
	// refreshPeriod is how often the values are written anyway, in case something
	// else has changed them.
	refreshPeriod = 45 * time.Second
)

// Actor follows the node's limits and the allocator's sums. No setter blocks.
type Actor struct {
	tree      *cgroup.Tree
	log       *slog.Logger
	limits    *mailbox.Latest[limits]
	burstable *mailbox.Latest[int64]
	requests  *mailbox.Latest[int64]

	// Only the loop touches the rest.
	allowed              limits
	millicores, reserved int64 // negative until known
	failing              bool
}

// New creates the cgroups, with kubepods at the node's limits. Its memory
// limit is not lowered before SetReservedMemory has been called.
func New(ctx context.Context, tree *cgroup.Tree, view *node.View, log *slog.Logger) (*Actor, error) {
	a := &Actor{
		tree: tree, log: log, allowed: limitsOf(view), millicores: -1, reserved: -1,
		limits: mailbox.NewLatest[limits](), burstable: mailbox.NewLatest[int64](), requests: mailbox.NewLatest[int64](),
	}
	return a, a.setUp(ctx)
}

// SetNode changes the limits of kubepods.
func (a *Actor) SetNode(view *node.View) { a.limits.Put(limitsOf(view)) }

// SetReservedMemory gives the sum of the memory requests reserved for pods.
func (a *Actor) SetReservedMemory(bytes int64) { a.requests.Put(bytes) }

// SetBurstable gives the sum of the Burstable pods' CPU requests.
func (a *Actor) SetBurstable(millicores int64) { a.burstable.Put(millicores) }

func (a *Actor) Run(ctx context.Context) {
	due := time.NewTimer(retryPeriod)
	defer due.Stop()
	for {
		var err error
		select {
		case <-ctx.Done():
			return
		case a.millicores = <-a.burstable.C():
			if err = a.writeShares(ctx); err == nil {
				continue
			}
		case reserved := <-a.requests.C():
			same := a.reserved >= 0 && a.allowed.memory(reserved) == a.allowed.memory(a.reserved)
			if a.reserved = reserved; same {
				continue
			}
			err = a.setUp(ctx)
		case allowed := <-a.limits.C():
			if reflect.DeepEqual(allowed, a.allowed) {
				continue
			}
			a.allowed = allowed
			err = a.setUp(ctx)
		case <-due.C:
			err = errors.Join(a.setUp(ctx), a.writeShares(ctx))
		}
		if err != nil && !a.failing && ctx.Err() == nil {
			a.log.Warn("Setting the QoS cgroups failed; retrying", "err", err)
		}
		if a.failing = err != nil; a.failing {
			due.Reset(retryPeriod)
		} else {
			due.Reset(refreshPeriod)
		}
	}
}

// setUp leaves the memory limit in force while a lower one would evict a pod.
func (a *Actor) setUp(ctx context.Context) error {
	now, err := a.tree.Kubepods().Stats()
	if err != nil && !errors.Is(err, cgroup.ErrGone) {
		return err
	}
	spec, inForce := a.allowed.Spec, int64(now.MemoryLimit) // 0 for none
	spec.Memory = a.allowed.memory(a.reserved)
	var waiting error
	switch lower := inForce == 0 || inForce > spec.Memory; {
	case lower && a.reserved < 0:
		spec.Memory = inForce
	case lower && !a.allowed.canLower(a.reserved, int64(now.WorkingSet)):
		waiting = fmt.Errorf("pods use %d bytes of memory, and a limit of %d would evict one", now.WorkingSet, spec.Memory)
		spec.Memory = inForce
	}
	return errors.Join(a.tree.SetUp(ctx, spec), waiting)
}

func (a *Actor) writeShares(ctx context.Context) error {
	if a.millicores < 0 {
		return nil
	}
	return a.tree.SetBurstableShares(ctx, units.Shares(a.millicores))
}
