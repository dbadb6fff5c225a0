package plan

import (
	"time"

	"github.com/resizelet/resizelet/actors/core/backoff"
)

// republishPeriod is the least that the kubelet leaves between such calls.
const republishPeriod = time.Minute

var retries = backoff.Exponential{First: 100 * time.Millisecond, Max: time.Minute}

// Kind is what a step does. Each makes at most one call to the driver.
type Kind uint8

const (
	Stage Kind = iota
	Publish
	Expand
	Query
	Unpublish
	Unstage
)

func (k Kind) String() string {
	return [...]string{"NodeStageVolume", "NodePublishVolume", "NodeExpandVolume", "NodeGetVolumeStats", "NodeUnpublishVolume", "NodeUnstageVolume"}[k]
}

// Step is one blocking piece of work on a volume. Stage and Publish write their
// record before the call. Their undo removes it last, and only if nothing is mounted.
type Step struct {
	Kind   Kind
	Volume VolumeID
	// Key is the publication that it is for. Unstage has none.
	Key Key
	Staging
	// Repeat says that an earlier Stage or Publish may have left something, which
	// must stay if this one fails.
	Repeat bool
}

// Outcome is how a step ended.
type Outcome struct {
	Step
	Result  Result
	Failure string // empty if it succeeded
}

// Result says what a step has left behind.
type Result uint8

const (
	Succeeded Result = iota
	// Unchanged is a failure after which all is as before the step.
	Unchanged
	// Unknown is a failure that may have done any part of the work, or may yet.
	Unknown
)

// retry is the back-off of one kind of step.
type retry struct {
	failures int // in a row
	at       time.Time
	failure  string
}

func (r *retry) due(now time.Time) bool { return !now.Before(r.at) }

func (r *retry) note(o Outcome, now time.Time) {
	if o.Result == Succeeded {
		*r = retry{}
		return
	}
	r.failures++
	r.at, r.failure = now.Add(retries.Delay(r.failures)), o.Failure
}

// Done takes in the outcome of a step.
func (s *State) Done(o Outcome, now time.Time) {
	v := s.byID(o.Volume)
	v.busy = nil
	p := v.find(func(p *publication) bool { return p.Key == o.Key })
	switch o.Kind {
	case Stage:
		v.stageRetry.note(o, now)
		v.staged = v.staged.after(o, present)
	case Unstage:
		v.stageRetry.note(o, now)
		v.staged = v.staged.after(o, absent)
	case Publish:
		s.published(v, p, o, now)
	case Unpublish:
		p.retry.note(o, now)
		p.state = p.state.after(o, absent)
	case Expand:
		v.expandRetry.note(o, now)
		v.expandDue = v.expandDue || o.Result != Succeeded
		for _, p := range v.publications {
			p.awaitsExpand = false // a volume that cannot grow is still of use
		}
	case Query:
	}
}

func (before progress) after(o Outcome, goal progress) progress {
	return [...]progress{Succeeded: goal, Unchanged: before, Unknown: uncertain}[o.Result]
}

func (s *State) published(v *volume, p *publication, o Outcome, now time.Time) {
	if p.intent == wanted { // its undo need not wait
		p.retry.note(o, now)
	}
	if o.Result != Succeeded {
		if p.state != present { // a republish that fails takes nothing from a running pod
			p.state = p.state.after(o, present)
		}
		return
	}
	if !p.mounted && !v.inline && s.plugins[v.id.Driver].Expands {
		v.expandDue, p.awaitsExpand = true, v.expandRetry.failures == 0
	}
	p.state, p.mounted, p.republishAt = present, true, now.Add(republishPeriod)
}
