package cgroup

import (
	"context"
	"fmt"
	"path"
	"slices"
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
	case slices.ContainsFunc([]controller{cpu, memory}, func(c controller) bool { return !exists(g.dir(c)) }):
		return g, fmt.Errorf("the cgroup %s does not exist: create it before the daemon starts", g.path)
	}
	return g, nil
}

// Enforce writes a reservation. If the daemons use more memory than it allows, the rest is done
// all the same, the old limit stays, and the error is an *InUseError: try again later.
func (g Cgroup) Enforce(ctx context.Context, r Reservation) error {
	if r.Shares != 0 {
		if err := g.ensure(ctx, g.weightFile(), g.weightFor(r.Shares)); err != nil {
			return err
		}
	}
	if r.PIDs > maxPIDs {
		r.PIDs = units.None
	}
	if r.PIDs != 0 {
		if err := g.ensure(ctx, "pids.max", r.PIDs); err != nil {
			return err
		}
	}
	if r.MemoryMin != 0 && g.tree.unified {
		if err := g.protectReserved(ctx, max(wholePages(r.MemoryMin), 0)); err != nil {
			return err
		}
	}
	if r.Memory == 0 {
		return nil
	}
	now, err := g.readNumber(g.limitFile())
	switch target := wholePages(r.Memory); {
	case err != nil || now == target:
		return err
	case !below(target, now):
		return g.raise(ctx, target)
	default:
		// Not LowerMemory, which freezes the cgroup: this process and the runtime may be in it.
		if _, err := g.fitting(target); err != nil {
			return err
		}
		return g.ensure(ctx, g.limitFile(), target)
	}
}

func (g Cgroup) ensure(ctx context.Context, file string, value int64) error {
	if now, err := g.readNumber(file); err != nil || now == value {
		return err
	}
	return g.change(ctx, func() error { return g.writeNumber(file, value) })
}

func (g Cgroup) protectReserved(ctx context.Context, bytes int64) error {
	if now, err := g.readNumber("memory.min"); err != nil || now == bytes {
		return err
	}
	if g.isUnit() {
		if err := g.tree.bus.call(ctx, "update", g, func(ctx context.Context, conn *sd.Conn, unit string) error {
			return conn.SetUnitPropertiesContext(ctx, unit, true, property("MemoryMin", uint64(bytes)))
		}); err != nil {
			return err
		}
	}
	return g.writeNumber("memory.min", bytes)
}
