package cgroup

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	sd "github.com/coreos/go-systemd/v22/dbus"
)

const (
	// brakedStall bounds how long a pod stays frozen for one call.
	brakedStall = time.Second
	// brakedPoll is the time between readings of a braked container during a call.
	brakedPoll = 5 * time.Millisecond
)

// brakeTable has the memory.high of each Brake that is on. An entry changes under its cgroup's lockHigh.
type brakeTable struct {
	mu    sync.Mutex
	highs map[Cgroup]int64
}

// set takes 0 for a brake that is off.
func (t *brakeTable) set(g Cgroup, high int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.highs == nil {
		t.highs = map[Cgroup]int64{}
	}
	if t.highs[g] = high; high == 0 {
		delete(t.highs, g)
	}
}

func (t *brakeTable) get(g Cgroup) (high int64, on bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	high, on = t.highs[g]
	return high, on
}

// within lists the braked cgroups of a pod or a container.
func (t *brakeTable) within(g Cgroup) (all []Cgroup) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for c := range t.highs {
		if g.level >= podLevel && strings.HasPrefix(c.path+"/", g.path+"/") {
			all = append(all, c)
		}
	}
	return all
}

// braked is a container whose brake is on, as a call began.
type braked struct {
	group        Cgroup
	limit, usage int64
}

func (g Cgroup) brakedWithin() (all []braked) {
	for _, c := range g.tree.brakes.within(g) {
		limit, limitErr := c.readNumber(c.limitFile())
		m, usageErr := c.Memory()
		if errors.Join(limitErr, usageErr) == nil {
			all = append(all, braked{c, limit, m.Unreclaimable})
		}
	}
	return all
}

// endangered reports whether the program is climbing or at the brake, and near its limit.
func (b braked) endangered() bool {
	high, on := b.group.tree.brakes.get(b.group)
	m, err := b.group.Memory()
	near, climbing := m.Unreclaimable > b.limit-b.limit/4, m.Unreclaimable-b.usage > b.limit/100
	return on && err == nil && near && (climbing || m.Unreclaimable >= high-high/50)
}

// KeepBraked makes a call to systemd or the runtime about g. Either answers it by writing memory.high,
// systemd that of every scope in the pod, which would let go of a program at the brake. So the brakes are put
// back after the call, and a pod with such a program is frozen until then.
func (g Cgroup) KeepBraked(ctx context.Context, call func() error) (err error) {
	all := g.brakedWithin()
	if len(all) == 0 {
		return call()
	}
	ctx = context.WithoutCancel(ctx)
	done := make(chan struct{})
	begin := sync.OnceFunc(func() {
		go func() {
			defer close(done)
			if err = call(); g.tree.bus != nil {
				g.tree.bus.awaitQueue(ctx, g)
			}
		}()
	})
	finish := func(wait <-chan struct{}) {
		begin()
		select {
		case <-done:
			for _, b := range all {
				b.putBack(ctx)
			}
		case <-wait:
		}
	}
	poll := time.NewTicker(brakedPoll)
	defer poll.Stop()
	for !slices.ContainsFunc(all, braked.endangered) {
		begin()
		select {
		case <-done:
			finish(nil)
			return err
		case <-poll.C:
		}
	}
	stall, cancel := context.WithTimeout(ctx, brakedStall)
	defer cancel()
	// A program that is still in a system call is stopped on its way out. With no freeze, the call is made all the same.
	for again := true; again && stall.Err() == nil; {
		_, stillErr := g.whileStill(stall, func() error { finish(stall.Done()); return nil })
		again = errors.Is(stillErr, errAgain)
	}
	finish(nil)
	return err
}

// putBack leaves a brake whose limit has changed to its owner. So it does after an error, since
// the owner's next sample finds the brake missing.
func (b braked) putBack(ctx context.Context) {
	g := b.group
	defer g.lockHigh()()
	high, on := g.tree.brakes.get(g)
	limit, _ := g.readNumber(g.limitFile())
	if now, _ := g.readNumber(fenceFile); on && limit == b.limit && below(high, now) {
		ctx, cancel := context.WithTimeout(ctx, fenceWait)
		defer cancel()
		_ = g.writeReclaiming(ctx, fenceFile, high)
	}
}

// awaitQueue returns once systemd has written the cgroups that it queued for the last call. It does
// that before it reads the next.
func (b *systemdBus) awaitQueue(ctx context.Context, g Cgroup) {
	ctx, cancel := context.WithTimeout(ctx, brakedStall)
	defer cancel()
	_ = b.call(ctx, "read", g, func(ctx context.Context, conn *sd.Conn, unit string) error { // only the wait matters
		_, err := conn.GetUnitPropertyContext(ctx, unit, "Id")
		return err
	})
}
