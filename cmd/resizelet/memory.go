package main

import (
	"context"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"google.golang.org/grpc/experimental"
	"google.golang.org/grpc/mem"
)

func init() {
	// gRPC's own pool answers a list of a few dozen containers with a whole megabyte,
	// and keeps that. Above its last size, this one gives what is asked for.
	experimental.SetDefaultBufferPool(mem.NewTieredBufferPool(256, 4<<10, 16<<10, 32<<10))
}

// limitGarbage has a large heap collected sooner than Go would. A burst then leaves
// fewer holes in it, which cannot be given back. A small heap keeps Go's pace, so
// that few resizes meet a collection. It calls itself after each one.
func limitGarbage() {
	const garbage, leastPercent, mostPercent = 4 << 20, 40, 100
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	debug.SetGCPercent(int(min(max(100*garbage/(live[0].Value.Uint64()+1), leastPercent), mostPercent)))
	runtime.AddCleanup(new(*int), func(struct{}) { limitGarbage() }, struct{}{})
}

// giveBackMemory returns to the node what a burst of work has left unused. The
// collector would keep it for as long as the node is idle.
func giveBackMemory(ctx context.Context) {
	const period, burst, quiet = 10 * time.Second, 4 << 20, 2 << 20
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	var atLastTick, atLastReturn uint64
	for tick := time.Tick(period); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
		metrics.Read(sample)
		allocated := sample[0].Value.Uint64()
		if allocated-atLastReturn > burst && allocated-atLastTick < quiet {
			debug.FreeOSMemory()
			atLastReturn = allocated
		}
		atLastTick = allocated
	}
}
