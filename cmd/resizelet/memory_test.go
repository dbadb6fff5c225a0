package main

import (
	"runtime"
	"runtime/metrics"
	"testing"
	"time"
)

func TestTheCollectorsPaceFollowsTheHeap(t *testing.T) {
	await := func(what string, want func(percent uint64) bool) {
		t.Helper()
		percent := []metrics.Sample{{Name: "/gc/gogc:percent"}}
		for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); {
			runtime.GC()
			if metrics.Read(percent); want(percent[0].Value.Uint64()) {
				return
			}
		}
		t.Fatalf("GOGC stays at %d with %s", percent[0].Value.Uint64(), what)
	}
	limitGarbage()
	large := make([]byte, 64<<20)
	await("a large heap", func(percent uint64) bool { return percent == 40 })
	runtime.KeepAlive(large)
	await("a small heap", func(percent uint64) bool { return percent > 40 && percent <= 100 })
}
