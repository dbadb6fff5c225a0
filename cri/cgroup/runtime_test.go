package cgroup

import (
	"errors"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/resizelet/resizelet/cri/cgroup/units"
	"github.com/resizelet/resizelet/test/cluster/isolate"
)

// underCrun moves a container's workload to a subgroup, and limits that as crun does.
func (f fixture) underCrun(g Cgroup, w *workload, quota, limit int64) Cgroup {
	f.Helper()
	sub := Cgroup{tree: f.tree, path: path.Join(g.path, "container"), level: subgroupLevel}
	if f.tree.unified { // controllers pass only through a cgroup that has no process
		f.must(os.Mkdir(sub.dir(memory), 0o755))
	} else {
		f.must(sub.makeDirs())
	}
	for _, dir := range sub.dirs() {
		f.must(writeFile(filepath.Join(dir, "cgroup.procs"), strconv.Itoa(w.pid)))
	}
	if f.tree.unified {
		f.must(g.write("cgroup.subtree_control", "+cpu +memory"))
	}
	f.must(sub.writeBandwidth(f.Context(), bandwidthFor(quota, 0)))
	f.must(sub.writeNumber(sub.limitFile(), limit))
	return sub
}

func TestTheLimitsOfCrunsSubgroupCount(t *testing.T) {
	eachDriver(t, func(f fixture) {
		for _, scope := range []units.Limits{{Quota: 20_000, Memory: 64 * mi}, {Quota: units.None, Memory: units.None}} {
			g, w := f.container(f.pod(units.Limits{Shares: 512}), scope.Memory)
			f.must(g.SetCPU(f.Context(), 512, scope.Quota, 0))
			sub := f.underCrun(g, w, 20_000, 64*mi)
			want := func(quota, limit int64) {
				f.Helper()
				for _, g := range []Cgroup{g, sub} {
					if r := f.read(g); r.Quota != quota || r.Memory != limit {
						f.Errorf("%s has %+v, want a quota of %d and a limit of %d", g.path, r, quota, limit)
					}
				}
			}
			want(20_000, 64*mi)
			for _, to := range []units.Limits{{Quota: 50_000, Memory: 256 * mi}, {Quota: 30_000, Memory: 32 * mi}} {
				f.must(g.SetCPU(f.Context(), 512, to.Quota, 0))
				f.must(g.RaiseMemory(f.Context(), to.Memory))
				want(to.Quota, to.Memory)
			}
			if own, err := g.readOwn(); err != nil || (own.Memory == units.None) != (scope.Memory == units.None) {
				f.Errorf("a scope that began with a limit of %d has %+v (%v)", scope.Memory, own, err)
			}
			f.wantUnharmed(g, w)
		}
	})
}

func TestOnlyAQuotaThatCrunsSubgroupLacksIsLifted(t *testing.T) {
	eachDriver(t, func(f fixture) {
		for _, inner := range []int64{units.None, 1000} {
			g, w := f.running(64 * mi)
			f.underCrun(g, w, inner, 64*mi)
			f.must(g.writeBandwidth(f.Context(), bandwidthFor(1000, 0)))
			f.must(g.LiftStrayQuota(f.Context()))
			if own, err := g.readOwn(); own.Quota != inner || err != nil {
				f.Errorf("above a quota of %d the scope has %d (%v)", inner, own.Quota, err)
			}
		}
	})
}

func TestAContainersRaiseSurvivesAReload(t *testing.T) {
	isolate.GuestOnly(t)
	f := newFixture(t, Systemd)
	g, w := f.container(f.pod(units.Limits{Shares: 512}), 32*mi)
	conn, err := f.tree.bus.connect()
	f.must(err)
	unit := path.Base(g.path)
	f.must(conn.SetUnitPropertiesContext(t.Context(), unit, true, property("MemoryMax", uint64(32*mi)), property("CPUQuotaPerSecUSec", uint64(500_000))))

	f.must(g.RaiseMemory(t.Context(), 128*mi))
	f.must(g.SetCPU(t.Context(), 512, 90_000, 0))
	w.do(order{Verb: take, Size: 64 * mi})
	f.must(conn.ReloadContext(t.Context()))
	// Some releases write nothing at a reload, but all of a controller's values at its next change.
	f.must(conn.SetUnitPropertiesContext(t.Context(), unit, true, property("MemoryLow", uint64(mi)), property("CPUWeight", uint64(79))))
	f.eventually("systemd to write its values", func() bool { low, _ := g.readNumber("memory.low"); return low == mi && f.read(g).Weight == 79 })
	f.want(g, Reading{79, 90_000, 100_000, 128 * mi})
	f.wantUnharmed(g, w)
}

func TestOnlyV1UnderSystemdLeavesRaisesToTheRuntime(t *testing.T) {
	for _, unified := range []bool{false, true} {
		for _, bus := range []*systemdBus{nil, {}} {
			if got := (&Tree{unified: unified, bus: bus}).WritesContainers(); got == (!unified && bus != nil) {
				t.Errorf("with v2 %t and systemd %t, WritesContainers is %t", unified, bus != nil, got)
			}
		}
	}
}

func TestAContainerThatAnUpdateLeftFrozenIsThawed(t *testing.T) {
	if isolate.CgroupV2() {
		t.Skip("runc freezes a container only on cgroup v1")
	}
	eachDriver(t, func(f fixture) {
		g, w := f.running(64 * mi)
		f.Cleanup(func() { _ = g.write(freezerFile, thawed) }) // or it could not be killed
		freeze := func() { f.must(g.write(freezerFile, "FROZEN")) }
		timedOut := errors.New("timed out")
		update := func(over bool, during func()) {
			if err := g.KeepThawed(func() (bool, error) { during(); return over, timedOut }); !errors.Is(err, timedOut) {
				f.Fatalf("got %v, want the call's error", err)
			}
		}
		update(false, freeze)
		f.wantFile(g, freezerFile, thawed)

		freeze() // the call had yet to get that far
		update(true, func() {})
		f.wantFile(g, freezerFile, thawed)
		f.wantUnharmed(g, w)

		update(false, func() {})
		freeze()
		f.must(Recover(f.options.StateDir))
		f.wantUnharmed(g, w)

		freeze() // by someone else
		update(false, func() {})
		f.must(Recover(f.options.StateDir))
		if state, err := g.read(freezerFile); state == thawed || err != nil {
			f.Errorf("a paused container is %s (%v)", state, err)
		}
	})
}
