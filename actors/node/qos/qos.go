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
	"github.com/resizelet/resizelet/cri/podspec"
)

const (
	retryPeriod = 2 * time.Second
	// refreshPeriod is how often the values are written anyway, in case something
	// else has changed them.
	refreshPeriod = 45 * time.Second
)

// Actor follows the node's limits and the allocator's sums. No setter blocks.
type Actor struct {
	tree        *cgroup.Tree
	reservation podspec.Reservation
	log         *slog.Logger
	limits      *mailbox.Latest[limits]
	burstable   *mailbox.Latest[int64]
	requests    *mailbox.Latest[requests]

	// Only the loop touches the rest.
	allowed    limits
	millicores int64    // negative until known
	reserved   requests // likewise
	protected  bool     // the last protect has succeeded
	failing    bool
}

// New creates the cgroups, with kubepods at the node's limits. Its memory
// limit is not lowered before SetReservedMemory has been called.
func New(ctx context.Context, tree *cgroup.Tree, view *node.View, reservation podspec.Reservation, log *slog.Logger) (*Actor, error) {
	a := &Actor{
		tree: tree, reservation: reservation, log: log, allowed: limitsOf(view), millicores: -1, reserved: requests{all: -1},
		limits: mailbox.NewLatest[limits](), burstable: mailbox.NewLatest[int64](), requests: mailbox.NewLatest[requests](),
	}
	return a, a.setUp(ctx)
}

// SetNode changes the limits of kubepods.
func (a *Actor) SetNode(view *node.View) { a.limits.Put(limitsOf(view)) }

// SetReservedMemory gives the sums of the memory requests reserved for all pods, and for the Burstable ones.
func (a *Actor) SetReservedMemory(all, burstable int64) { a.requests.Put(requests{all, burstable}) }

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
			same := a.reserved.all >= 0 && a.allowed.memory(reserved.all) == a.allowed.memory(a.reserved.all)
			a.reserved = reserved
			if err = a.protect(ctx); !same {
				err = errors.Join(err, a.setUp(ctx))
			} else if err == nil {
				continue
			}
		case allowed := <-a.limits.C():
			if reflect.DeepEqual(allowed, a.allowed) {
				continue
			}
			a.allowed = allowed
			err = a.setUp(ctx)
		case <-due.C:
			err = errors.Join(a.setUp(ctx), a.writeShares(ctx), a.protect(ctx))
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
	spec.Memory = a.allowed.memory(a.reserved.all)
	var waiting error
	switch lower := inForce == 0 || inForce > spec.Memory; {
	case lower && a.reserved.all < 0:
		spec.Memory = inForce
	case lower && !a.allowed.canLower(a.reserved.all, int64(now.WorkingSet)):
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
