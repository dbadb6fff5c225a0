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

	Result       Result       `json:"result,omitempty"`
	Waited       Wait         `json:"waited,omitempty"`
	RetryTrigger RetryTrigger `json:"relief,omitempty"`
	Blocked      bool         `json:"held,omitempty"`      // usage blocked a memory shrink
	Restarted    bool         `json:"restarted,omitempty"` // a container was restarted for it
	Error        string       `json:"error,omitempty"`     // the last that it showed
}

// Result is how a resize ended.
type Result string

const (
	Completed  Result = "completed"
	Superseded Result = "superseded" // by a later patch
	Abandoned  Result = "abandoned"  // the pod ended first
)

// Wait is why a resize was not granted at once.
type Wait string

const (
	WaitedDeferred   Wait = "deferred"
	WaitedInfeasible Wait = "infeasible"
)

// RetryTrigger is what let a deferred resize through.
type RetryTrigger string

const (
	RetryOnShrink      RetryTrigger = "shrink"      // a neighbour gave up room
	RetryOnExit        RetryTrigger = "exit"        // a neighbour ended
	RetryOnPatch       RetryTrigger = "patch"       // the pod asked for less
	RetryOnAllocatable RetryTrigger = "allocatable" // the node grew
)

// Transition is a change in a resize's state.
type Transition string

// With Patched, From is the size that the spec had before.
const (
	Patched       Transition = "patched"
	WasDeferred   Transition = "deferred"
	WasInfeasible Transition = "infeasible"
	WasGranted    Transition = "granted"
	WasBlocked    Transition = "held"
	Failing       Transition = "failing"
	Ended         Transition = "ended"
)

// ResizeEvent is a resize as it stood at one of its transitions.
type ResizeEvent struct {
	Transition Transition
	Resize
}
