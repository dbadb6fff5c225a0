package cgroup

import (
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/cri/cgroup/units"
)

func TestQOSCgroupsKeepTheOperatorsLimits(t *testing.T) {
	eachDriver(t, func(f fixture) {
		top, burstable, bestEffort := f.tree.Kubepods(), f.tree.qosCgroup(v1.PodQOSBurstable), f.tree.qosCgroup(v1.PodQOSBestEffort)
		for _, g := range []Cgroup{top, burstable, bestEffort} {
			f.must(g.SetCPU(f.Context(), 1024, 25_000, 50_000))
		}
		f.must(bestEffort.RaiseMemory(f.Context(), 64*mi))

		f.must(f.tree.SetUp(f.Context(), Spec{Limits: units.Limits{Shares: 4096, Memory: 1024 * mi}}))
		f.must(f.tree.SetBurstableShares(f.Context(), 512))
		f.want(top, Reading{f.weight(4096, 157), 25_000, 50_000, 1024 * mi})
		f.want(burstable, Reading{f.weight(512, 20), 25_000, 50_000, units.None})
		f.want(bestEffort, Reading{f.weight(2, 1), 25_000, 50_000, 64 * mi})
	})
}
