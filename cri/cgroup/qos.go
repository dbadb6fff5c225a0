package cgroup

import (
	"context"
	"fmt"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/cri/cgroup/units"
)

// SetUp creates kubepods and its QoS cgroups, or brings them up to date. Their CPU
// quotas, and the QoS cgroups' other limits, are the operator's and stay as they are.
// If pods use more memory than allocatable allows, the rest is done all the same,
// the old limit stays, and the error is an *InUseError: try again later.
func (t *Tree) SetUp(ctx context.Context, allocatable Spec) error {
	top := t.Kubepods()
	for _, g := range []Cgroup{top, t.qosCgroup(v1.PodQOSBurstable), t.qosCgroup(v1.PodQOSBestEffort)} {
		if err := g.createQOSCgroup(ctx); err != nil {
			return fmt.Errorf("create cgroup %s: %w", g.path, err)
		}
	}
	if err := top.setCaps(ctx, allocatable); err != nil {
		return err
	}
	if err := top.setShares(ctx, allocatable.Shares); err != nil {
		return err
	}
	if err := t.qosCgroup(v1.PodQOSBestEffort).setShares(ctx, units.MinShares); err != nil {
		return err
	}
	_, err := top.LowerMemory(ctx, allocatable.Memory)
	return err
}

// SetBurstableShares gives the burstable QoS cgroup its part of the node's CPU.
func (t *Tree) SetBurstableShares(ctx context.Context, shares int64) error {
	return t.qosCgroup(v1.PodQOSBurstable).setShares(ctx, shares)
}

// createQOSCgroup gives a new cgroup the lowest weight, and writes no limit.
func (g Cgroup) createQOSCgroup(ctx context.Context) error {
	isNew := !g.exists()
	if isNew && g.isSlice() {
		if err := g.tree.bus.start(ctx, g, units.Limits{Shares: units.MinShares}); err != nil {
			return err
		}
	}
	if err := g.makeDirs(); err != nil || !isNew {
		return err
	}
	return g.setShares(ctx, units.MinShares)
}

func (g Cgroup) setShares(ctx context.Context, shares int64) error {
	return g.change(ctx, func(values *Reading) error { return g.writeWeight(shares, values) })
}
