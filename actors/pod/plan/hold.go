package plan

import (
	"fmt"
	"time"

	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/podcache"
)

const (
	// holdRetry is the pause between two samples of a held shrink.
	holdRetry = 500 * time.Millisecond
	// Usage that has risen counts as a burst for this long, and then as steady.
	burstLength = 2 * time.Second
	mostBursts  = 30
	// A held shrink's usage is published anew at most this often, and only once
	// it has moved by more than a twentieth.
	usageRefresh = 10 * time.Second
	// A reclaim that fails has cost the program its page cache, so the next waits.
	firstReclaimRetry = 30 * time.Second
	lastReclaimRetry  = 30 * time.Minute
)

// hold is what a shrink has seen of the usage that keeps it back.
type hold struct {
	level   usageLevel           // of the last sample
	cause   podcache.BlockReason // of steady usage; empty if there is none
	usage   int64                // as published
	usageAt time.Time

	bursts  int // how often usage has risen
	burstAt time.Time
	highest int64

	// unreclaimed looked like page cache and outlasted a reclaim. It counts as in
	// use until reclaimAt.
	unreclaimed int64
	reclaims    int
	reclaimAt   time.Time
}

// usageLevel is where usage stands against a new limit. Known levels ascend.
type usageLevel uint8

const (
	unsampled usageLevel = iota
	fits
	inHeadroom
	overLimit
)

func (h *hold) sawFit() { h.level, h.cause = fits, "" }

// holdShrink takes in usage that does not fit.
func (p *Pod) holdShrink(g *group, o Outcome) {
	s, usage := &g.shrink, o.Failure.Usage
	s.watchAt, s.calmUntil = p.now.Add(holdRetry), time.Time{}
	level, cause := overLimit, podcache.OverLimit
	switch {
	case usage == 0:
		level, cause = unsampled, podcache.NoStatistics
		if s.cause != cause {
			p.Hint(g.id) // it may have exited
		}
	case usage <= s.limit && o.Unreclaimed == 0:
		level, cause = inHeadroom, podcache.NoHeadroom
	}
	if !p.now.Before(s.reclaimAt) {
		s.unreclaimed = 0
	}
	inBurst := p.now.Sub(s.burstAt) < burstLength
	switch {
	case o.Unreclaimed > 0:
		s.unreclaimed = max(s.unreclaimed, o.Unreclaimed)
		s.reclaimAt = p.now.Add(doubled(firstReclaimRetry, s.reclaims, lastReclaimRetry))
		s.reclaims++
	case inBurst:
		cause = s.cause
	case s.level != unsampled && level > s.level && p.shrinkWatch() > 0:
		s.bursts, s.burstAt, cause = min(s.bursts+1, mostBursts), p.now, s.cause
	}
	moved := max(usage-s.usage, s.usage-usage) > s.usage/20 && p.now.Sub(s.usageAt) >= usageRefresh
	if moved || s.usage == 0 || cause != s.cause {
		s.usage, s.usageAt = usage, p.now
	}
	s.level, s.cause, s.highest = level, cause, max(s.highest, usage)
}

// held says what keeps the shrink back, if anything does.
func (s *shrink) held(container string) (_ podcache.BlockedShrink, ok bool) {
	h := podcache.BlockedShrink{Container: container, Cause: s.cause, Limit: s.limit, Usage: s.usage}
	if h.Cause == "" && s.bursts > 0 {
		h.Cause = podcache.Bursts
	}
	return h, h.Cause != ""
}

// holds lists the held shrinks. The pod's own counts only once its containers
// are out of the way, since until then its usage is theirs.
func (p *Pod) holds() (holds []podcache.BlockedShrink) {
	shrinking := false
	for _, c := range p.sized() {
		if l := c.live; l != nil && l.shrink.limit != 0 {
			shrinking = true
			if h, ok := l.shrink.held(c.spec.Name); ok {
				holds = append(holds, h)
			}
		}
	}
	s := &p.group.shrink
	if shrinking {
		s.cause = ""
	} else if h, ok := s.held(""); ok && p.group.made {
		holds = append(holds, h)
	}
	return holds
}

// holdMessage keeps to the kubelet's wording where it can, since clients match it.
func holdMessage(h podcache.BlockedShrink) string {
	subject := "pod"
	if h.Container != "" {
		subject = fmt.Sprintf("container %q", h.Container)
	}
	subject = fmt.Sprintf("%s memory limit (%d)", subject, h.Limit)
	switch h.Cause {
	case podcache.NoStatistics:
		return subject + " cannot be checked: the runtime reports no memory usage"
	case podcache.NoHeadroom:
		return fmt.Sprintf("%s below current usage (%d) plus headroom (%d)", subject, h.Usage, resources.Headroom(h.Limit))
	case podcache.Bursts:
		return subject + " below current usage at its peaks; waiting for them to end"
	case podcache.OverLimit:
	}
	return fmt.Sprintf("%s below current usage (%d)", subject, h.Usage)
}

// bursts is, for the store, how many bursts each cgroup's shrink has seen.
func (p *Pod) bursts() (bursts map[string]int) {
	for _, g := range p.groups() {
		if g.shrink.bursts > 0 {
			if bursts == nil {
				bursts = map[string]int{}
			}
			bursts[g.id] = g.shrink.bursts
		}
	}
	return bursts
}
