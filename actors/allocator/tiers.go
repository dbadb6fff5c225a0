package allocator

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"time"

	"github.com/resizelet/resizelet/actors/mailbox"
	"github.com/resizelet/resizelet/cri/cgroup"
	"github.com/resizelet/resizelet/cri/cgroup/units"
)

const (
	tierRetry = 2 * time.Second
	// tierRefresh is how often the values are written anyway, in case something
	// else has changed them.
	tierRefresh = 45 * time.Second
)

// Tiers owns the cgroups above the pods': kubepods and its QoS tiers. It is apart
// from the allocator's loop because a write may have to wait for systemd.
type Tiers struct {
	tree      *cgroup.Tree
	log       *slog.Logger
	limits    *mailbox.Latest[Limits]
	burstable *mailbox.Latest[int64]
	requests  *mailbox.Latest[int64]

	// Only the loop touches the rest.
	allowed          Limits
	millicores, held int64 // negative until known
	behind           bool
}

// NewTiers creates the cgroups, with kubepods at the given limits. Its memory
// limit is not lowered before SetHeldMemory has been called.
func NewTiers(ctx context.Context, tree *cgroup.Tree, limits Limits, log *slog.Logger) (*Tiers, error) {
	t := &Tiers{
		tree: tree, log: log, allowed: limits, millicores: -1, held: -1,
		limits: mailbox.NewLatest[Limits](), burstable: mailbox.NewLatest[int64](), requests: mailbox.NewLatest[int64](),
	}
	return t, t.setUp(ctx)
}

// SetLimits changes the limits of kubepods.
func (t *Tiers) SetLimits(limits Limits) { t.limits.Put(limits) }

// SetReservedMemory gives the sum of the memory requests that pods hold.
func (t *Tiers) SetReservedMemory(bytes int64) { t.requests.Put(bytes) }

// SetBurstable gives the sum of the Burstable pods' CPU requests.
func (t *Tiers) SetBurstable(millicores int64) { t.burstable.Put(millicores) }

// Run keeps the cgroups until ctx ends.
func (t *Tiers) Run(ctx context.Context) {
	due := time.NewTimer(tierRetry)
	defer due.Stop()
	for {
		var err error
		select {
		case <-ctx.Done():
			return
		case t.millicores = <-t.burstable.C():
			if err = t.writeShares(ctx); err == nil {
				continue
			}
		case held := <-t.requests.C():
			same := t.held >= 0 && t.allowed.memory(held) == t.allowed.memory(t.held)
			if t.held = held; same {
				continue
			}
			err = t.setUp(ctx)
		case limits := <-t.limits.C():
			if reflect.DeepEqual(limits, t.allowed) {
				continue
			}
			t.allowed = limits
			err = t.setUp(ctx)
		case <-due.C:
			err = errors.Join(t.setUp(ctx), t.writeShares(ctx))
		}
		if err != nil && !t.behind && ctx.Err() == nil {
			t.log.Warn("Cannot set the cgroups of all pods; trying again until it works", "err", err)
		}
		if t.behind = err != nil; t.behind {
			due.Reset(tierRetry)
		} else {
			due.Reset(tierRefresh)
		}
	}
}

// setUp leaves the memory limit in force while a lower one would evict a pod.
func (t *Tiers) setUp(ctx context.Context) error {
	now, err := t.tree.Kubepods().Stats()
	if err != nil && !errors.Is(err, cgroup.ErrGone) {
		return err
	}
	spec, inForce := t.allowed.Spec, int64(now.MemoryLimit) // 0 for none
	spec.Memory = t.allowed.memory(t.held)
	var waiting error
	switch lower := inForce == 0 || inForce > spec.Memory; {
	case lower && t.held < 0:
		spec.Memory = inForce
	case lower && !t.allowed.canLower(t.held, int64(now.WorkingSet)):
		waiting = fmt.Errorf("pods use %d bytes of memory, and a limit of %d would evict one", now.WorkingSet, spec.Memory)
		spec.Memory = inForce
	}
	return errors.Join(t.tree.SetUp(ctx, spec), waiting)
}

func (t *Tiers) writeShares(ctx context.Context) error {
	if t.millicores < 0 {
		return nil
	}
	return t.tree.SetBurstableShares(ctx, units.Shares(t.millicores))
}
