package executor

import (
	"context"
	"errors"

	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
	"github.com/resizelet/resizelet/actors/usage"
	"github.com/resizelet/resizelet/cri/cgroup"
)

// lowerMemory writes a memory limit if it is below the one in the kernel.
func (j *job) lowerMemory(ctx context.Context, id string, g cgroup.Cgroup, limit int64, verified bool) (lowered bool, err error) {
	if err := j.read(id, g); err != nil {
		return false, err
	}
	if !usage.IsShrink(j.outcome.Cgroups[id].Memory, limit, j.Kernel.PageSize) {
		return false, nil
	}
	m, err := g.Memory()
	if err == nil {
		err = usage.CheckShrink(m, limit, verified)
	}
	if err != nil {
		return false, err
	}
	cost, err := g.LowerMemory(ctx, limit)
	if j.Shrunk != nil {
		j.Shrunk(cost)
	}
	if inUse, ok := errors.AsType[*cgroup.InUseError](err); ok {
		j.outcome.Unreclaimed = inUse.Unreclaimed
	}
	return err == nil, err
}

// checkByRuntime guards the memory limit of a container with no cgroup on the host.
func (j *job) checkByRuntime(ctx context.Context, s op.Update) error {
	limit := s.Size[resources.Memory].Bound()
	if limit >= s.Was[resources.Memory].Bound() {
		return nil
	}
	m, err := j.Usage.Runtime(j.Runtime, s.ID).Read(ctx)
	if err != nil {
		return blockIfUnmeasured(err, limit)
	}
	return usage.CheckShrink(m, limit, s.Verified)
}

// blockIfUnmeasured makes usage that is unknown block a shrink, as too much does.
func blockIfUnmeasured(err error, limit int64) error {
	if errors.Is(err, usage.ErrNoStatistics) {
		return &cgroup.InUseError{Limit: limit}
	}
	return err
}

func (j *job) sampleMemory(ctx context.Context, s op.SampleMemory) error {
	w := usage.Request{Limit: s.Limit, Unreclaimed: s.Unreclaimed, For: s.For, TrustPeak: s.TrustPeak}
	for _, probe := range s.Probes {
		w.Probes = append(w.Probes, usage.Probe(probe))
	}
	g, err := j.cgroup(s.ID)
	if errors.Is(err, cgroup.ErrGone) {
		return blockIfUnmeasured(j.Usage.Verify(ctx, j.Usage.Runtime(j.Runtime, s.ID), w), s.Limit)
	} else if err != nil {
		return err
	}
	meter := g.Meter()
	defer meter.Close()
	return j.Usage.Verify(ctx, j.Usage.Cgroup(meter.Read), w)
}
