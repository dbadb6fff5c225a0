package cgroup

import (
	"context"
	"errors"
	"fmt"
	"path"
	"strings"

	sd "github.com/coreos/go-systemd/v22/dbus"

	"github.com/resizelet/resizelet/cri/cgroup/units"
)

// Reservation is the values of a cgroup of the node's daemons. One that is zero is left as it is.
type Reservation struct {
	Shares       int64
	Memory, PIDs int64 // or units.None
	// MemoryMin is protected from reclaim, on v2.
	MemoryMin int64
}

// Reserved finds kubeReservedCgroup or systemReservedCgroup, which is the operator's to create.
// Under systemd it is a slice, whose last name says where it is.
func (t *Tree) Reserved(name string) (Cgroup, error) {
	g := Cgroup{tree: t, path: path.Clean("/" + name), level: qosLevel}
	if t.bus != nil && g.path != "/" {
		g.path = "/"
		for part := range strings.SplitSeq(strings.TrimSuffix(path.Base(name), ".slice"), "-") {
			g = g.child(part, qosLevel)
		}
	}
	within := func(inner, outer string) bool {
		return strings.HasPrefix(inner+"/", strings.TrimSuffix(outer, "/")+"/")
	}
	switch pods := t.Kubepods().path; {
	case within(pods, g.path) || within(g.path, pods):
		return g, fmt.Errorf("a limit on the cgroup %s would be one on pods", g.path)
	case !g.exists() || !g.isUnit() && !exists(g.dir(cpu)):
		return g, fmt.Errorf("the cgroup %s does not exist: create it before the daemon starts", g.path)
	}
	return g, nil
}

// Enforce writes a reservation. If the daemons use more memory than it allows, the rest is done
// all the same, the old limit stays, and the error is an *InUseError: try again later.
func (g Cgroup) Enforce(ctx context.Context, r Reservation) error {
	var errs []error
	if r.Shares != 0 {
		errs = append(errs, g.reserve(ctx, g.weightFile(), g.pick("CPUShares", "CPUWeight"), g.weightFor(r.Shares)))
	}
	if r.PIDs > maxPIDs {
		r.PIDs = units.None
	}
	if r.PIDs != 0 {
		errs = append(errs, g.reserve(ctx, "pids.max", "TasksMax", r.PIDs))
	}
	if r.MemoryMin != 0 && g.tree.unified {
		errs = append(errs, g.reserve(ctx, "memory.min", "MemoryMin", max(wholePages(r.MemoryMin), 0)))
	}
	if r.Memory != 0 {
		errs = append(errs, g.reserveMemory(ctx, wholePages(r.Memory)))
	}
	return errors.Join(errs...)
}

// reserveMemory does without LowerMemory, which freezes the cgroup: this process and the runtime may be in it.
func (g Cgroup) reserveMemory(ctx context.Context, limit int64) error {
	switch now, err := g.readNumber(g.limitFile()); {
	case err != nil && !g.isUnit():
		return err
	case err != nil:
		// Usage is unknown until the slice has the controller, so the limit waits for the next try.
		return errors.Join(err, g.tellSystemd(ctx, property("MemoryAccounting", true)))
	case below(limit, now):
		if _, err := g.fitting(limit); err != nil {
			return err
		}
	case now != limit && !g.isUnit():
		return g.writeHigherLimit(limit)
	}
	return g.reserve(ctx, g.limitFile(), g.pick("MemoryLimit", "MemoryMax"), limit)
}

// reserve leaves a slice to systemd, which turns on a controller that it lacks. The slice's other values are the operator's.
func (g Cgroup) reserve(ctx context.Context, file, setting string, value int64) error {
	switch now, err := g.readNumber(file); {
	case err == nil && now == value:
		return nil
	case g.isUnit():
		return g.tellSystemd(ctx, property(setting, orInfinity(value)))
	}
	return g.writeNumber(file, value)
}

func (g Cgroup) tellSystemd(ctx context.Context, p sd.Property) error {
	return g.tree.bus.call(ctx, "update", g, func(ctx context.Context, conn *sd.Conn, unit string) error {
		return conn.SetUnitPropertiesContext(ctx, unit, true, p)
	})
}
