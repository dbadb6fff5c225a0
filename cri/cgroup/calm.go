package cgroup

import (
	"context"
	"time"

	"github.com/resizelet/resizelet/cri/timing"
)

const (
	// sampleInterval is how often AwaitCalm looks. A sample costs some microseconds.
	sampleInterval = 10 * time.Millisecond
	// sampleVouches is the most time that one sample counts for. A daemon that was
	// kept from running has not seen the peaks of that time.
	sampleVouches = 100 * time.Millisecond
)

// AwaitCalm watches whether the group could live under a limit, so that a
// program is not cut down between two of its peaks, or on its way up to one. It
// returns an *InUseError at the first sample that does not fit, and nil after a
// window in which usage did not close in on the limit; at once if the group has
// never used as much.
func (g Group) AwaitCalm(ctx context.Context, limit int64, window time.Duration) error {
	m, err := g.fitting(limit)
	if err != nil || limit <= 0 || below(m.Peak, wholePages(limit)) {
		return err
	}
	v := newVigil(limit, m.Unreclaimable, window)
	for last := time.Now(); !v.over(); {
		if !timing.Sleep(ctx, sampleInterval) {
			return ctx.Err()
		}
		if m, err = g.fitting(limit); err != nil {
			return err
		}
		now := time.Now()
		v.see(m.Unreclaimable, now.Sub(last))
		last = now
	}
	return nil
}

// vigil decides when samples that all fit under a limit are enough.
type vigil struct {
	limit        int64
	window, left time.Duration
	// The highest usage up to the start of this window, and up to now.
	before, highest int64
}

func newVigil(limit, usage int64, window time.Duration) vigil {
	return vigil{limit: limit, window: window, left: window, before: usage, highest: usage}
}

func (v *vigil) over() bool { return v.left <= 0 }

// see takes in a sample. A window in which the highest usage took more than a
// fifth of its room is followed by another: a program that is short of CPU climbs
// slowly. The room only ever shrinks, so that cannot go on for ever.
func (v *vigil) see(usage int64, sinceLast time.Duration) {
	v.highest = max(v.highest, usage)
	v.left -= min(sinceLast, sampleVouches)
	if v.over() && v.highest-v.before > (v.limit-v.before)/5 {
		v.before, v.left = v.highest, v.window
	}
}
