// Package backoff has the retry delays, waits and deadlines that every layer needs.
package backoff

import (
	"context"
	"time"
)

// Exponential is a delay that starts at First and doubles up to Max.
type Exponential struct{ First, Max time.Duration }

// Delay is the wait after so many failures in a row: none after 0, First after 1.
func (e Exponential) Delay(failures int) time.Duration {
	switch doublings := failures - 1; {
	case doublings < 0:
		return 0
	case e.First > e.Max>>doublings: // shifting First instead could overflow
		return e.Max
	default:
		return e.First << doublings
	}
}

// Retry calls try at once, and again after each delay, until try reports that
// it is done. It returns false if ctx ends first.
func (e Exponential) Retry(ctx context.Context, try func() (done bool)) bool {
	for failures := 1; !try(); failures++ {
		if !Sleep(ctx, e.Delay(failures)) {
			return false
		}
	}
	return true
}

// Sleep waits for d, or until ctx ends. It reports whether ctx is still live.
func Sleep(ctx context.Context, d time.Duration) bool {
	if d > 0 {
		select {
		case <-ctx.Done():
		case <-time.After(d):
		}
	}
	return ctx.Err() == nil
}

// Earlier returns the deadline that comes first. The zero time means never.
func Earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
