package probe

import (
	"cmp"
	"time"

	v1 "k8s.io/api/core/v1"
)

// series is the schedule and the running count of one probe.
type series struct {
	kind            Kind
	handler         v1.ProbeHandler
	period, timeout time.Duration
	needed          map[Result]int32
	origin          time.Time // tries fall on origin + n × period
	counted         time.Time // a try begun before this cannot fail the probe

	last   Result
	streak int32
}

// newSeries fills in the API's defaults, which a static pod may lack.
func newSeries(kind Kind, spec *v1.Probe, startedAt time.Time) *series {
	return &series{
		kind:    kind,
		handler: spec.ProbeHandler,
		period:  seconds(cmp.Or(max(spec.PeriodSeconds, 0), 10)),
		timeout: seconds(max(spec.TimeoutSeconds, 1)),
		needed:  map[Result]int32{Successful: max(spec.SuccessThreshold, 1), Failed: cmp.Or(spec.FailureThreshold, 3)},
		origin:  monotonic(startedAt).Add(seconds(spec.InitialDelaySeconds)),
	}
}

// monotonic returns a past time as a reading of the clock that is never set, so
// that the schedule outlasts a step of the wall clock.
func monotonic(t time.Time) time.Time {
	now := time.Now()
	return now.Add(-min(max(now.Sub(t), 0), 100*365*24*time.Hour))
}

func seconds(n int32) time.Duration { return time.Duration(n) * time.Second }

func (s *series) atOrAfterOrigin(t time.Time) time.Time {
	if t.Before(s.origin) {
		return s.origin
	}
	return t
}

// next returns the first slot of the schedule after now. Slots that a slow try
// has overrun are dropped, never made up for.
func (s *series) next(now time.Time) time.Time {
	if now.Before(s.origin) {
		return s.origin
	}
	return now.Add(s.period - now.Sub(s.origin)%s.period)
}

// record counts the result of a try begun at the given time. It returns that
// result once its streak has reached the threshold, and Unknown until then.
func (s *series) record(begun time.Time, result Result) Result {
	if result == Unknown || result == Failed && begun.Before(s.counted) {
		return Unknown
	}
	if result != s.last {
		s.last, s.streak = result, 0
	}
	s.streak = min(s.streak+1, s.needed[result])
	if s.streak < s.needed[result] {
		return Unknown
	}
	return result
}
