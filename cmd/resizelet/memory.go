package main

import (
	"context"
	"runtime/debug"
	"runtime/metrics"
	"time"

	"google.golang.org/grpc/experimental"
	"google.golang.org/grpc/mem"

	"github.com/resizelet/resizelet/actors/core/backoff"
)

func init() {
	// gRPC's own pool answers a list of a few dozen containers with a whole megabyte,
	// and keeps that. Above its last size, this one gives what is asked for.
	experimental.SetDefaultBufferPool(mem.NewTieredBufferPool(256, 4<<10, 16<<10, 32<<10))
}

// giveBackMemory returns to the node what a burst of work has left unused. The
// collector would keep it for as long as the node is idle.
func giveBackMemory(ctx context.Context) {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	var allocations allocationRate
	for backoff.Sleep(ctx, 10*time.Second) {
		if metrics.Read(sample); allocations.burstEnded(sample[0].Value.Uint64()) {
			debug.FreeOSMemory()
		}
	}
}

// allocationRate follows the bytes that are allocated in each period.
type allocationRate struct{ total, peak uint64 }

// burstEnded takes the total at the end of a period. What an idle node allocates
// grows with its pods, so a burst is over when the rate has fallen well below its peak.
func (r *allocationRate) burstEnded(total uint64) bool {
	const smallestBurst = 8 << 20
	rate := total - r.total
	r.total, r.peak = total, max(r.peak, rate)
	if r.peak < smallestBurst || rate > r.peak/4 {
		return false
	}
	r.peak = 0
	return true
}
