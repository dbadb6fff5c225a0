package usage

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/resizelet/resizelet/cri/cgroup"
	"github.com/resizelet/resizelet/cri/cgroup/units"
)

const (
	mi    = int64(1 << 20)
	limit = 100 * mi
)

// program is a source whose usage follows from the time since it was made.
func program(s *Sampler, usage func(at time.Duration) int64) Source {
	began := time.Now()
	return s.Cgroup(func() (cgroup.Memory, error) {
		used := usage(time.Since(began))
		return cgroup.Memory{Usage: used, Unreclaimable: used, Peak: units.None}, nil
	})
}

func steady(used int64) func(time.Duration) int64 { return func(time.Duration) int64 { return used } }

// passesAfter returns how long a watch took to pass, or 0 if usage failed it.
func passesAfter(t *testing.T, s *Sampler, source Source, w Request) time.Duration {
	began := time.Now()
	err := s.Verify(t.Context(), source, w)
	if _, inUse := errors.AsType[*cgroup.InUseError](err); inUse {
		return 0
	} else if err != nil {
		t.Fatal(err)
	}
	return time.Since(began).Round(time.Second)
}

func TestAWatchLastsUntilUsageIsSteady(t *testing.T) {
	const window = 5 * time.Second
	// climb takes perSecond from the given moment on, up to top.
	climb := func(from time.Duration, perSecond, top int64) func(time.Duration) int64 {
		return func(at time.Duration) int64 { return min(int64(max(at-from, 0).Seconds()*float64(perSecond)), top) }
	}
	for name, c := range map[string]struct {
		usage  func(at time.Duration) int64
		passes time.Duration // 0 if the watch must fail
	}{
		"steady, with just the headroom": {steady(limit - 4*mi), window},
		"steady in the headroom":         {steady(limit - 4*mi + 1), 0},
		"falling":                        {func(at time.Duration) int64 { return 96*mi - climb(0, 10*mi, 96*mi)(at) }, window},
		"a slow leak, far off":           {climb(0, mi, 150*mi), window},
		"a slow climb to a peak":         {climb(2*time.Second, 10*mi, 150*mi), 0},
		"a climb that levels off":        {climb(0, 10*mi, 70*mi), 3 * window},
		"peaks that fit":                 {func(at time.Duration) int64 { return int64(at/time.Second%2) * 90 * mi }, 2 * window},
		"a daemon that seldom runs":      {func(time.Duration) int64 { time.Sleep(390 * time.Millisecond); return 0 }, 4 * window},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := NewSampler()
				if got := passesAfter(t, s, program(s, c.usage), Request{Limit: limit, For: window}); got != c.passes {
					t.Errorf("the watch passed after %s, want %s (0s is never)", got, c.passes)
				}
			})
		})
	}
}

func TestAWatchSeesOneWholeRunOfEachProbe(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := NewSampler()
		liveness, readiness := Probe{"a", "Liveness"}, Probe{"a", "Readiness"}
		for _, run := range []struct {
			probe      Probe
			ends, took time.Duration
		}{
			{liveness, time.Second, 2 * time.Second}, // it began before the watch
			{readiness, 10 * time.Second, time.Second},
			{Probe{"b", "Liveness"}, 20 * time.Second, time.Second},
			{liveness, 30 * time.Second, time.Second},
		} {
			time.AfterFunc(run.ends, func() { s.Probed(run.probe, run.took) })
		}
		w := Request{Limit: limit, For: time.Second, Probes: []Probe{liveness, readiness}}
		if got := passesAfter(t, s, program(s, steady(mi)), w); got != 30*time.Second {
			t.Errorf("the watch passed after %s, want 30s", got)
		}
		if len(s.waiting) > 0 {
			t.Error("a watch that is over still waits for probes")
		}
	})
}

func TestThePeakEndsAWatchOnlyIfItIsTrustedAndFits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, c := range []struct {
			peak    int64
			trusted bool
			takes   time.Duration
		}{{96 * mi, true, 0}, {97 * mi, true, time.Second}, {mi, false, time.Second}, {units.None, true, time.Second}} {
			s, began := NewSampler(), time.Now()
			source := s.Cgroup(func() (cgroup.Memory, error) { return cgroup.Memory{Peak: c.peak}, nil })
			if err := s.Verify(t.Context(), source, Request{Limit: limit, For: time.Second, TrustPeak: c.trusted}); err != nil || time.Since(began) != c.takes {
				t.Errorf("%+v: the watch took %s (%v)", c, time.Since(began), err)
			}
		}
	})
}

func TestWhatAReclaimLeftCountsUntilItGoes(t *testing.T) {
	const unreclaimed = 60 * mi
	for m, fits := range map[cgroup.Memory]bool{
		{Usage: 500 * mi, Unreclaimable: 50 * mi}: false,
		{Usage: 500 * mi, Unreclaimable: 30 * mi}: true,
		{Usage: 90 * mi, Unreclaimable: 50 * mi}:  true,
	} {
		if err := Check(m, limit, unreclaimed); (err == nil) != fits {
			t.Errorf("%+v gives %v, want it to fit: %t", m, err, fits)
		}
	}
}

func TestSamplingIsBounded(t *testing.T) {
	for name, c := range map[string]struct {
		watches  int
		from     time.Duration
		min, max int64 // samples in the next 10 s
	}{
		"one new watch":    {1, 0, 990, 1010},
		"one old watch":    {1, 2 * time.Minute, 90, 110},
		"a node's watches": {220, time.Second, 4900, 5100},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var (
					samples atomic.Int64
					all     sync.WaitGroup
				)
				ctx, cancel := context.WithCancel(t.Context())
				s := NewSampler()
				source := program(s, func(time.Duration) int64 { samples.Add(1); return 0 })
				for range c.watches {
					all.Go(func() { _ = s.Verify(ctx, source, Request{Limit: limit, For: 24 * time.Hour}) })
				}
				time.Sleep(c.from)
				samples.Store(0)
				time.Sleep(10 * time.Second)
				if n := samples.Load(); n < c.min || n > c.max {
					t.Errorf("%d samples were taken in 10 s, want %d to %d", n, c.min, c.max)
				}
				cancel()
				all.Wait()
			})
		})
	}
}
