package cgroup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"

	sd "github.com/coreos/go-systemd/v22/dbus"
	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/cri/cgroup/units"
)

// All that is in this file is for v2.

const swapFile = "memory.swap.max"

// control is a value for a file, with systemd's name for that.
type control struct {
	file, property string
	value          int64
}

func protectionControls(p units.Protection) []control {
	return []control{{"memory.min", "MemoryMin", p.Min}, {"memory.low", "MemoryLow", p.Low}}
}

// SetMemoryControls writes the values that follow a pod's or a container's memory size.
func (g Cgroup) SetMemoryControls(ctx context.Context, c units.MemoryControls) error {
	controls := protectionControls(c.Protection)
	if g.level == containerLevel && g.has(swapFile) {
		controls = append(controls, control{swapFile, "MemorySwapMax", c.Swap})
	}
	return g.setControls(ctx, append(controls, control{fenceFile, "MemoryHigh", c.High}))
}

// setControls tells systemd as well, which would otherwise put its old values back.
func (g Cgroup) setControls(ctx context.Context, controls []control) error {
	return g.locked(ctx, func() error {
		var properties []sd.Property
		for _, c := range controls {
			if err := g.writeControl(ctx, c); err != nil {
				return err
			}
			properties = append(properties, property(c.property, orInfinity(c.value)))
		}
		if !g.isUnit() {
			return nil
		}
		now, err := g.readOwn()
		if err != nil {
			return err
		}
		return g.recordWith(ctx, now, properties)
	})
}

func (g Cgroup) writeControl(ctx context.Context, c control) error {
	if c.file != fenceFile {
		return g.writeNumber(c.file, c.value)
	}
	defer g.lockHigh()()
	if m, fenced := readMarker(g.markerPath(fenceFile)); fenced {
		m.Value = g.format(fenceFile, c.value)
		if err := m.store(); err != nil {
			return err
		}
	}
	// The value is in force at once. The write then reclaims, which can be left to the cgroup.
	ctx, cancel := context.WithTimeout(ctx, roundTime)
	defer cancel()
	return g.writeReclaiming(ctx, fenceFile, c.value)
}

// lockHigh guards the resting value of memory.high, which is in a marker while a fence is up.
func (g Cgroup) lockHigh() (release func()) {
	release, _ = g.tree.locks.acquire(context.Background(), "high "+g.path) // only a context can fail it
	return release
}

// RestingHigh is the cgroup's memory.high, or the one that it gets back when its
// fence is lifted. It is units.None if there is none.
func (g Cgroup) RestingHigh() (int64, error) {
	defer g.lockHigh()()
	if m, fenced := readMarker(g.markerPath(fenceFile)); fenced {
		return parseNumber(m.Value)
	}
	return g.readNumber(fenceFile)
}

// CheckRoom fails if a new limit and controls would leave the cgroup less memory and swap
// than it holds. The kernel takes such values, and then kills as pages come back from
// swap, or all but stops a program that is above memory.high. A limit that is too low
// by itself is left for LowerMemory to refuse.
func (g Cgroup) CheckRoom(limit int64, c units.MemoryControls) error {
	swapped, err := g.readNumber("memory.swap.current")
	if errors.Is(err, fs.ErrNotExist) {
		swapped, err = 0, nil
	}
	if err != nil || swapped == 0 && c.High == units.None {
		return err
	}
	oldLimit, limitErr := g.readNumber(g.limitFile())
	oldHigh, highErr := g.RestingHigh()
	m, usageErr := g.Memory()
	var swapErr error
	oldSwap := swapped
	if g.level == containerLevel && g.has(swapFile) {
		oldSwap, swapErr = g.readNumber(swapFile)
	} else {
		c.Swap = swapped
	}
	if err := errors.Join(limitErr, highErr, usageErr, swapErr); err != nil {
		return err
	}
	usage, after := m.Unreclaimable+swapped-min(m.swapCached, swapped), room(limit, c.High, c.Swap)
	if usage <= after || after >= room(oldLimit, oldHigh, oldSwap) || below(wholePages(limit), m.Unreclaimable) {
		return nil
	}
	what, ceiling := "memory limit", limit
	if c.High != units.None {
		what, ceiling = fenceFile, c.High
	}
	return fmt.Errorf("%s (%d) and swap limit (%d) below current usage (%d)", what, ceiling, c.Swap, usage)
}

// room is what a cgroup can hold without being throttled or killed.
func room(limit, high, swap int64) int64 {
	if below(high, limit) {
		limit = high
	}
	if limit == units.None || swap == units.None {
		return math.MaxInt64
	}
	return limit + swap
}

// Protect sets the protection of kubepods and of the burstable QoS cgroup. A pod's own
// counts only as far as theirs covers it.
func (t *Tree) Protect(ctx context.Context, all, burstable units.Protection) error {
	return errors.Join(
		t.Kubepods().setControls(ctx, protectionControls(all)),
		t.qosCgroup(v1.PodQOSBurstable).setControls(ctx, protectionControls(burstable)),
	)
}
