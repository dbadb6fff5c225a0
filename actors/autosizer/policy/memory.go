package policy

import (
	"math"
	"time"

	"github.com/resizelet/resizelet/actors/core/api/autosizeapi"
	"github.com/resizelet/resizelet/actors/core/resources"
)

const (
	// slopeOver is the time over which the slope is taken. A single allocation thus counts
	// for twice its size a second, however quick it was.
	slopeOver = 500 * time.Millisecond
	// A limit is raised when the slope would cross the threshold within a second, and by
	// enough for raiseFor seconds more.
	raiseFor = 3
	// brakedSlope, in bytes a second, is assumed of a container whose own the brake hides.
	brakedSlope = 256 * mebibyte
	// soonest is the shortest time between two samples.
	soonest = 10 * time.Millisecond
)

// headroom is how much of a limit is kept free for the time that a raise takes.
func headroom(limit int64) int64 { return max(limit*7/100, min(40*mebibyte, limit/4)) }

// Threshold is the unreclaimable usage at which a limit is raised, however slow the climb.
func Threshold(limit int64) int64 { return limit - headroom(limit) }

// WakeAt lists the levels of usage at which a sample is due. They count page cache, which
// is why some lie above the threshold.
func WakeAt(limit int64) []int64 {
	t, h := Threshold(limit), headroom(limit)
	return []int64{t, t + h/4, t + h/2, t - t/6, limit / 2}
}

// Rest is how long the kernel's wake-ups can be ignored after a sample. A container that
// streams files is woken for all the time.
func Rest(s Sample) time.Duration {
	const fast = 1 << 30 // bytes a second
	return timeFor(Threshold(s.Limit)-s.Memory, fast, time.Second)
}

func timeFor(bytes int64, slope float64, most time.Duration) time.Duration {
	return max(time.Duration(min(float64(bytes)/slope, most.Seconds())*float64(time.Second)), soonest)
}

type memory struct {
	track
	last Sample
	// recent has the samples of the last slopeOver, and one before them.
	recent []point
	// refaulting counts the periods in a row, from refaultingSince, in which the container thrashed.
	refaulting      int
	refaultingSince time.Time
}

func (m *memory) observe(now time.Time, s Sample, window time.Duration) {
	m.last, m.usage = s, s.Memory
	m.see(now, s.Memory, window)
	m.recent = append(m.recent, point{now, s.Memory})
	for len(m.recent) > 2 && now.Sub(m.recent[1].at) >= slopeOver {
		m.recent = m.recent[1:]
	}
}

// slope is in bytes a second, and never negative.
func (m *memory) slope() int64 {
	if len(m.recent) < 2 {
		return 0
	}
	first, next, last := m.recent[0], m.recent[1], m.recent[len(m.recent)-1]
	start := float64(first.value)
	if early := last.at.Add(-slopeOver).Sub(first.at); early > 0 {
		start += float64(next.value-first.value) * min(early.Seconds()/next.at.Sub(first.at).Seconds(), 1)
	}
	return int64(max(float64(last.value)-start, 0) / slopeOver.Seconds())
}

// sampleWithin lets a climb cover a quarter of its way to the threshold between two samples.
func (m *memory) sampleWithin() time.Duration {
	n := len(m.recent)
	if n < 2 || m.last.Limit == 0 {
		return math.MaxInt64
	}
	a, b := m.recent[n-2], m.recent[n-1]
	slope := max(float64(m.slope()), float64(b.value-a.value)/max(b.at.Sub(a.at), soonest).Seconds())
	if slope < mebibyte {
		return math.MaxInt64
	}
	return timeFor(Threshold(m.last.Limit)-m.slope()-m.usage, 4*slope, time.Hour)
}

// count takes in the rate of refaults since a moment. They are the limit's doing only
// while it is reached.
func (m *memory) count(from time.Time, refaults float64) {
	limit := m.last.Limit
	if limit == 0 || m.last.Charged < Threshold(limit)-headroom(limit) || from.Before(m.resizedAt) ||
		refaults < float64(min(max(limit/100, mebibyte), 16*mebibyte)) {
		m.refaulting = 0
		return
	}
	if m.refaulting++; m.refaulting == 1 {
		m.refaultingSince = from
	}
}

// killed doubles the limit, since nothing says how much more the container wanted.
func (m *memory) killed(now time.Time, limit int64, window time.Duration) {
	if limit > 0 {
		m.see(now, limit, window)
		m.short(now, autosizeapi.OOMKilled, size{Limit: roundUp(resources.Memory, 2*limit)}, window)
	}
}

func (m *memory) decide(z sizing) autosizeapi.ResourceReport {
	m.noteSize(z)
	if limit := z.desired.Limit; limit > 0 && z.state != Down && len(m.recent) > 0 {
		m.checkClimb(z, limit)
		if m.refaulting >= 2 && !m.refaultingSince.Before(m.resizedAt) {
			m.short(z.now, autosizeapi.Thrashing, size{Limit: roundUp(resources.Memory, limit+limit/2)}, shortageLasts)
		}
	}
	if s := &m.shortage; z.refused && s.cause != "" { // a quota may have room for less
		s.want.Limit = min(s.want.Limit, max(suiting(resources.Memory, m.usage), roundUp(resources.Memory, z.desired.Limit+z.desired.Limit/8)))
	}
	return m.need(z, m.report(z, m.last.ActiveCache))
}

func (m *memory) checkClimb(z sizing, limit int64) {
	slope := m.slope()
	// memory.high may be the brake or MemoryQoS's, which can lie below the threshold. It
	// says nothing of a higher limit that is on its way.
	atHigh := m.last.High > 0 && m.usage >= m.last.High-headroom(limit)/10 && m.last.Limit > limit-mebibyte
	if !atHigh && (m.usage+slope < Threshold(limit) || m.usage < limit/2) {
		return
	}
	standing := m.shortage.want.Limit > limit && z.now.Before(m.shortage.until)
	if atHigh && !standing {
		slope = max(slope, brakedSlope)
	}
	want := max(min(suiting(resources.Memory, m.usage+raiseFor*slope), 2*limit), suiting(resources.Memory, m.usage))
	if z.now.Sub(m.resizedAt) < time.Minute { // a steady climb would take many small steps
		want = max(want, limit+limit/4)
	}
	if standing && want < m.shortage.want.Limit+m.shortage.want.Limit/8 { // not worth another write
		want = m.shortage.want.Limit
	}
	m.short(z.now, autosizeapi.MemoryGrowth, size{Limit: roundUp(resources.Memory, want)}, shortageLasts)
}
