package backoff

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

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
