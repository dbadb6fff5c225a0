package executor

import (
	"context"
	"runtime"
	"testing"
	"testing/synctest"
	"time"
)

func TestStepsThatHangKeepOthersWaitingOnlyForATurn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var p pace
		began := time.Now()
		enter := func(after time.Duration) func() {
			t.Helper()
			leave, err := p.enter(t.Context())
			if err != nil || time.Since(began) != after {
				t.Fatalf("entered after %s with %v, want %s", time.Since(began), err, after)
			}
			return leave
		}
		enter(0)()
		for range 3 * runtime.NumCPU() {
			defer enter(0)()
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := p.enter(ctx); err == nil {
			t.Error("one too many was let in")
		}
		enter(turnLength)()
	})
}
