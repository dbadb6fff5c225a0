package op

import (
	"iter"
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/backoff"
)

var (
	retries = backoff.Exponential{First: 50 * time.Millisecond, Max: 5 * time.Second}
	// Trying a runtime that is away costs nothing, and it is soon back.
	reconnects = backoff.Exponential{First: 50 * time.Millisecond, Max: 500 * time.Millisecond}
)

// Tracker knows which of a pod's steps are in flight, and when one that has failed
// may be tried again. It also collects what the planner asks of the pod's actor.
type Tracker struct {
	// Now is the time of the input that is being handled.
	Now time.Time

	operations map[Key]*Operation
	output     Output
}

// Operation exists while a step with its key is in flight, or the last one has failed.
type Operation struct {
	Step      Step // nil if none is in flight
	Begun     time.Time
	cancelled bool

	Failure      *Failure
	Failures     int // in a row
	FailingSince time.Time
	retryAt      time.Time
}

// Output is what the planner asks of the pod's actor in one turn.
type Output struct {
	// Steps are to be begun, side by side. Each must end in one Outcome.
	Steps []Step
	// Cancel names steps, perhaps among Steps, that are no longer wanted. Each
	// still ends in an Outcome.
	Cancel []Key
	Events []Event
	// Wake is when the next turn is due if no input comes before; zero if never.
	Wake time.Time
}

// Event is a Kubernetes event about the pod.
type Event struct {
	Type, Reason, Message string
	Container             string // empty if it is about the whole pod
}

// NewTracker returns a Tracker with nothing in flight.
func NewTracker(now time.Time) *Tracker {
	return &Tracker{Now: now, operations: map[Key]*Operation{}}
}

// Take returns what has been asked for since it was last called.
func (t *Tracker) Take() (output Output) {
	for _, o := range t.operations {
		t.WakeAt(o.retryAt)
	}
	output, t.output = t.output, Output{}
	return output
}

// Get returns a copy of the key's operation, or the zero value.
func (t *Tracker) Get(key Key) Operation {
	if o := t.operations[key]; o != nil {
		return *o
	}
	return Operation{}
}

// All yields the operations in no order.
func (t *Tracker) All() iter.Seq2[Key, *Operation] { return maps.All(t.operations) }

// Busy reports whether a step with the key is in flight.
func (t *Tracker) Busy(key Key) bool { return t.Get(key).Step != nil }

// AnyBusy reports whether a step of one of these kinds is in flight.
func (t *Tracker) AnyBusy(kinds ...Kind) bool {
	for key, o := range t.operations {
		if o.Step != nil && slices.Contains(kinds, key.Kind) {
			return true
		}
	}
	return false
}

// Failing reports whether the key's last step has failed.
func (t *Tracker) Failing(key Key) bool { return t.Get(key).Failure != nil }

// CanBegin reports whether the key has no step in flight and no back-off left.
func (t *Tracker) CanBegin(key Key) bool {
	o := t.Get(key)
	return o.Step == nil && t.Passed(o.retryAt)
}

// Begin asks for the step if it can begin, and reports whether it could.
func (t *Tracker) Begin(step Step) bool {
	key := step.Key()
	if !t.CanBegin(key) {
		return false
	}
	if t.operations[key] == nil {
		t.operations[key] = &Operation{}
	}
	o := t.operations[key]
	o.Step, o.Begun, o.cancelled = step, t.Now, false
	t.output.Steps = append(t.output.Steps, step)
	return true
}

// Cancel abandons the key's step, if one is in flight, and forgets its failures.
func (t *Tracker) Cancel(key Key) {
	switch o := t.operations[key]; {
	case o == nil:
	case o.Step == nil:
		delete(t.operations, key)
	case !o.cancelled:
		*o = Operation{Step: o.Step, Begun: o.Begun, cancelled: true}
		t.output.Cancel = append(t.output.Cancel, key)
	}
}

// CancelAll cancels every step about the container or sandbox with this ID.
func (t *Tracker) CancelAll(id string) {
	for kind := range kinds {
		if kind != PullKind && kind != StartKind { // those go by the container's name
			t.Cancel(Key{Kind: kind, Of: id})
		}
	}
}

// ForgetFailures is for a step that a revert, or another step, has made needless.
func (t *Tracker) ForgetFailures(key Key) {
	if !t.Busy(key) {
		delete(t.operations, key)
	}
}

// RetryNow ends the key's back-off.
func (t *Tracker) RetryNow(key Key) { t.RetryAfter(key, 0) }

// RetryAfter replaces the back-off that follows the key's failure.
func (t *Tracker) RetryAfter(key Key, wait time.Duration) {
	if o := t.operations[key]; o != nil {
		o.retryAt = t.Now.Add(wait)
	}
}

// End frees the key of a step that has ended, and backs off if the step failed. A
// step that was cancelled has not failed, and neither has a shrink that must wait.
func (t *Tracker) End(outcome Outcome) {
	key := outcome.Step.Key()
	o := t.operations[key]
	// It may have been cancelled since the last Take, which is too late to say.
	t.output.Cancel = slices.DeleteFunc(t.output.Cancel, func(cancelled Key) bool { return cancelled == key })
	if outcome.Failure == nil || o.cancelled || outcome.Is(Unverified) || outcome.Is(InUse) && key.Kind != PrepareKind {
		delete(t.operations, key)
		return
	}
	if o.Failure == nil {
		o.FailingSince = t.Now
		if outcome.Is(Unknown) { // a call that timed out has been silent all along
			o.FailingSince = o.Begun
		}
	}
	o.Step, o.Failure, o.Failures = nil, outcome.Failure, o.Failures+1
	o.retryAt = t.Now.Add(retries.Delay(o.Failures))
	if outcome.Is(Unreachable) {
		o.retryAt = t.Now.Add(reconnects.Delay(o.Failures))
	}
}

// Passed reports whether a time has come.
func (t *Tracker) Passed(at time.Time) bool { return !t.Now.Before(at) }

// WakeAt asks for a turn at that time, unless it has passed.
func (t *Tracker) WakeAt(at time.Time) {
	if at.After(t.Now) {
		t.output.Wake = backoff.Earlier(t.output.Wake, at)
	}
}

// Normal asks for an event about a container or, with no name, the pod.
func (t *Tracker) Normal(container, reason, message string) {
	t.output.Events = append(t.output.Events, Event{Type: v1.EventTypeNormal, Reason: reason, Message: message, Container: container})
}

// Warn is Normal for a warning.
func (t *Tracker) Warn(container, reason, message string) {
	t.output.Events = append(t.output.Events, Event{Type: v1.EventTypeWarning, Reason: reason, Message: message, Container: container})
}

// WarnOnce warns of the first of a step's failures in a row.
func (t *Tracker) WarnOnce(o Outcome, reason string) {
	if t.Get(o.Step.Key()).Failures == 1 && !o.Is(Unreachable) {
		t.Warn("", reason, o.Failure.Message)
	}
}

// Seconds converts a count from the API, which allows more than a Duration holds.
func Seconds(n int64) time.Duration {
	const century = 100 * 365 * 24 * 3600
	return time.Duration(min(max(n, 0), century)) * time.Second
}
