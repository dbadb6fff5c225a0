package record

import "time"

// Resize is the timeline of one resize. A stage that it never reached has the
// zero time.
type Resize struct {
	Generation int64 `json:"generation"`
	From       Sizes `json:"from"`
	To         Sizes `json:"to"`

	Seen     time.Time `json:"seen"`              // the patch reached the pod's actor
	Granted  time.Time `json:"granted,omitzero"`  // its allocation was on disk
	InKernel time.Time `json:"inKernel,omitzero"` // every container had its new size
	Ended    time.Time `json:"ended,omitzero"`

	Result    Result `json:"result,omitempty"`
	Waited    Wait   `json:"waited,omitempty"`
	Relief    Relief `json:"relief,omitempty"`
	Held      bool   `json:"held,omitempty"`      // usage held back a memory shrink
	Restarted bool   `json:"restarted,omitempty"` // a container was restarted for it
	Error     string `json:"error,omitempty"`     // the last that it showed
}

// Result is how a resize ended.
type Result string

// The results.
const (
	Completed  Result = "completed"
	Superseded Result = "superseded" // by a later patch
	Abandoned  Result = "abandoned"  // the pod ended first
)

// Wait is why a resize was not granted at once.
type Wait string

// The reasons to wait.
const (
	WaitedDeferred   Wait = "deferred"
	WaitedInfeasible Wait = "infeasible"
)

// Relief is what let a deferred resize through.
type Relief string

// The kinds of relief.
const (
	ReliefShrink      Relief = "shrink"      // a neighbour gave up room
	ReliefExit        Relief = "exit"        // a neighbour ended
	ReliefPatch       Relief = "patch"       // the pod asked for less
	ReliefAllocatable Relief = "allocatable" // the node grew
)

// Turn is a moment in the story of a resize.
type Turn string

// The turns. With Patched, From is the size that the spec had before.
const (
	Patched       Turn = "patched"
	WasDeferred   Turn = "deferred"
	WasInfeasible Turn = "infeasible"
	WasGranted    Turn = "granted"
	WasHeld       Turn = "held"
	Failing       Turn = "failing"
	Ended         Turn = "ended"
)

// News is a resize as it stood at one of its turns.
type News struct {
	Turn Turn
	Resize
}
