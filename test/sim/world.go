// Package sim drives the real routes, pod core, planner, ledger and status outbox against
// a fake runtime, kernel, disk and API. One goroutine runs a queue of events on a clock
// of its own, and a seed decides everything, so any failure can be replayed.
//
// A run feeds in random inputs and faults while it checks the invariants after
// every event. Then it heals, and demands that every pod converge.
package sim

import (
	"cmp"
	"fmt"
	"hash"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/resizelet/resizelet/actors/allocator/topology"
	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/pod/plan"
)

// world is one node, its API, and the daemon if that is up.
type world struct {
	seed   uint64
	rand   *rand.Rand
	now    time.Time
	events []event // latest first
	trace  *strings.Builder
	digest hash.Hash64

	config      plan.Config
	assigner    *topology.Assigner // nil unless the CPU policy is static
	hasDevices  bool
	node        plan.Node
	allocatable resources.Requests
	pods        []*pod
	serial      int // of the last ID or resource version
	daemon      *daemon

	faultConfig
	sabotage  sabotage
	storeLost bool
	// crashIn is how many more events the daemon lives, if positive.
	crashIn int
}

type event struct {
	at time.Time
	do func()
}

var epoch = time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)

func newWorld(seed uint64, traced bool) *world {
	w := &world{seed: seed, rand: rand.New(rand.NewPCG(seed, 0)), now: epoch}
	if traced {
		w.trace = &strings.Builder{}
	}
	return w
}

// after runs do later. Events that are due together keep their order.
func (w *world) after(d time.Duration, do func()) {
	at := w.now.Add(max(d, 0))
	i, _ := slices.BinarySearchFunc(w.events, at, func(e event, at time.Time) int { return at.Compare(e.at) })
	w.events = slices.Insert(w.events, i, event{at, do})
}

// mostEvents is far more than any stretch of a run takes, unless it spins.
const mostEvents = 200_000

// pass lets time go by.
func (w *world) pass(d time.Duration) {
	until := w.now.Add(d)
	for n := 0; len(w.events) > 0 && !w.events[len(w.events)-1].at.After(until); n++ {
		if n == mostEvents {
			w.violate(converges, "the daemon spins")
		}
		e := w.events[len(w.events)-1]
		w.events, w.now = w.events[:len(w.events)-1], e.at
		e.do()
		w.checkReserved()
		if w.crashIn--; w.crashIn == 0 {
			w.crash()
		}
	}
	w.now = until
}

func (w *world) next() int {
	w.serial++
	return w.serial
}

func (w *world) chance(percent int) bool { return w.rand.IntN(100) < percent }

func (w *world) upTo(d time.Duration) time.Duration {
	return 1 + time.Duration(w.rand.Int64N(int64(d)))
}

func pick[T any](w *world, from ...T) T { return from[w.rand.IntN(len(from))] }

// latency spans three orders of magnitude, so that anything can overtake anything.
func (w *world) latency() time.Duration {
	if w.slow && w.chance(3) {
		return w.upTo(400 * time.Millisecond)
	}
	return w.upTo(pick(w, 100*time.Microsecond, time.Millisecond, 10*time.Millisecond))
}

// log adds a line to the trace. Only a replay keeps one, so whatever is costly
// to put in words is passed as a lazy.
func (w *world) log(p *pod, format string, args ...any) {
	if w.trace == nil {
		return
	}
	who := "node"
	if p != nil {
		who = string(p.uid)
	}
	fmt.Fprintf(w.trace, "%10.4f %-4s %s\n", w.now.Sub(epoch).Seconds(), who, fmt.Sprintf(format, args...))
}

type lazy func() string

func (l lazy) String() string { return l() }

// violation is a broken invariant. It ends the run as a panic.
type violation struct {
	invariant invariant
	what      string
	panicked  bool
}

func (v *violation) String() string {
	return fmt.Sprintf("invariant %d (%s): %s", v.invariant, v.invariant, v.what)
}

func (w *world) violate(broken invariant, format string, args ...any) {
	panic(&violation{invariant: broken, what: fmt.Sprintf(format, args...)})
}

// attempt runs a story, and returns what it broke, if anything.
func (w *world) attempt(story func(*world)) (v *violation) {
	defer func() {
		if cause := recover(); cause != nil {
			v, _ = cause.(*violation)
			v = cmp.Or(v, &violation{isolated, fmt.Sprintf("panic: %v\n%s", cause, debug.Stack()), true})
			w.log(nil, "BROKEN %s", v)
		}
	}()
	story(w)
	return nil
}
