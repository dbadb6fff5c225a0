package main

import (
	"context"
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
