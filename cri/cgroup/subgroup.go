package cgroup

import (
	"context"
	"errors"
	"path"

	"k8s.io/utils/cpuset"

	"github.com/resizelet/resizelet/cri/cgroup/units"
)

// subgroup finds the child named "container" in which crun keeps a container's
// processes. Depending on its version it puts limits on the child, the scope or
// both, and the lower one counts.
func (g Cgroup) subgroup() (Cgroup, bool) {
	sub := Cgroup{tree: g.tree, path: path.Join(g.path, "container"), level: subgroupLevel}
	return sub, g.level == containerLevel && sub.has(sub.limitFile()) && sub.has(sub.pick("cpu.cfs_quota_us", "cpu.max"))
}

// Read returns the values in force for the cgroup's processes, or ErrGone.
func (g Cgroup) Read() (Reading, error) {
	r, err := g.readOwn()
	sub, ok := g.subgroup()
	if err != nil || !ok {
		return r, err
	}
	inner, err := sub.readOwn()
	if errors.Is(err, ErrGone) {
		return r, nil
	} else if err != nil {
		return Reading{}, err
	}
	if below(inner.Memory, r.Memory) {
		r.Memory = inner.Memory
	}
	if inner.bandwidth().below(r.bandwidth()) {
		r.Quota, r.Period = inner.Quota, inner.Period
	}
	return r, nil
}

// CPUs returns those on which the cgroup's processes may run.
func (g Cgroup) CPUs() (cpuset.CPUSet, error) {
	name := g.pick("cpuset.effective_cpus", "cpuset.cpus.effective")
	if sub, ok := g.subgroup(); ok && sub.has(name) {
		g = sub
	}
	return readAs(g, name, cpuset.Parse)
}

// limiting returns the cgroups that hold one of g's limits, outermost first. A
// limit goes only where the runtime keeps it, or the runtime could not raise it.
func (g Cgroup) limiting(limit func(Reading) int64) ([]Cgroup, error) {
	sub, ok := g.subgroup()
	if !ok {
		return []Cgroup{g}, nil
	}
	outer, outerErr := g.readOwn()
	inner, innerErr := sub.readOwn()
	switch err := errors.Join(outerErr, innerErr); {
	case err != nil:
		return nil, err
	case limit(outer) == units.None:
		return []Cgroup{sub}, nil
	case limit(inner) == units.None:
		return []Cgroup{g}, nil
	}
	return []Cgroup{g, sub}, nil
}

// HasSubgroup reports whether the container is crun's, under systemd.
func (g Cgroup) HasSubgroup() bool {
	_, ok := g.subgroup()
	return ok
}

// LiftStrayQuota follows an update that asked for no CPU quota. crun 1.21 passes -1 to
// systemd as an unsigned number, which leaves the scope, and it alone, with the least quota.
func (g Cgroup) LiftStrayQuota(ctx context.Context) error {
	sub, ok := g.subgroup()
	if !ok {
		return nil
	}
	outer, outerErr := g.readBandwidth()
	inner, innerErr := sub.readBandwidth()
	if err := errors.Join(outerErr, innerErr); err != nil || outer.quota == units.None || inner.quota != units.None {
		return err
	}
	return g.change(ctx, func(values *Reading) error {
		values.Quota = units.None
		return g.writeBandwidth(ctx, bandwidthFor(units.None, outer.period))
	})
}
