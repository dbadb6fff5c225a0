package cgroup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/resizelet/resizelet/actors/core/backoff"
	"github.com/resizelet/resizelet/cri/cgroup/units"
)

// Reading is what the kernel holds for a cgroup, after everyone's rounding.
type Reading struct {
	Weight int64 // cpu.shares on v1, cpu.weight on v2
	Quota  int64 // microseconds, or units.None
	Period int64 // microseconds
	Memory int64 // bytes, or units.None
}

func (r Reading) bandwidth() bandwidth { return bandwidth{r.Quota, r.Period} }

// readOwn returns the values in the cgroup's own files.
func (g Cgroup) readOwn() (Reading, error) {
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

func (g Cgroup) weightFile() string { return g.pick("cpu.shares", "cpu.weight") }
func (g Cgroup) limitFile() string  { return g.pick("memory.limit_in_bytes", "memory.max") }

func (g Cgroup) readBandwidth() (b bandwidth, err error) {
	if g.tree.unified {
		return readAs(g, "cpu.max", parseBandwidth)
	}
	if b.quota, err = g.readNumber("cpu.cfs_quota_us"); err != nil {
		return b, err
	}
	b.period, err = g.readNumber("cpu.cfs_period_us")
	return b, err
}

// change runs write, and then hands a unit's values to systemd, which would
// otherwise put its old ones back. The kernel hears first, so that systemd's
// own writes, which nothing checks, only ever repeat what is in force. write only
// sets in values what it changes: a reload might undo that before it was read back.
func (g Cgroup) change(ctx context.Context, write func(values *Reading) error) error {
	if !g.isUnit() {
		return write(new(Reading))
	}
	return g.locked(ctx, func() error {
		values, err := g.readOwn()
		if err != nil {
			return err
		}
		if err := write(&values); err != nil {
			return err
		}
		return g.record(ctx, values)
	})
}

// locked keeps the changes to a unit in order, since systemd answers each by writing all its values.
func (g Cgroup) locked(ctx context.Context, f func() error) error {
	if g.isUnit() {
		release, err := g.tree.locks.acquire(ctx, "values "+g.path)
		if err != nil {
			return err
		}
		defer release()
	}
	return f()
}

// SetCPU writes the cgroup's CPU values, given as in units.Limits. On v2 a
// container's weight is left to the runtime, which has its own formula.
func (g Cgroup) SetCPU(ctx context.Context, shares, quota, period int64) error {
	return g.change(ctx, func(values *Reading) error { return g.writeCPU(ctx, shares, bandwidthFor(quota, period), values) })
}

// SetCPUUnrecorded is SetCPU with no call to systemd, which may put the old values back until SetCPU follows.
func (g Cgroup) SetCPUUnrecorded(ctx context.Context, shares, quota, period int64) error {
	return g.locked(ctx, func() error { return g.writeCPU(ctx, shares, bandwidthFor(quota, period), new(Reading)) })
}

// writeCPU notes in own what it writes to g itself.
func (g Cgroup) writeCPU(ctx context.Context, shares int64, want bandwidth, own *Reading) error {
	groups, err := g.limiting(func(r Reading) int64 { return r.Quota })
	if err != nil {
		return err
	}
	// v1 refuses a parent's quota below its child's.
	if len(groups) > 1 {
		if inner, err := groups[1].readBandwidth(); err == nil && want.below(inner) {
			slices.Reverse(groups)
		}
	}
	for _, limiting := range groups {
		if err := limiting.writeBandwidth(ctx, want); err != nil {
			return err
		}
		if limiting == g {
			own.Quota, own.Period = want.quota, want.period
		}
	}
	if g.tree.unified && g.level == containerLevel {
		return nil
	}
	return g.writeWeight(shares, own)
}

func (g Cgroup) writeWeight(shares int64, own *Reading) error {
	own.Weight = g.weightFor(shares)
	return g.writeNumber(g.weightFile(), own.Weight)
}

func (g Cgroup) weightFor(shares int64) int64 {
	if g.tree.unified {
		return units.Weight(shares)
	}
	return min(max(shares, units.MinShares), units.MaxShares)
}

func bandwidthFor(quota, period int64) bandwidth {
	return bandwidth{quota: orNone(quota), period: cmp.Or(period, units.DefaultPeriod)}
}

// below reports whether b allows less CPU than other.
func (b bandwidth) below(other bandwidth) bool {
	return b.quota != units.None && (other.quota == units.None || float64(b.quota)/float64(b.period) < float64(other.quota)/float64(other.period))
}

func (g Cgroup) writeBandwidth(ctx context.Context, want bandwidth) error {
	now, err := g.readBandwidth()
	// Any write refills the cgroup's quota, so an idle one is not harmless.
	if err != nil || now == want {
		return err
	}
	if g.tree.unified {
		return g.write("cpu.max", fmt.Sprintf("%s %d", g.format("cpu.max", want.quota), want.period))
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
		if !errors.Is(err, unix.EINVAL) || g.level != podLevel || tries == 50 || !backoff.Sleep(ctx, 10*time.Millisecond) {
			return err
		}
	}
}

// RaiseMemory sets a higher memory limit, or units.None. Should the limit in
// force be higher still, it is lowered with all of LowerMemory's care.
func (g Cgroup) RaiseMemory(ctx context.Context, limit int64) error {
	_, err := g.LowerMemory(ctx, limit)
	return err
}

// RaiseMemoryAlone is RaiseMemory for a unit whose other values systemd has already. Its call is
// shorter, since systemd writes a file for each value that it is sent.
func (g Cgroup) RaiseMemoryAlone(ctx context.Context, limit int64) error {
	_, err := g.limitMemory(ctx, limit, Cgroup.recordMemory)
	return err
}

// recorder gives systemd some or all of a unit's values.
type recorder func(Cgroup, context.Context, Reading) error

// raise is the one change of which systemd hears first. A reload between the two
// would put the lower limit back, and v2 kills to meet it.
func (g Cgroup) raise(ctx context.Context, limit int64, record recorder) error {
	return g.locked(ctx, func() error {
		if g.isUnit() {
			values, err := g.readOwn()
			if err != nil {
				return err
			}
			values.Memory = limit
			if err := record(g, ctx, values); err != nil {
				return err
			}
		}
		return g.writeHigherLimit(limit)
	})
}

// writeHigherLimit keeps v1's limit on memory and swap together at or above the
// memory limit, as the kernel demands.
func (g Cgroup) writeHigherLimit(limit int64) error {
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
func (g Cgroup) readMemsw() (int64, error) {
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
