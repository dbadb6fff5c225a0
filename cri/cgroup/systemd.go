package cgroup

import (
	"context"
	"errors"
	"fmt"
	"math"
	"path"
	"sync"
	"time"

	sd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"

	"github.com/resizelet/resizelet/cri/cgroup/units"
)

const busTimeout = 30 * time.Second

// systemdBus keeps systemd's copy of the units, over a connection that is made
// at need and made again after systemd or the bus has restarted.
type systemdBus struct {
	mu   sync.Mutex
	conn *sd.Conn
}

func (b *systemdBus) connect() (*sd.Conn, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.conn != nil {
		if b.conn.Connected() {
			return b.conn, nil
		}
		b.conn.Close()
	}
	var err error
	b.conn, err = sd.NewWithContext(context.Background()) // the context is the connection's life
	return b.conn, err
}

func (b *systemdBus) close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.conn != nil {
		b.conn.Close()
		b.conn = nil
	}
}

// call runs an idempotent request about g's unit, twice if the connection broke.
func (b *systemdBus) call(ctx context.Context, verb string, g Cgroup, request func(context.Context, *sd.Conn, string) error) (err error) {
	ctx, cancel := context.WithTimeout(ctx, busTimeout)
	defer cancel()
	unit := path.Base(g.path)
	for range 2 {
		var conn *sd.Conn
		if conn, err = b.connect(); err != nil {
			break
		}
		if err = request(ctx, conn, unit); err == nil {
			return nil
		}
		if conn.Connected() {
			break
		}
	}
	return fmt.Errorf("ask systemd to %s %s: %w", verb, unit, err)
}

// start creates g's slice with its first limits.
func (b *systemdBus) start(ctx context.Context, g Cgroup, l units.Limits) error {
	band := bandwidthFor(l.Quota, l.Period)
	values := sliceValues(g, Reading{Weight: g.weightFor(l.Shares), Quota: band.quota, Period: band.period, Memory: wholePages(l.Memory)}, units.None)
	settings := append([]sd.Property{
		sd.PropDescription("Kubernetes pods: " + g.path),
		property("DefaultDependencies", false), // or a shutdown would stop it before the runtime
		property("CPUAccounting", true),
		property("MemoryAccounting", true),
		property("IOAccounting", true),
		property("TasksAccounting", true),
	}, values...)
	return b.call(ctx, "start", g, func(ctx context.Context, conn *sd.Conn, unit string) error {
		done := make(chan string, 1)
		_, err := conn.StartTransientUnitContext(ctx, unit, "replace", settings, done)
		if isBusError(err, "UnitExists") { // loaded, but not active
			if err := conn.SetUnitPropertiesContext(ctx, unit, true, values...); err != nil {
				return err
			}
			_, err = conn.StartUnitContext(ctx, unit, "replace", done)
		}
		return awaitJob(ctx, done, err)
	})
}

func (b *systemdBus) stop(ctx context.Context, g Cgroup) error {
	return b.call(ctx, "stop", g, func(ctx context.Context, conn *sd.Conn, unit string) error {
		done := make(chan string, 1)
		_, err := conn.StopUnitContext(ctx, unit, "replace", done)
		if isBusError(err, "NoSuchUnit") {
			return nil
		}
		return awaitJob(ctx, done, err)
	})
}

// record gives systemd the values of g. It sends every one that we write, since
// systemd answers a change to one by writing all that it has.
func (g Cgroup) record(ctx context.Context, r Reading) error { return g.recordWith(ctx, r, nil) }

func (g Cgroup) recordWith(ctx context.Context, r Reading, more []sd.Property) (err error) {
	values := limitValues(g, r)
	if g.isSlice() {
		tasks := int64(units.None)
		if g.has("pids.max") {
			if tasks, err = g.readNumber("pids.max"); err != nil {
				return err
			}
		}
		values = sliceValues(g, r, tasks)
	}
	return g.setProperties(ctx, append(values, more...)...)
}

func (g Cgroup) recordMemory(ctx context.Context, r Reading) error {
	return g.setProperties(ctx, memoryLimit(g, r))
}

// setProperties outlives a cancelled ctx: a stale copy is the greater harm.
func (g Cgroup) setProperties(ctx context.Context, values ...sd.Property) error {
	err := g.KeepBraked(ctx, func() error {
		return g.tree.bus.call(context.WithoutCancel(ctx), "update", g, func(ctx context.Context, conn *sd.Conn, unit string) error {
			return conn.SetUnitPropertiesContext(ctx, unit, true, values...)
		})
	})
	if err != nil && !g.exists() {
		return g.gone()
	}
	return err
}

func sliceValues(g Cgroup, r Reading, tasks int64) []sd.Property {
	return append(limitValues(g, r), property(g.pick("CPUShares", "CPUWeight"), uint64(r.Weight)), property("TasksMax", orInfinity(tasks)))
}

// limitValues are all that we write of a container's scope. The rest is the runtime's.
func limitValues(g Cgroup, r Reading) []sd.Property {
	values := []sd.Property{
		property("CPUQuotaPerSecUSec", orInfinity(quotaPerSecond(r.Quota, r.Period))),
		memoryLimit(g, r),
	}
	// Some v1 hosts have a systemd from before this property.
	if g.tree.unified || r.Period != units.DefaultPeriod {
		values = append(values, property("CPUQuotaPeriodUSec", uint64(r.Period)))
	}
	return values
}

func memoryLimit(g Cgroup, r Reading) sd.Property {
	return property(g.pick("MemoryLimit", "MemoryMax"), orInfinity(r.Memory))
}

// quotaPerSecond rounds up to a whole percent of a CPU. That is all systemd
// saves, and it would round down at the next reload.
func quotaPerSecond(quota, period int64) int64 {
	const percent = 10_000
	if quota == units.None {
		return units.None
	}
	return (quota*100 + period - 1) / period * percent
}

func orInfinity(n int64) uint64 {
	if n == units.None {
		return math.MaxUint64
	}
	return uint64(n)
}

func property[T bool | uint64](name string, value T) sd.Property {
	return sd.Property{Name: name, Value: dbus.MakeVariant(value)}
}

func isBusError(err error, name string) bool {
	var e dbus.Error
	return errors.As(err, &e) && e.Name == "org.freedesktop.systemd1."+name
}

func awaitJob(ctx context.Context, done <-chan string, queueErr error) error {
	if queueErr != nil {
		return queueErr
	}
	select {
	case <-ctx.Done():
		return ctx.Err()
	case result := <-done:
		if result != "done" {
			return fmt.Errorf("the job ended as %q", result)
		}
		return nil
	}
}
