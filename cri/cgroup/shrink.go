package cgroup

import (
	"context"
	"errors"
	"math"
	"time"

	"golang.org/x/sys/unix"

	"github.com/resizelet/resizelet/actors/core/backoff"
	"github.com/resizelet/resizelet/cri/cgroup/units"
)

const (
	// roundTime bounds one stretch of reclaim, after which usage is judged again.
	roundTime = 500 * time.Millisecond
	// roundPause lets the cgroup run, and the disk work, between two rounds.
	roundPause = 20 * time.Millisecond
	// dirtyPause takes its place while only the disk can bring progress.
	dirtyPause = 250 * time.Millisecond
	// A shrink gives up after this long without progress. Dirty pages get longer:
	// not every kernel's reclaim wakes the flusher threads, which by default
	// write a page within 35 s. A sync would stall every other pod's disk.
	stuckTime      = time.Second
	stuckDirtyTime = 45 * time.Second

	// wideMargin is more than a program can take between a check and the write
	// that follows it, some microseconds later.
	wideMargin = 32 << 20
)

// errAgain means that usage was over the limit at the moment of the write.
var errAgain = errors.New("usage is above the limit")

// Shrink is what lowering a limit cost the cgroup, whether or not it succeeded.
type Shrink struct {
	Reclaimed int64         // bytes by which usage fell meanwhile
	Stall     time.Duration // for how long the pod was frozen, in all
}

// LowerMemory sets a lower memory limit without killing anything. It reclaims
// page cache until usage fits, which can take seconds. If usage cannot fit, the
// old limit stays and the error is an *InUseError. A limit that is not lower is
// simply written.
//
// v1 refuses a limit below usage. v2 kills instead, so there the pod is frozen
// from the last check to the write, unless the margin is wide.
func (g Cgroup) LowerMemory(ctx context.Context, limit int64) (Shrink, error) {
	return g.limitMemory(ctx, limit, Cgroup.record)
}

func (g Cgroup) limitMemory(ctx context.Context, limit int64, recordRaise recorder) (cost Shrink, err error) {
	groups, err := g.limiting(func(r Reading) int64 { return r.Memory })
	for i := 0; err == nil && i < len(groups); i++ {
		err = groups[i].setMemory(ctx, limit, recordRaise, &cost)
	}
	return cost, err
}

func (g Cgroup) setMemory(ctx context.Context, limit int64, recordRaise recorder, cost *Shrink) error {
	now, err := g.readNumber(g.limitFile())
	if err != nil {
		return err
	}
	target := wholePages(limit)
	if !below(target, now) {
		return g.raise(ctx, target, recordRaise)
	}
	s := shrinker{group: g, limit: limit, target: target, cost: cost}
	if g.tree.unified {
		return s.run(ctx, s.writeV2)
	}
	return s.run(ctx, s.writeV1)
}

// shrinker is one attempt to bring a cgroup under a limit.
type shrinker struct {
	group  Cgroup
	limit  int64 // as asked for
	target int64 // as the kernel will hold it
	cost   *Shrink
	lift   func() error // takes the fence down; nil while there is none
}

// run alternates reclaim and finish, until finish no longer says errAgain.
func (s *shrinker) run(ctx context.Context, finish func(context.Context) error) (err error) {
	first, err := s.group.fitting(s.limit)
	if err != nil {
		return err
	}
	defer func() {
		if s.lift != nil {
			err = errors.Join(err, s.lift())
		}
		if last, err := s.group.usage(); err == nil && first.Usage > s.target {
			s.cost.Reclaimed += max(first.Usage-last, 0)
		}
	}()
	lowest, progressed := int64(math.MaxInt64), time.Now()
	for round, m := 0, first; ; round++ {
		if err := s.reclaim(ctx, m, round); err != nil {
			return err
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := finish(ctx); !errors.Is(err, errAgain) {
			return err
		}
		pause := roundPause
		if round > 1 && m.Unreclaimable+m.dirty > s.target {
			pause = dirtyPause
		}
		if !backoff.Sleep(ctx, pause) {
			return ctx.Err()
		}
		if m, err = s.group.fitting(s.limit); err != nil {
			return err
		}
		timeout := stuckTime
		if m.dirty > 0 && m.Usage-m.dirty <= s.target {
			timeout = stuckDirtyTime
		}
		if m.Usage < lowest-1<<20 {
			lowest, progressed = m.Usage, time.Now()
		} else if time.Since(progressed) > timeout {
			usage := max(m.Usage, s.target+1)
			return &InUseError{Limit: s.limit, Usage: usage, Unreclaimed: usage - m.Unreclaimable}
		}
	}
}

// reclaim pushes a v2 cgroup's usage somewhat below the target, so that it still
// fits a moment later. memory.reclaim has no side effects and is tried first.
// memory.high also holds back a program that refills the cache as fast as it is
// dropped, and serves kernels from before 5.19.
func (s *shrinker) reclaim(ctx context.Context, m Memory, round int) error {
	g := s.group
	if !g.tree.unified || round == 0 && m.Usage <= s.target {
		return nil
	}
	goal := wholePages(s.target - min((s.target-m.Unreclaimable)/4, 4<<20<<min(round, 8)))
	limited, cancel := context.WithTimeout(ctx, roundTime)
	defer cancel()
	var err error
	switch {
	case round < 2 && g.has("memory.reclaim"):
		err = g.writeReclaiming(limited, "memory.reclaim", max(m.Usage-goal, 0))
	case g.level == qosLevel: // a fence here would slow every pod
		return nil
	default:
		if s.lift == nil {
			if s.lift, err = g.prepareFence(ctx); err != nil {
				return err
			}
		}
		err = g.writeReclaiming(limited, fenceFile, goal)
	}
	if errors.Is(err, unix.EAGAIN) || errors.Is(err, unix.EINTR) { // less than asked for
		return nil
	}
	return err
}

// check returns errAgain unless all that the cgroup uses fits.
func (s *shrinker) check() error {
	usage, err := s.group.usage()
	if err == nil && usage > s.target {
		return errAgain
	}
	return err
}

func (s *shrinker) writeV1(ctx context.Context) error {
	g := s.group
	return g.change(ctx, func(values *Reading) error {
		values.Memory = s.target
		old, err := g.readNumber(g.limitFile())
		if err != nil {
			return err
		}
		withSwap, err := g.readMemsw()
		if err != nil {
			return err
		}
		limited, cancel := context.WithTimeout(ctx, roundTime)
		defer cancel()
		err = g.writeReclaiming(limited, g.limitFile(), s.target)
		// A cgroup that was allowed no swap must not get the difference as swap.
		if err == nil && withSwap == old && old != units.None {
			if err = g.writeReclaiming(limited, memswFile, s.target); err != nil {
				if err := g.writeNumber(g.limitFile(), old); err != nil {
					return err
				}
			}
		}
		if errors.Is(err, unix.EBUSY) || errors.Is(err, unix.EINTR) {
			return errAgain
		}
		return err
	})
}

func (s *shrinker) writeV2(ctx context.Context) error {
	g := s.group
	if err := s.check(); err != nil { // spares a stall that could not succeed
		return err
	}
	write := func() error {
		if err := s.check(); err != nil {
			return err
		}
		return g.writeNumber(g.limitFile(), s.target)
	}
	return g.change(ctx, func(values *Reading) error {
		values.Memory = s.target
		m, err := g.Memory()
		if err != nil {
			return err
		}
		// No limit is worth stopping every pod for. A freeze is not free for one
		// either: it fails epoll_wait and a timed recv with EINTR.
		if g.level == qosLevel || m.farBelow(s.target) {
			return write()
		}
		stall, err := g.whileStill(ctx, write)
		s.cost.Stall += stall
		return err
	})
}

// farBelow reports whether the kernel could meet the limit by dropping clean
// page cache, whatever the cgroup takes in the next moment.
func (m Memory) farBelow(limit int64) bool {
	return limit-m.Unreclaimable-m.dirty >= wideMargin || m.Peak != units.None && m.Peak <= limit/2
}
