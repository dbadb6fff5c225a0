package sim

import (
	"time"

	"github.com/resizelet/resizelet/actors/pod/plan/op"
)

// faultConfig is how badly the daemon's surroundings behave. Its zero value is fair.
type faultConfig struct {
	faultRate   int // percent of calls
	slow        bool
	losesEvents bool
	runtimeDown bool
	apiDown     bool
	diskFull    bool
	diskTrouble bool // a commit has failed or been slow
	apiTrouble  bool // the API has been down, or calls to it have had faults
	// script, if set, chooses the fault of each step.
	script func(*pod, op.Step) fault
}

// fault is what goes wrong with one call.
type fault uint8

const (
	none         fault = iota
	fails              // and does nothing
	hangs              // and then succeeds
	timesOut           // and never takes effect
	appliesFails       // takes effect, and reports an error
	landsLate          // times out, and takes effect afterwards
)

func (f fault) String() string {
	return [...]string{"works", "fails", "hangs", "times out", "applies and fails", "times out and lands late"}[f]
}

// callTimeout is how long the daemon waits for an answer.
const callTimeout = 4 * time.Second

func (w *world) fault() fault {
	if !w.chance(w.faultRate) {
		return none
	}
	return pick(w, fails, fails, hangs, timesOut, appliesFails, landsLate)
}

// delay is how long a call takes to reach what it calls.
func (w *world) delay(f fault) time.Duration {
	if f == hangs {
		return w.upTo(callTimeout)
	}
	return w.latency()
}

// sabotage is a bug put in on purpose, between the real parts, to show that the
// checks catch it.
type sabotage uint8

const (
	sound               sabotage = iota
	releasesEarly                // requests give up room as soon as a shrink is granted
	overcommits                  // the ledger believes in twice the room
	answersUnstored              // grants are given out without a commit
	trustsTheAPI                 // the API's copy of container statuses is published
	dropsUpdates                 // a runtime update is taken for done and never sent
	reordersStatus               // a status write that timed out may land after the next
	believesOldSpecs             // a stale spec passes for a new one
	startsAtDesired              // containers start at the size in the spec
	skipsPodGroup                // the pod's cgroup is never raised
	killsUnlisted                // stored pods count as deleted until they are listed
	forgetsProgress              // the intent to restart is not stored
	forgetsReadiness             // an adopted container is unready until probed
	skipsTheWatch                // every memory shrink counts as verified
	losesHooks                   // only the first run of a resize hook reaches the program
	sleepsThroughRetry           // a pod's actor sets no timers
	ignoresFinishedPods          // the allocator does not hear of pods that finish
	leavesCPUsEarly              // a pod says that it has left CPUs as soon as it is told to
	sharesOneWorker              // a call that hangs holds up those of every pod
)
