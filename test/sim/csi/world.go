// Package csi simulates the plan of CSI volumes against drivers, a disk and an API that
// are fakes, on a clock of its own. A seed first injects faults and checks that nothing
// unsafe happens, then heals them and demands that all is done and nothing is left.
package csi

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"sort"
	"strings"
	"time"
)

// invariant is a promise of docs/volumes.md.
type invariant string

const (
	oneCall       invariant = "a volume has one call in flight"
	inOrder       invariant = "attach, stage and publish come in order, and are undone in reverse"
	staysInUse    invariant = "a volume leaves volumesInUse only once it is unstaged"
	servesPods    invariant = "a pod runs only on a mounted volume"
	sharesRightly invariant = "pods share a volume only as its access mode and labels allow"
	drains        invariant = "a driver stops at shutdown only once its volumes are unstaged"
	isolated      invariant = "a driver that hangs delays only its own volumes"
	converges     invariant = "once faults stop, every volume is published and expanded"
	leavesNothing invariant = "no mount, staging or record outlives its pods"
)

// sabotage is a bug put in the plan's surroundings, to show that the checks can fail.
type sabotage uint8

const (
	noSabotage        sabotage = iota
	trustsTimeouts             // a call that timed out counts as not made
	forgetsStagings            // only the pods' directories are read at start
	trustsAStaleNode           // volumesInUse is read while a write is in flight
	skipsAttachment            // every volume counts as attached
	ignoresAccessMode          // ReadWriteOncePod is left to the scheduler
	answersEarly               // a step is reported before its call has ended
	sharesOneWorker            // calls to all drivers take turns
	neverWakes                 // timers are lost
	assumesMounted             // a record counts as a mount after a reboot
)

type violation struct {
	invariant invariant
	detail    string
}

func (v *violation) String() string { return fmt.Sprintf("%q: %s", v.invariant, v.detail) }

type event struct {
	at  time.Time
	run func()
}

// world is all that outlives the daemon.
type world struct {
	rand     *rand.Rand
	sabotage sabotage
	trace    *strings.Builder // nil unless one is wanted
	now      time.Time
	events   []event // by time
	// faulty lets calls fail and hang by themselves.
	faulty bool

	drivers []*driver
	volumes []*volume
	pods    []*pod
	api     api
	daemon  *daemon // nil while none runs
}

func (w *world) after(d time.Duration, run func()) {
	at := w.now.Add(d)
	i := sort.Search(len(w.events), func(i int) bool { return w.events[i].at.After(at) })
	w.events = slices.Insert(w.events, i, event{at, run})
}

// pass lets time go by, and checks the invariants after each event.
func (w *world) pass(d time.Duration) {
	end := w.now.Add(d)
	for len(w.events) > 0 && !w.events[0].at.After(end) {
		e := w.events[0]
		w.events, w.now = w.events[1:], e.at
		e.run()
		w.checkSafety()
	}
	w.now = end
}

func (w *world) chance(p float64) bool { return w.rand.Float64() < p }

// latency is mostly short, with a tail in which other things overtake.
func (w *world) latency() time.Duration {
	if w.chance(0.1) {
		return w.upTo(time.Second)
	}
	return w.upTo(20 * time.Millisecond)
}

func (w *world) upTo(d time.Duration) time.Duration {
	return 1 + time.Duration(w.rand.Int64N(int64(d)))
}

func pick[T any](w *world, from []T) T { return from[w.rand.IntN(len(from))] }

func (w *world) log(format string, args ...any) {
	if w.trace != nil {
		fmt.Fprintf(w.trace, "%s %s\n", w.now.Format("15:04:05.000"), fmt.Sprintf(format, args...))
	}
}

func (w *world) require(holds bool, i invariant, format string, args ...any) {
	if !holds {
		panic(&violation{i, fmt.Sprintf(format, args...)})
	}
}

func (w *world) checkSafety() {
	for _, v := range w.volumes {
		if v.staged && v.attaches() {
			w.require(slices.Contains(w.api.inUse, v.name), staysInUse, "%s is staged", v)
			w.require(v.attached, staysInUse, "%s is detached while staged", v)
		}
	}
	for _, p := range w.pods {
		for _, m := range p.mounts {
			w.require(p.state != running || m.published, servesPods, "%s has no mount of %s", p.uid, m.volume)
		}
	}
}
