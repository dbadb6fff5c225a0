package cgroup

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sys/unix"
)

const (
	freezeFile = "cgroup.freeze"
	fenceFile  = "memory.high"

	// freezeTime bounds the wait for a cgroup's tasks to stop.
	freezeTime = 5 * time.Millisecond
)

// whileStill runs f while nothing in g can take more memory, and returns for how
// long it stopped the pod. It is for v2.
//
// It freezes the whole pod even for one container. The runtime refuses to exec
// in a container whose own cgroup is frozen, and would call it paused. Under a
// frozen parent it notices nothing, and a probe or an exec just waits.
func (g Cgroup) whileStill(ctx context.Context, f func() error) (stall time.Duration, err error) {
	pod := g.pod()
	release, err := g.tree.locks.acquire(ctx, "freeze "+pod.path)
	if err != nil {
		return 0, err
	}
	defer release()
	state, err := readAs(g, "cgroup.events", parseKeyed)
	if err != nil {
		return 0, err
	}
	if state["populated"] == 0 || state["frozen"] == 1 {
		return 0, f()
	}
	thaw, err := pod.mark(freezeFile)
	if err != nil {
		return 0, err
	}
	began := time.Now()
	defer func() {
		err = errors.Join(err, thaw.restore())
		stall = time.Since(began)
		err = errors.Join(err, thaw.forget())
	}()
	if err := pod.write(freezeFile, "1"); err != nil {
		return 0, err
	}
	if err := g.awaitStill(began.Add(freezeTime)); err != nil {
		return 0, err
	}
	return 0, f()
}

// awaitStill waits until g is frozen. A task that is waiting for a disk or for
// CPU quota may not get there by the deadline, but cannot return to its program
// either. That will do, unless usage shows a system call that is still
// allocating: then the answer is errAgain.
func (g Cgroup) awaitStill(deadline time.Time) error {
	before := int64(-1)
	for {
		state, err := readAs(g, "cgroup.events", parseKeyed)
		if err != nil || state["frozen"] == 1 || state["populated"] == 0 {
			return err
		}
		usage, err := g.usage()
		if err != nil {
			return err
		}
		left := time.Until(deadline)
		switch {
		case left <= 0 && before >= 0 && usage > before:
			return errAgain
		case left <= 0 && before >= 0:
			return nil
		case left < freezeTime/2 && before < 0:
			before = usage
		}
		// Go's own sleep takes a millisecond at the least.
		_ = unix.Nanosleep(&unix.Timespec{Nsec: 50_000}, nil)
	}
}

// prepareFence lets the caller write memory.high until it calls lift. That puts back
// the resting value, which a resize may have changed meanwhile.
func (g Cgroup) prepareFence(ctx context.Context) (lift func() error, err error) {
	release, err := g.tree.locks.acquire(ctx, "fence "+g.path)
	if err != nil {
		return nil, err
	}
	unlock := g.lockHigh()
	m, err := g.mark(fenceFile)
	unlock()
	if err != nil {
		release()
		return nil, err
	}
	return func() error {
		defer release()
		defer g.lockHigh()()
		if newest, ok := readMarker(m.path); ok {
			m = newest
		}
		return errors.Join(m.restore(), m.forget())
	}, nil
}
