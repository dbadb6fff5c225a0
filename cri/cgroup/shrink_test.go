package cgroup

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"testing"
	"time"
)

func (f fixture) lower(g Cgroup, limit int64) Shrink {
	f.Helper()
	cost, err := g.LowerMemory(f.Context(), limit)
	f.must(err)
	f.wantLimit(g, limit)
	return cost
}

// awaitHeld waits until the kernel's statistics show about so much as unreclaimable.
func (f fixture) awaitHeld(g Cgroup, held int64) {
	f.Helper()
	f.eventually("the statistics to catch up", func() bool { return f.memory(g).Unreclaimable > held-2*mi })
}

// wantInUse checks for the contract's message, with a figure close to held.
func (f fixture) wantInUse(err error, limit, held int64) {
	f.Helper()
	var inUse *InUseError
	if !errors.As(err, &inUse) || inUse.Limit != limit || inUse.Usage < held-2*mi || inUse.Usage > held+8*mi {
		f.Fatalf("got %v, want a refusal of %d because of about %d", err, limit, held)
	}
	if !regexp.MustCompile(`memory limit \(\d+\) below current usage`).MatchString(err.Error()) {
		f.Fatalf("clients would not recognise %q", err)
	}
}

func TestShrinkThroughDirtyPageCache(t *testing.T) {
	eachDriver(t, func(f fixture) {
		f.withCache(func() error {
			g, w := f.running(256 * mi)
			w.do(order{Verb: fill, Size: 96 * mi, Path: f.diskFile()})
			before := f.memory(g)
			if before.Unreclaimable > 8*mi {
				f.Fatalf("page cache is counted as %+v", before)
			}
			cost := f.lower(g, 32*mi)
			f.lower(g.pod(), 32*mi)
			f.wantUnharmed(g, w)
			if before.Usage < 96*mi || cost.Reclaimed < 64*mi {
				return fmt.Errorf("%d of %d bytes were reported as reclaimed, want at least 64Mi of 96Mi", cost.Reclaimed, before.Usage)
			}
			return nil
		})
	})
}

func TestShrinkWhileTheCacheIsRefilled(t *testing.T) {
	eachDriver(t, func(f fixture) {
		g, w := f.running(256 * mi)
		w.do(order{Verb: scan, Size: 1024 * mi, Path: f.diskFile()})
		f.eventually("the cache to fill", func() bool { return f.memory(g).Usage > 200*mi })
		f.lower(g, 48*mi)
		f.wantUnharmed(g, w)
	})
}

func TestShrinkTakesMemoryThatWasLentBack(t *testing.T) {
	eachDriver(t, func(f fixture) {
		g, w := f.running(256 * mi)
		w.do(order{Verb: take, Size: 64 * mi})
		w.order(lend)
		f.lower(g, 32*mi)
		f.wantUnharmed(g, w)
	})
}

func TestShrinkIsHeldByWhatCannotBeReclaimed(t *testing.T) {
	eachDriver(t, func(f fixture) {
		for kind, sizes := range map[verb]struct{ held, limit int64 }{
			take:  {48 * mi, 32 * mi},
			share: {48 * mi, 32 * mi},
			lock:  {7 * mi, 4 * mi}, // within the usual RLIMIT_MEMLOCK
		} {
			f.Log(kind)
			f.withCache(func() error {
				g, w := f.running(256 * mi)
				w.do(order{Verb: fill, Size: 16 * mi, Path: f.diskFile()})
				w.do(order{Verb: kind, Size: sizes.held, Path: f.diskFile()})
				for _, g := range []Cgroup{g, g.pod()} {
					f.awaitHeld(g, sizes.held)
					_, err := g.LowerMemory(f.Context(), sizes.limit)
					f.wantInUse(err, sizes.limit, sizes.held)
					f.wantInUse(g.RaiseMemory(f.Context(), sizes.limit), sizes.limit, sizes.held)
					f.wantLimit(g, 256*mi)
				}
				left := f.memory(g).Usage
				w.order(free)
				f.lower(g, sizes.limit)
				f.wantUnharmed(g, w)
				if left < sizes.held+16*mi {
					return fmt.Errorf("a hopeless shrink cost the workload its cache: %d bytes are left", left)
				}
				return nil
			})
		}
	})
}

func TestFilesInMemoryHoldAPodAfterTheirContainer(t *testing.T) {
	eachDriver(t, func(f fixture) {
		g, w := f.running(256 * mi)
		file := unique("/run/cgroup-test-")
		f.Cleanup(func() { _ = os.Remove(file) })
		w.do(order{Verb: fill, Size: 48 * mi, Path: file})
		w.kill()
		f.awaitHeld(g.pod(), 48*mi)
		_, err := g.pod().LowerMemory(f.Context(), 32*mi)
		f.wantInUse(err, 32*mi, 48*mi)
		f.must(os.Remove(file))
		f.lower(g.pod(), 32*mi)
	})
}

func TestShrinkGrantsNoSwap(t *testing.T) {
	eachDriver(t, func(f fixture) {
		g, _ := f.running(256 * mi)
		for _, limit := range []int64{64 * mi, 128 * mi} {
			f.lower(g, limit)
			if withSwap, err := g.readMemsw(); err != nil || g.has(memswFile) && withSwap != limit {
				f.Errorf("memory and swap together are limited to %d (%v), want %d", withSwap, err, limit)
			}
		}
	})
}

func TestCancelledShrinkChangesNothing(t *testing.T) {
	eachDriver(t, func(f fixture) {
		g, w := f.running(256 * mi)
		ctx, cancel := context.WithCancel(f.Context())
		cancel()
		if _, err := g.LowerMemory(ctx, 64*mi); !errors.Is(err, context.Canceled) {
			f.Errorf("got %v, want the context's error", err)
		}
		f.wantLimit(g, 256*mi)
		f.wantUnharmed(g, w)
	})
}

func TestAWideMarginNeedsNoFreeze(t *testing.T) {
	onV2(t, func(f fixture) {
		g, w := f.running(256 * mi)
		w.do(order{Verb: take, Size: 64 * mi})
		f.awaitHeld(g, 64*mi)
		if stall := f.lower(g, 112*mi).Stall; stall != 0 {
			f.Errorf("with 48Mi to spare the pod was frozen for %s", stall)
		}
		if f.lower(g, 80*mi).Stall == 0 {
			f.Error("with 16Mi to spare the pod was not frozen")
		}
		f.wantUnharmed(g, w)
	})
}

// The shrink runs in a process that the kernel kills for a sync.
func TestShrinkNeverSyncsTheHost(t *testing.T) {
	eachDriver(t, func(f fixture) {
		g, w := f.running(256 * mi)
		w.do(order{Verb: pin, Size: 24 * mi, Path: f.diskFile()})
		f.start().do(order{Verb: lowerUnsynced, Path: g.path, Size: 16 * mi, Options: f.options})
		f.wantUnharmed(g, w)
	})
}

func TestShrinkAmidBurstsKillsNothing(t *testing.T) {
	eachDriver(t, func(f fixture) {
		g, w := f.running(256 * mi)
		// Clean cache is the room for the one page that may be under way at the write.
		w.do(order{Verb: lock, Size: mi / 4, Path: f.diskFile()})
		w.order(free)
		w.do(order{Verb: burst, Size: 32 * mi, Path: g.file(g.limitFile())})
		var written, refused int
		var longest time.Duration
		each := 25
		if testing.Short() {
			each = 5
		}
		for end := time.Now().Add(3 * timeout); written < each || refused < each; {
			if time.Now().After(end) {
				f.Fatalf("only %d shrinks were written and %d refused", written, refused)
			}
			// However fast the machine, this homes in on the moment when usage passes the limit.
			level := min(max(16+2*int64(written-refused), 8), 24) * mi
			f.eventually("a burst", func() bool { return f.memory(g).Usage > level })
			cost, err := g.LowerMemory(f.Context(), 20*mi)
			longest = max(longest, cost.Stall)
			if _, ok := errors.AsType[*InUseError](err); ok {
				refused++
				f.wantLimit(g, 256*mi)
			} else {
				written++
				f.must(err)
				f.wantLimit(g, 20*mi)
				f.must(g.RaiseMemory(f.Context(), 256*mi))
			}
			f.wantUnharmed(g, w)
		}
		f.Logf("%d written, %d refused, longest stall %s", written, refused, longest)
		if f.tree.unified != (longest > 0) {
			f.Errorf("the longest stall is %s; only v2 has one", longest)
		}
	})
}

func TestAMeterSeesABurstBetweenTwoReadings(t *testing.T) {
	eachDriver(t, func(f fixture) {
		g, w := f.running(256 * mi)
		meter := g.Meter()
		defer meter.Close()
		read := func() Memory { m, err := meter.Read(); f.must(err); return m }
		if read(); meter.peak < 0 {
			f.Skip("this kernel has no peak that can be reset")
		}
		w.do(order{Verb: take, Size: 48 * mi})
		w.order(free)
		f.eventually("the statistics to catch up", func() bool { return f.memory(g).Unreclaimable < 16*mi })
		if m := read(); m.Unreclaimable < 46*mi {
			f.Errorf("after a burst of 48Mi the meter reads %+v", m)
		}
		if m := read(); m.Unreclaimable > 16*mi || m.Peak < 48*mi {
			f.Errorf("the next reading is %+v, want the burst in Peak alone", m)
		}
		w.do(order{Verb: fill, Size: 48 * mi, Path: f.diskFile()})
		if m := read(); m.Unreclaimable > 16*mi {
			f.Errorf("page cache is taken for a burst: %+v", m)
		}
	})
}
