package main

import (
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func TestLowPriorityCallsShareTheRateAndDelayNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const qps, calls, interval = 50, 1000, time.Second / 50
		pods := newLimiter(qps, 1)
		objects, began := pods.lowPriority(), time.Now()
		var flood sync.WaitGroup
		for range calls {
			flood.Go(objects.Accept)
		}
		synctest.Wait()
		pods.Accept()
		if waited := time.Since(began); waited > 2*interval {
			t.Errorf("a status write waited %s", waited)
		}
		flood.Wait()
		if took := time.Since(began).Round(interval); took != calls*interval {
			t.Errorf("all calls took %s, want %s", took, calls*interval)
		}
	})
}
