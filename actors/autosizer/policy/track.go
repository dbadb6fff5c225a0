package policy

import (
	"time"

	"github.com/resizelet/resizelet/actors/core/api/autosizeapi"
	"github.com/resizelet/resizelet/actors/core/resources"
)

const (
	// shortageLasts is how long a need for more stands after its last sign.
	shortageLasts = 30 * time.Second
	// deferredPause is how long no request is raised after one was deferred.
	deferredPause = 30 * time.Second
	// A shrink that has to be taken back doubles the window, up to mostDoublings times.
	mostDoublings = 3
)

// track is what CPU and memory have in common: the peaks of usage, and the way from a
// shortage or a surplus to a need.
type track struct {
	usage int64
	peaks peaks
	// since is the time of the first sample. learned is set once Target can be trusted.
	since   time.Time
	learned bool

	shortage shortage
	// shortAt is when the resource was last short, or raised.
	shortAt time.Time

	size                size // as last desired
	resizedAt, shrunkAt time.Time
	doublings           int
	deferredAt          time.Time
}

// shortage is a size that the container should at least have.
type shortage struct {
	cause autosizeapi.Cause
	want  size
	until time.Time
}

func (t *track) restore(now time.Time, last autosizeapi.ResourceReport, window time.Duration) {
	if last.Peak > 0 {
		t.see(now, last.Peak, window)
	}
	t.usage, t.learned = last.Usage, last.Target > 0
}

func (t *track) see(now time.Time, usage int64, window time.Duration) {
	if t.since.IsZero() {
		t.since = now
	}
	t.peaks.add(now, usage, window/12, window<<mostDoublings)
}

// short notes a shortage. A greater one that still stands is kept, and so is a kill as
// the cause, since no other allows a restart.
func (t *track) short(now time.Time, cause autosizeapi.Cause, want size, lasts time.Duration) {
	s := &t.shortage
	if !now.Before(s.until) {
		*s = shortage{}
	}
	more := atLeast(s.want, want)
	if cause == autosizeapi.OOMKilled || more != s.want && s.cause != autosizeapi.OOMKilled {
		s.cause = cause
	}
	s.want = more
	if until := now.Add(lasts); until.After(s.until) {
		s.until = until
	}
	t.shortAt = now
}

// noteSize takes in the desired size, whoever has set it.
func (t *track) noteSize(z sizing) {
	before := t.size
	if t.size = z.desired; before == z.desired || before == (size{}) {
		return
	}
	t.resizedAt = z.now
	sinceShrink := z.now.Sub(t.shrunkAt)
	if atLeast(before, z.desired) == before {
		if sinceShrink > z.window<<mostDoublings {
			t.doublings = max(t.doublings-1, 0)
		}
		t.shrunkAt = z.now
		return
	}
	if sinceShrink < z.window<<t.doublings {
		t.doublings = min(t.doublings+1, mostDoublings)
	}
	t.shortAt, t.shrunkAt = z.now, time.Time{}
}

// report has all but the need. Up to cache is counted as in use, but raises nothing.
func (t *track) report(z sizing, cache int64) (r autosizeapi.ResourceReport) {
	if t.since.IsZero() {
		return r
	}
	window := z.window << t.doublings
	r.Usage, r.Peak = t.usage, t.peaks.since(z.now.Add(-window))
	target := max(suiting(z.resource, r.Peak), min(suiting(z.resource, r.Peak+cache), z.desired.Request))
	short := z.now.Sub(t.shortAt) < window
	if short { // usage that was held down says too little
		target = max(target, z.desired.Request)
	}
	seen := z.now.Sub(t.since)
	t.learned = t.learned || short || seen >= z.window || target > z.desired.Request
	if z.bounds.Max != 0 && (t.learned || z.recommend && seen >= z.window/12) {
		r.Target = min(max(target, z.bounds.Min), z.bounds.Max)
		if z.grid.step != 0 {
			r.Target = z.grid.snap(r.Target, z.bounds.Min, z.bounds.Max)
		}
	}
	return r
}

// need completes a report.
func (t *track) need(z sizing, r autosizeapi.ResourceReport) autosizeapi.ResourceReport {
	if s := t.shortage; !z.now.Before(s.until) || atLeast(z.desired, s.want) == z.desired && !z.deferred() {
		t.shortage = shortage{}
	}
	if !z.managed() || z.recommend {
		return r
	}
	wish, cause := t.wish(z, r)
	switch {
	case cause == "":
		return r
	case z.restarts && cause != autosizeapi.OOMKilled && !z.deferred():
		if cause.Urgent() {
			r.Blocked = autosizeapi.NeedsRestart
		}
		return r
	}
	bounded := z.shape(z.desired, wish, z.bounds)
	if cause != autosizeapi.OutOfBounds && max(z.desired.Request, z.desired.Limit) > z.bounds.Max {
		bounded = z.desired // bringing it within bounds would be a shrink
	}
	need := t.withinRoom(z, bounded)
	switch {
	case need != z.desired:
		r.Need, r.Cause = need, cause
		if z.refused && atLeast(z.desired, need) != z.desired {
			r.Blocked = autosizeapi.Refused
		}
	case bounded != z.desired:
		r.Blocked = autosizeapi.NodeFull
	case cause.Urgent():
		r.Blocked = autosizeapi.AtCeiling
	}
	return r
}

// withinRoom also takes back a request that was deferred, since that holds up every other
// change to the pod.
func (t *track) withinRoom(z sizing, s size) size {
	if z.deferred() {
		t.deferredAt, z.desired.Request = z.now, z.allocated.Request
	}
	if z.now.Sub(t.deferredAt) < deferredPause {
		z.room = 0
	}
	return z.withinRoom(s)
}

// wish is the size that the container should have, and why. The cause is empty if it has it.
func (t *track) wish(z sizing, r autosizeapi.ResourceReport) (size, autosizeapi.Cause) {
	now, fitting := z.desired, size{Request: suiting(z.resource, r.Peak)}
	held := z.progress == Held && z.resource == resources.Memory && z.actuated.Limit > now.Limit
	switch {
	case held:
		return atLeast(z.actuated, t.shortage.want), autosizeapi.Withdrawn
	case z.deferred():
		return atLeast(now, t.shortage.want), autosizeapi.Withdrawn
	case t.shortage.cause != "":
		return atLeast(atLeast(now, t.shortage.want), fitting), t.shortage.cause
	}
	if bounded := z.shape(now, now, z.bounds); bounded != now {
		lowersMemory := z.resource == resources.Memory && bounded.Limit < now.Limit
		if lowersMemory && (t.since.IsZero() || z.now.Sub(t.since) < z.window/12 || r.Peak >= Threshold(bounded.Limit)) {
			return now, ""
		}
		return bounded, autosizeapi.OutOfBounds
	}
	if r.Peak > now.Request && now.Request != now.Limit && z.now.Sub(t.resizedAt) >= z.window/60 {
		return atLeast(now, fitting), autosizeapi.AboveRequest
	}
	if smaller := t.smaller(z, r.Target); smaller != now {
		return smaller, autosizeapi.Unused
	}
	return now, ""
}

// smaller is the next step down, or the desired size if none is due. A step takes at least
// a tenth, since each is a write and an event, and at most half. Only the step to
// minAllowed, which is the last, may be smaller.
func (t *track) smaller(z sizing, target int64) size {
	s, window := z.desired, z.window<<t.doublings
	if target == 0 || z.state != Ready || z.now.Sub(t.since) < window || z.now.Sub(t.shortAt) < window || z.now.Sub(t.resizedAt) < window/4 {
		return s
	}
	step := func(from, to int64) int64 {
		if to >= from || to > from-from/10 && to != z.bounds.Min {
			return from
		}
		return max(to, roundUp(z.resource, from/2))
	}
	switch {
	case s.Request == s.Limit:
		s.Limit = step(s.Limit, target)
	case z.resource == resources.Memory: // a lower CPU limit would free nothing, and slow bursts
		s.Limit = step(s.Limit, limitFactor*target)
	}
	s.Request = step(s.Request, target)
	return s
}
