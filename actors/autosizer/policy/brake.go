package policy

import "time"

const (
	// BrakeTime is the longest that the brake holds a container back under one limit.
	BrakeTime = 2 * time.Second
	// brakePause is how long a brake that has timed out stays off, at least.
	brakePause = 10 * time.Second
)

// brake decides on memory.high. It has to be in place before a burst begins, so it stands
// a little above the threshold for as long as the limit could be raised. Below it a
// container runs at full speed.
type brake struct {
	limit               int64
	heldSince, liftedAt time.Time
}

func (b *brake) decide(now time.Time, s Sample) (high int64, braking bool) {
	if s.Limit != b.limit {
		*b = brake{limit: s.Limit}
	}
	if s.Limit == 0 {
		return 0, false
	}
	high = s.Limit - headroom(s.Limit)*4/5
	full := s.Memory >= Threshold(s.Limit)
	switch {
	case !b.liftedAt.IsZero() && (full || now.Sub(b.liftedAt) < brakePause):
		return 0, false
	// The kernel also throttles for dirty page cache, from about a hundredth above memory.high.
	case !full && (s.High == 0 || s.Charged <= high+high/100):
		*b = brake{limit: s.Limit}
		return high, false
	case b.heldSince.IsZero():
		b.heldSince, b.liftedAt = now, time.Time{}
	case now.Sub(b.heldSince) >= BrakeTime:
		b.heldSince, b.liftedAt = time.Time{}, now
		return 0, false
	}
	return high, true
}
