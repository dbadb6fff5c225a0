package main

import (
	"context"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// giveBackMemory returns to the node what a burst of work has left unused. The
// collector would keep twice the live heap and more, for as long as the node is idle.
func giveBackMemory(ctx context.Context) {
	const period, burst, calm = 10 * time.Second, 4 << 20, 2 << 20
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	var atLastLook, atLastReturn uint64
	for tick := time.Tick(period); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
		metrics.Read(sample)
		allocated := sample[0].Value.Uint64()
		if allocated-atLastReturn > burst && allocated-atLastLook < calm {
			debug.FreeOSMemory()
			atLastReturn = allocated
		}
		atLastLook = allocated
	}
}
