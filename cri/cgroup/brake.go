package cgroup

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/resizelet/resizelet/cri/cgroup/units"
)

// fenceWait bounds the wait for a shrink that is using memory.high.
const fenceWait = 5 * time.Millisecond

// Brake lowers a container's memory.high, at which v2 slows a program that takes memory. A
// marker has the value to put back, so Recover lifts the brake of a daemon that has died.
// On v1 it does nothing. It is not safe for concurrent use.
type Brake struct {
	group Cgroup
	// While the brake is on, high is what it has written.
	marker *marker
	high   int64
}

func (g Cgroup) Brake() *Brake { return &Brake{group: g} }

// On reports whether the brake was on after the last call.
func (b *Brake) On() bool { return b.marker != nil }

// Set puts the brake at so many bytes, or lifts it for 0. seen is memory.high as last read.
// The runtime, systemd and a shrink write that file too. What they leave is the value to
// put back, and stands if it is the lower.
func (b *Brake) Set(ctx context.Context, high, seen int64) error {
	high = wholePages(high)
	if !b.group.tree.unified || b.On() && b.high == high && seen == high || !b.On() && !below(high, seen) {
		return nil
	}
	wait, cancel := context.WithTimeout(context.WithoutCancel(ctx), fenceWait)
	defer cancel()
	release, err := b.group.tree.locks.acquire(wait, "fence "+b.group.path)
	if err != nil {
		return nil // the shrink ends by putting back the marker's value
	}
	defer release()
	defer b.group.lockHigh()()
	if err = b.set(ctx, high); errors.Is(err, ErrGone) {
		return b.forget()
	}
	return err
}

// Lift is Set with 0.
func (b *Brake) Lift(ctx context.Context) error { return b.Set(ctx, 0, units.None) }

func (b *Brake) set(ctx context.Context, high int64) error {
	now, err := b.group.readNumber(fenceFile)
	if err != nil {
		return err
	}
	// The kernel has the value before it begins to reclaim. Only the first write has page cache to
	// drop. A later one races with the program, and must wait neither for that nor for the disk.
	reclaim := fenceWait
	if !b.On() || now != b.high && b.marker.Value != b.group.format(fenceFile, now) || !exists(b.marker.path) {
		if err := b.forget(); err != nil {
			return err
		}
		m, err := b.group.mark(fenceFile)
		if err != nil {
			return err // without a marker nothing could lift it after a crash
		}
		b.marker, reclaim = m, roundTime
	}
	if resting, err := parseNumber(b.marker.Value); err != nil || !below(high, resting) {
		if now != resting {
			if err := b.marker.restore(); err != nil {
				return err
			}
		}
		return b.forget()
	}
	b.high = high
	b.group.tree.brakes.set(b.group, high)
	ctx, cancel := context.WithTimeout(ctx, reclaim)
	defer cancel()
	if err = b.group.writeReclaiming(ctx, fenceFile, high); errors.Is(err, unix.EINTR) {
		return nil
	}
	return err
}

// forget drops the marker, and leaves the file as it is.
func (b *Brake) forget() error {
	m := b.marker
	b.group.tree.brakes.set(b.group, 0)
	if b.marker, b.high = nil, 0; m == nil {
		return nil
	}
	m.restored = true
	return ignoreVanished(m.forget())
}
