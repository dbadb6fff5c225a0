package usage

import (
	"context"
	"time"

	"github.com/resizelet/resizelet/actors/core/backoff"
	"github.com/resizelet/resizelet/cri/cgroup"
)

const (
	// Sampling that has gone on for slowAfter slows to once in slowInterval at most.
	slowAfter    = time.Minute
	slowInterval = 100 * time.Millisecond
	// A sample that is later than this counts for no more. A sampler that was kept
	// waiting has not seen the peaks of that time.
	lateSample = 90 * time.Millisecond
)

// Request says what usage must stay under, and for how long.
type Request struct {
	Limit       int64
	Unreclaimed int64 // as for Check
	For         time.Duration
	// Probes must each run once, from start to end, while usage is sampled.
	Probes []Probe
	// TrustPeak ends the sampling at once if PeakFits.
	TrustPeak bool
}

// Verify finds out whether a program could live under a limit, so that it is not
// cut down between two of its peaks, or on its way up to one. It fails as Check
// does at the first sample that does not fit, and returns nil after a window in
// which usage did not close in on the limit.
func (s *Sampler) Verify(ctx context.Context, source Source, w Request) error {
	sample := func() (cgroup.Memory, error) {
		m, err := source.Read(ctx)
		if err == nil {
			err = Check(m, w.Limit, w.Unreclaimed)
		}
		return m, err
	}
	m, err := sample()
	if err != nil || w.For == 0 || w.TrustPeak && PeakFits(m, w.Limit) {
		return err
	}
	probes := s.await(w.Probes)
	defer s.release(probes)
	began := time.Now()
	window := newWindow(w.Limit, m.Unreclaimable, w.For)
	for last, probed := began, false; !window.over() || !probed; {
		interval := source.interval
		if last.Sub(began) >= slowAfter {
			interval = max(interval, slowInterval)
		}
		if !backoff.Sleep(ctx, interval) {
			return ctx.Err()
		}
		probed = s.ran(probes) // first, so that a sample follows the last probe
		if m, err = sample(); err != nil {
			return err
		}
		now := time.Now()
		window.see(m.Unreclaimable, min(now.Sub(last), interval+lateSample))
		last = now
	}
	return nil
}

// window decides when samples that all fit under a limit are enough.
type window struct {
	limit        int64
	length, left time.Duration
	// The highest usage up to the start of this window, and up to now.
	before, highest int64
}

func newWindow(limit, usage int64, length time.Duration) window {
	return window{limit: limit, length: length, left: length, before: usage, highest: usage}
}

func (w *window) over() bool { return w.left <= 0 }

// see takes in a sample. A window in which the highest usage took more than a
// fifth of its room is followed by another: a program that is short of CPU climbs
// slowly. The room only ever shrinks, so that cannot go on for ever.
func (w *window) see(usage int64, covers time.Duration) {
	w.highest = max(w.highest, usage)
	w.left -= covers
	if w.over() && w.highest-w.before > (w.limit-w.before)/5 {
		w.before, w.left = w.highest, w.length
	}
}
