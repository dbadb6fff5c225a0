package backoff

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

func TestDelay(t *testing.T) {
	const s = time.Second
	for failures, want := range map[int]time.Duration{-1: 0, 0: 0, 1: s, 2: 2 * s, 3: 4 * s, 4: 7 * s, 40: 7 * s, 1000: 7 * s} {
		if got := (Exponential{First: s, Max: 7 * s}).Delay(failures); got != want {
			t.Errorf("after %d failures: got %s, want %s", failures, got, want)
		}
	}
	if got := (Exponential{First: 10 * s, Max: s}).Delay(1); got != s {
		t.Errorf("the first delay is %s, above the longest", got)
	}
}

func TestRetry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		delays := Exponential{First: time.Second, Max: 3 * time.Second}
		began, tries := time.Now(), 0
		if done := delays.Retry(ctx, func() bool { tries++; return tries == 4 }); !done || time.Since(began) != 6*time.Second {
			t.Errorf("three failures: got %t after %s, want true after 6s", done, time.Since(began))
		}
		if done := delays.Retry(ctx, func() bool { return false }); done || time.Since(began) != time.Minute {
			t.Errorf("no success: got %t after %s, want false when the context ends", done, time.Since(began))
		}
	})
}

func TestSleep(t *testing.T) {
	for name, c := range map[string]struct {
		life, sleep, takes time.Duration
		live               bool
	}{
		"to its end":              {time.Hour, time.Minute, time.Minute, true},
		"cut short":               {time.Second, time.Minute, time.Second, false},
		"until a past moment":     {time.Hour, -time.Second, 0, true},
		"of no length, and ended": {0, 0, 0, false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithTimeout(t.Context(), c.life)
				defer cancel()
				began := time.Now()
				if live := Sleep(ctx, c.sleep); live != c.live || time.Since(began) != c.takes {
					t.Errorf("got %t after %s, want %t after %s", live, time.Since(began), c.live, c.takes)
				}
			})
		})
	}
}

func TestEarlier(t *testing.T) {
	never, soon, late := time.Time{}, time.Unix(1, 0), time.Unix(2, 0)
	for _, c := range [][3]time.Time{{soon, late, soon}, {late, soon, soon}, {never, late, late}, {late, never, late}, {never, never, never}} {
		if got := Earlier(c[0], c[1]); !got.Equal(c[2]) {
			t.Errorf("Earlier(%v, %v) = %v, want %v", c[0], c[1], got, c[2])
		}
	}
}
