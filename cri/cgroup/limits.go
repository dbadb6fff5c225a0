package cgroup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/resizelet/resizelet/cri/cgroup/units"
	"github.com/resizelet/resizelet/cri/timing"
)

// Reading is what the kernel holds for a group, after everyone's rounding.
type Reading struct {
	Weight int64 // cpu.shares on v1, cpu.weight on v2
	Quota  int64 // microseconds, or units.None
	Period int64 // microseconds
	Memory int64 // bytes, or units.None
}

// Read returns the group's values, or ErrGone.
func (g Group) Read() (Reading, error) {
	weight, err := g.readNumber(g.weightFile())
	if err != nil {
		return Reading{}, err
	}
	b, err := g.readBandwidth()
	if err != nil {
		return Reading{}, err
	}
	limit, err := g.readNumber(g.limitFile())
	if err != nil {
		return Reading{}, err
	}
	return Reading{Weight: weight, Quota: b.quota, Period: b.period, Memory: limit}, nil
}

func (g Group) weightFile() string { return g.pick("cpu.shares", "cpu.weight") }
func (g Group) limitFile() string  { return g.pick("memory.limit_in_bytes", "memory.max") }

func (g Group) readBandwidth() (b bandwidth, err error) {
	if g.tree.unified {
		return readAs(g, "cpu.max", parseBandwidth)
	}
	if b.quota, err = g.readNumber("cpu.cfs_quota_us"); err != nil {
		return b, err
	}
	b.period, err = g.readNumber("cpu.cfs_period_us")
	return b, err
}

// change runs write, and then hands a slice's values to systemd, which would
// otherwise put its old ones back. The kernel hears first, so that systemd's
// own writes, which nothing checks, only ever repeat what is in force.
func (g Group) change(ctx context.Context, write func() error) error {
	if !g.isSlice() {
		return write()
	}
	release, err := g.tree.locks.acquire(ctx, "values "+g.path)
	if err != nil {
		return err
	}
	defer release()
	if err := write(); err != nil {
		return err
	}
	return g.tree.bus.record(ctx, g)
}

// SetCPU writes the group's CPU values, given as in units.Limits. On v2 a
// container's weight is left to the runtime, which has its own formula.
func (g Group) SetCPU(ctx context.Context, shares, quota, period int64) error {
	want := bandwidthFor(quota, period)
	return g.change(ctx, func() error {
		if err := g.writeBandwidth(ctx, want); err != nil {
			return err
		}
		if g.tree.unified && g.level == containerLevel {
			return nil
		}
		return g.writeNumber(g.weightFile(), g.weightFor(shares))
	})
}

func (g Group) weightFor(shares int64) int64 {
	if g.tree.unified {
		return units.Weight(shares)
	}
	return min(max(shares, units.MinShares), units.MaxShares)
}

func bandwidthFor(quota, period int64) bandwidth {
	return bandwidth{quota: orNone(quota), period: cmp.Or(period, units.DefaultPeriod)}
}

func (g Group) writeBandwidth(ctx context.Context, want bandwidth) error {
	now, err := g.readBandwidth()
	// Any write refills the group's quota, so an idle one is not harmless.
	if err != nil || now == want {
		return err
	}
	if g.tree.unified {
		return g.write("cpu.max", fmt.Sprintf("%s %d", g.spell("cpu.max", want.quota), want.period))
	}
	if now.period != want.period {
		// The old quota over the new period might be more than the parent allows.
		if err := g.writeNumber("cpu.cfs_quota_us", units.None); err != nil {
			return err
		}
		if err := g.writeNumber("cpu.cfs_period_us", want.period); err != nil {
			return err
		}
	}
	// v1 refuses a quota below a child's, and for a moment counts a removed child.
	for tries := 0; ; tries++ {
		err := g.writeNumber("cpu.cfs_quota_us", want.quota)
		if !errors.Is(err, unix.EINVAL) || g.level != podLevel || tries == 50 || !timing.Sleep(ctx, 10*time.Millisecond) {
			return err
		}
	}
}

// RaiseMemory sets a higher memory limit, or units.None. Should the limit in
// force be higher still, it is lowered with all of LowerMemory's care.
func (g Group) RaiseMemory(ctx context.Context, limit int64) error {
	_, err := g.LowerMemory(ctx, limit)
	return err
}

// writeHigherLimit keeps v1's limit on memory and swap together at or above the
// memory limit, as the kernel demands.
func (g Group) writeHigherLimit(limit int64) error {
	withSwap, err := g.readMemsw()
	if err != nil {
		return err
	}
	if below(withSwap, limit) {
		if err := g.writeNumber(memswFile, limit); err != nil {
			return err
		}
	}
	return g.writeNumber(g.limitFile(), limit)
}

const memswFile = "memory.memsw.limit_in_bytes"

// readMemsw gives units.None on v2, and where swap is not accounted.
func (g Group) readMemsw() (int64, error) {
	if g.tree.unified {
		return units.None, nil
	}
	n, err := g.readNumber(memswFile)
	if errors.Is(err, fs.ErrNotExist) {
		return units.None, nil
	}
	return n, err
}

func orNone(limit int64) int64 {
	if limit <= 0 {
		return units.None
	}
	return limit
}

// below compares two limits, either of which may be units.None.
func below(a, b int64) bool { return a != units.None && (b == units.None || a < b) }

// wholePages is a memory limit as the kernel will hold it.
func wholePages(limit int64) int64 {
	if limit <= 0 {
		return units.None
	}
	return limit &^ int64(os.Getpagesize()-1)
}
