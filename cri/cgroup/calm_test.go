package cgroup

import (
	"testing"
	"time"
)

func TestAWatchLastsUntilUsageIsSteady(t *testing.T) {
	const limit, window = 100 * mi, 5 * time.Second
	// climb takes perSecond from the given moment on, up to top.
	climb := func(from time.Duration, perSecond, top int64) func(time.Duration) int64 {
		return func(at time.Duration) int64 { return min(int64(max(at-from, 0).Seconds()*float64(perSecond)), top) }
	}
	for name, c := range map[string]struct {
		usage  func(at time.Duration) int64
		every  time.Duration
		passes time.Duration // 0 if the watch must still be on when usage exceeds the limit
	}{
		"steady just under the limit": {func(time.Duration) int64 { return limit - 1 }, sampleInterval, window},
		"falling":                     {func(at time.Duration) int64 { return limit - climb(0, 10*mi, limit)(at) }, sampleInterval, window},
		"a slow leak, far off":        {climb(0, mi, 150*mi), sampleInterval, window},
		"a slow climb to a peak":      {climb(2*time.Second, 10*mi, 150*mi), sampleInterval, 0},
		"a climb that levels off":     {climb(0, 10*mi, 70*mi), sampleInterval, 3 * window},
		"peaks that fit":              {func(at time.Duration) int64 { return int64(at/time.Second%2) * 90 * mi }, sampleInterval, 2 * window},
		"a daemon that seldom runs":   {climb(0, 0, 0), 4 * sampleVouches, 4 * window},
	} {
		t.Run(name, func(t *testing.T) {
			var at time.Duration
			for v := newVigil(limit, c.usage(0), window); !v.over(); v.see(c.usage(at), c.every) {
				if at += c.every; c.usage(at) > limit || at > time.Hour {
					at = 0
					break
				}
			}
			if at != c.passes {
				t.Errorf("the watch passed after %s, want %s (0s is never)", at, c.passes)
			}
		})
	}
}
