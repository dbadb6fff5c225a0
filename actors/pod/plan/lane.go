package plan

import (
	"slices"
	"time"

	"github.com/resizelet/resizelet/actors/core/backoff"
)

const (
	firstRetry = 50 * time.Millisecond
	lastRetry  = 5 * time.Second
)

// lane exists while a step is in it, or while its last one has failed.
type lane struct {
	step      Step // nil if none is in flight
	begun     time.Time
	cancelled bool

	failure      *Failure
	failures     int
	failingSince time.Time
	retryAt      time.Time
}

// free reports whether a step may be begun in the lane now.
func (p *Pod) free(name Key) bool {
	l := p.lanes[name]
	return l == nil || l.step == nil && p.reached(l.retryAt)
}

func (p *Pod) busy(name Key) bool { return p.inFlight(name) != nil }

func (p *Pod) inFlight(name Key) Step {
	if l := p.lanes[name]; l != nil {
		return l.step
	}
	return nil
}

// anyBusy reports whether a step is in flight in a lane of one of these kinds.
func (p *Pod) anyBusy(kinds ...Kind) bool {
	for name, l := range p.lanes {
		for _, kind := range kinds {
			if name.Kind == kind && l.step != nil {
				return true
			}
		}
	}
	return false
}

// failure returns why the lane's last step failed, or nil.
func (p *Pod) failure(name Key) *Failure {
	if l := p.lanes[name]; l != nil {
		return l.failure
	}
	return nil
}

// try begins the step if its lane is free, and reports whether it did.
func (p *Pod) try(step Step) bool {
	name := step.Key()
	if !p.free(name) {
		return false
	}
	l := p.lanes[name]
	if l == nil {
		l = &lane{}
		p.lanes[name] = l
	}
	l.step, l.begun, l.cancelled = step, p.now, false
	p.work.Steps = append(p.work.Steps, step)
	return true
}

// cancel abandons the lane's step, if any, and forgets its failures.
func (p *Pod) cancel(name Key) {
	switch l := p.lanes[name]; {
	case l == nil:
	case l.step == nil:
		delete(p.lanes, name)
	case !l.cancelled:
		*l = lane{step: l.step, begun: l.begun, cancelled: true}
		p.work.Cancel = append(p.work.Cancel, name)
	}
}

// spare forgets the failures of a step that a revert, or another step, has made needless.
func (p *Pod) spare(name Key) {
	if !p.busy(name) {
		delete(p.lanes, name)
	}
}

// hurry lets a lane that has failed try again at once.
func (p *Pod) hurry(name Key) { p.delay(name, 0) }

// delay replaces the wait that follows a lane's failure.
func (p *Pod) delay(name Key, wait time.Duration) {
	if l := p.lanes[name]; l != nil {
		l.retryAt = p.now.Add(wait)
	}
}

// leave frees the lane of a step that has ended, and backs off if it failed. A
// shrink that has to wait is no fault, and neither is a cancelled step.
func (p *Pod) leave(o Outcome) {
	name := o.Step.Key()
	l := p.lanes[name]
	// It may have been cancelled since the last Next, which is too late to say.
	p.work.Cancel = slices.DeleteFunc(p.work.Cancel, func(cancelled Key) bool { return cancelled == name })
	if o.Failure == nil || l.cancelled || o.Is(Unverified) || o.Is(InUse) && name.Kind != VolumeKind {
		delete(p.lanes, name)
		return
	}
	if l.failure == nil {
		l.failingSince = p.now
		if o.Is(Unknown) { // a call that timed out has been silent all along
			l.failingSince = l.begun
		}
	}
	l.step, l.failure = nil, o.Failure
	longest := lastRetry
	if o.Is(Unreachable) { // trying costs nothing, and the runtime is soon back
		longest = 500 * time.Millisecond
	}
	l.retryAt = p.now.Add(doubled(firstRetry, l.failures, longest))
	l.failures++
}

func doubled(first time.Duration, times int, longest time.Duration) time.Duration {
	return min(first<<min(times, 16), longest)
}

// reached reports whether the time has come, and if not asks to be woken then.
func (p *Pod) reached(at time.Time) bool {
	if !p.now.Before(at) {
		return true
	}
	p.work.Wake = backoff.Earlier(p.work.Wake, at)
	return false
}

// seconds converts a count from the API, which allows more than a Duration holds.
func seconds(n int64) time.Duration {
	const century = 100 * 365 * 24 * 3600
	return time.Duration(min(max(n, 0), century)) * time.Second
}
