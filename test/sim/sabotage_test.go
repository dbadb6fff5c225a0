package sim

import "testing"

// Each of these bugs must be caught, and as a breach of the right invariant.
func TestChecksBite(t *testing.T) {
	for _, c := range []struct {
		name   string
		bug    sabotage
		breaks invariant
	}{
		{"room is released before a shrink is in force", releasesEarly, reservesRequests},
		{"more is granted than the node has", overcommits, reservesRequests},
		{"a grant is given out before it is stored", answersUnstored, reservesRequests},
		{"status repeats the API's copy", trustsTheAPI, tellsTruth},
		{"the runtime is never told", dropsUpdates, tellsTruth},
		{"status writes overtake each other", reordersStatus, movesOn},
		{"a stale spec is believed", believesOldSpecs, movesOn},
		{"containers start at the desired size", startsAtDesired, startsAllocated},
		{"the pod's cgroup is not raised", skipsPodGroup, startsAllocated},
		{"pods are killed without a list", killsUnlisted, killsNothing},
		{"the intent to restart is not stored", forgetsProgress, killsNothing},
		{"readiness is lost with the daemon", forgetsReadiness, killsNothing},
		{"memory is cut with no watch", skipsTheWatch, killsNothing},
		{"a program shrinks without being told", losesHooks, killsNothing},
		{"a hook's last run has an old size", losesHooks, converges},
		{"nothing is retried", sleepsThroughRetry, converges},
		{"a finished pod keeps its room", ignoresFinishedPods, converges},
		{"a CPU is given out before others have left it", leavesCPUsEarly, oneOwner},
		{"one pod's hang holds up all", sharesOneWorker, isolated},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			const seeds = 5000
			for seed := range uint64(seeds) {
				w := newWorld(seed, false)
				w.sabotage = c.bug
				if v := w.attempt(randomStory); v != nil && v.invariant == c.breaks && !v.panicked {
					t.Logf("seed %d: %s", seed, v)
					return
				}
			}
			t.Errorf("%d seeds ran, and none broke invariant %d", seeds, c.breaks)
		})
	}
}
