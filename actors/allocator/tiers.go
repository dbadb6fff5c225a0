package allocator

import (
	"context"
	"errors"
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
	limits    *mailbox.Latest[cgroup.Spec]
	burstable *mailbox.Latest[int64]

	// Only the loop touches the rest.
	spec       cgroup.Spec
	millicores int64 // negative until known
	behind     bool
}

// NewTiers creates the cgroups, with kubepods at the given limits.
func NewTiers(ctx context.Context, tree *cgroup.Tree, limits cgroup.Spec, log *slog.Logger) (*Tiers, error) {
	t := &Tiers{tree: tree, log: log, limits: mailbox.NewLatest[cgroup.Spec](), burstable: mailbox.NewLatest[int64](), spec: limits, millicores: -1}
	err := tree.SetUp(ctx, limits)
	if _, t.behind = errors.AsType[*cgroup.InUseError](err); t.behind {
		err = nil
	}
	return t, err
}

// SetLimits changes the limits of kubepods.
func (t *Tiers) SetLimits(limits cgroup.Spec) { t.limits.Put(limits) }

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
		case spec := <-t.limits.C():
			if reflect.DeepEqual(spec, t.spec) {
				continue
			}
			t.spec = spec
			err = t.tree.SetUp(ctx, t.spec)
		case <-due.C:
			err = errors.Join(t.tree.SetUp(ctx, t.spec), t.writeShares(ctx))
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

func (t *Tiers) writeShares(ctx context.Context) error {
	if t.millicores < 0 {
		return nil
	}
	return t.tree.SetBurstableShares(ctx, units.Shares(t.millicores))
}
