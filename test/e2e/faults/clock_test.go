package faults_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/store"
	"github.com/resizelet/resizelet/store/record"
	"github.com/resizelet/resizelet/test/cluster"
)

// shiftStore moves the stored times, which to the next daemon is a jump of its
// clock the other way. A running daemon measures by the monotonic clock.
func (r *rig) shiftStore(by time.Duration) (shifted int) {
	r.t.Helper()
	db, err := store.Open(storeFile)
	r.Must(err)
	records, bad := db.Load()
	for uid, rec := range records {
		var times []*time.Time
		if rec.Allocation != nil {
			times = append(times, &rec.Allocation.DeferredSince)
		}
		if rec.Progress != nil {
			times = append(times, &rec.Progress.BlockedSince)
		}
		for _, at := range times {
			if !at.IsZero() {
				*at = at.Add(by)
				shifted++
			}
		}
		bad = append(bad, db.Commit(record.Change{UID: uid, Pod: rec}))
	}
	r.Must(errors.Join(append(bad, db.Close())...))
	return shifted
}

func TestClockJumps(t *testing.T) {
	const decade = 10 * 365 * 24 * time.Hour
	for name, by := range map[string]time.Duration{"back": decade, "forward": -decade} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			big := r.cpuShare(60)
			holder, shrinker := idlePod("holder", cpu(big)), idlePod("shrinker", small)
			var waiters []*v1.Pod
			for i := range 3 {
				waiters = append(waiters, idlePod(fmt.Sprint("waiter-", i), small))
			}
			r.begin(append(waiters, holder, shrinker)...)
			enqueue := func(pod *v1.Pod) {
				r.WaitResizePending(r.Resize(pod, cluster.Sizes{app: cpu(big)}), v1.PodReasonDeferred)
			}
			free := r.holdShrink(shrinker)
			enqueue(waiters[0])
			enqueue(waiters[1])

			r.StopAgent()
			if n := r.shiftStore(by); n != 3 {
				t.Fatalf("the store has %d times, want those of two waiters and a held shrink", n)
			}
			r.LaunchAgent(cluster.Settings{})
			enqueue(waiters[2])
			// There is room for one at a time, and they get it in the order in which they asked.
			for _, next := range waiters {
				r.Resize(holder, cluster.Sizes{app: small})
				r.unharmed(holder, next)
				holder = next
			}
			free()
			r.unharmed(shrinker)
			r.converged()
		})
	}
}
