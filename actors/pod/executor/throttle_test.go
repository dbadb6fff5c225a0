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
		var p throttle
		began := time.Now()
		acquire := func(after time.Duration) func() {
			t.Helper()
			release, err := p.acquire(t.Context())
			if err != nil || time.Since(began) != after {
				t.Fatalf("entered after %s with %v, want %s", time.Since(began), err, after)
			}
			return release
		}
		acquire(0)()
		for range 3 * runtime.NumCPU() {
			defer acquire(0)()
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := p.acquire(ctx); err == nil {
			t.Error("one too many was let in")
		}
		acquire(turnLength)()
	})
}
