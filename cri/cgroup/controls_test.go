package cgroup

import (
	"strconv"
	"testing"

	"github.com/resizelet/resizelet/cri/cgroup/units"
)

func TestAFenceGivesWayToTheNewestRestingHigh(t *testing.T) {
	onV2(t, func(f fixture) {
		g := f.pod(units.Limits{Shares: 2, Memory: 256 * mi})
		for _, end := range []func(lift func() error) error{
			func(lift func() error) error { return lift() },
			func(func() error) error { return Recover(f.options.StateDir) },
		} {
			f.must(g.SetMemoryControls(f.Context(), units.MemoryControls{High: 100 * mi}))
			lift, err := g.prepareFence(f.Context())
			f.must(err)
			f.must(g.SetMemoryControls(f.Context(), units.MemoryControls{High: 200 * mi}))
			f.must(g.writeNumber(fenceFile, 50*mi))
			resting, err := g.RestingHigh()
			f.must(err)
			f.must(end(lift))
			after, err := g.read(fenceFile)
			f.must(err)
			if resting != 200*mi || after != strconv.FormatInt(200*mi, 10) {
				f.Errorf("memory.high was to rest at %d, and rests at %s", resting, after)
			}
		}
	})
}

func TestALowerHighMustFitWhatIsHeld(t *testing.T) {
	onV2(t, func(f fixture) {
		g, w := f.container(f.pod(units.Limits{Shares: 2, Memory: 256 * mi}), 256*mi)
		w.do(order{Verb: take, Size: 64 * mi})
		f.must(g.CheckRoom(256*mi, units.MemoryControls{High: 128 * mi}))
		f.must(g.CheckRoom(256*mi, units.MemoryControls{High: 32 * mi, Swap: 96 * mi}))
		if g.CheckRoom(256*mi, units.MemoryControls{High: 32 * mi}) == nil {
			f.Error("a memory.high of 32Mi passes for a container that holds 64Mi")
		}
	})
}
