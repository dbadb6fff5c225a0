package soak

import (
	"fmt"
	"syscall"
	"testing"
	"time"
)

// BenchmarkResize is one resize, from the patch to its settled status. It grows
// and shrinks in turns, so half of them free room while others wait. The wall
// time is mostly the disk's, so compare cpu-µs.
func BenchmarkResize(b *testing.B) {
	for _, c := range []struct{ pods, waiting int }{{110, 0}, {1100, 0}, {1100, 1000}} {
		b.Run(fmt.Sprintf("pods=%d/waiting=%d", c.pods, c.waiting), func(b *testing.B) {
			n := startNode(b, unlimitedAPI(), nil)
			names := n.run(c.pods)
			resized, waiting := names[0], names[1:][:c.waiting]
			n.resize(nodeCPU, waiting...)
			n.await(pending, waiting...)

			b.ReportAllocs()
			began, resizes := cpuTime(b), 0
			for ; b.Loop(); resizes++ {
				n.resize(int64(200-resizes%2*100), resized)
				n.await(settled, resized)
			}
			b.ReportMetric(float64((cpuTime(b)-began).Microseconds())/float64(resizes), "cpu-µs/op")
		})
	}
}

func cpuTime(tb testing.TB) time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		tb.Fatal(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}
