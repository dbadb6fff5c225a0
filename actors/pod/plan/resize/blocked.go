package resize

import (
	"fmt"
	"time"

	"github.com/resizelet/resizelet/actors/core/backoff"
	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
	"github.com/resizelet/resizelet/actors/podcache"
)

const (
	// blockedRetry is the pause between two samples of a blocked shrink.
	blockedRetry = 500 * time.Millisecond
	// Usage that has risen counts as a burst for this long, and then as steady.
	burstLength = 2 * time.Second
	mostBursts  = 30
	// A blocked shrink's usage is published anew at most this often, and only once
	// it has moved by more than a twentieth.
	usageRefresh = 10 * time.Second
)

// A reclaim that fails has cost the program its page cache, so the next waits.
var reclaimRetries = backoff.Exponential{First: 30 * time.Second, Max: 30 * time.Minute}

// usage is what a shrink has seen of the memory that blocks it.
type usage struct {
	level       usageLevel           // of the last sample
	cause       podcache.BlockReason // of steady usage; empty if there is none
	published   int64
	publishedAt time.Time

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

func (u *usage) noteFit() { u.level, u.cause = fits, "" }

// blockShrink takes in usage that does not fit.
func (p *Pod) blockShrink(g *cgroup, o op.Outcome) {
	s, used, now := &g.shrink, o.Failure.Usage, p.ops.Now
	s.sampleAt, s.verifiedUntil = now.Add(blockedRetry), time.Time{}
	level, cause := overLimit, podcache.OverLimit
	switch {
	case used == 0:
		level, cause = unsampled, podcache.NoStatistics
		if s.cause != cause {
			p.life.Hint(g.id) // it may have exited
		}
	case used <= s.limit && o.Unreclaimed == 0:
		level, cause = inHeadroom, podcache.NoHeadroom
	}
	if !now.Before(s.reclaimAt) {
		s.unreclaimed = 0
	}
	switch {
	case o.Unreclaimed > 0:
		s.unreclaimed = max(s.unreclaimed, o.Unreclaimed)
		s.reclaims++
		s.reclaimAt = now.Add(reclaimRetries.Delay(s.reclaims))
	case now.Sub(s.burstAt) < burstLength:
		cause = s.cause
	case s.level != unsampled && level > s.level && p.window() > 0:
		s.bursts, s.burstAt, cause = min(s.bursts+1, mostBursts), now, s.cause
	}
	moved := max(used-s.published, s.published-used) > s.published/20 && now.Sub(s.publishedAt) >= usageRefresh
	if moved || s.published == 0 || cause != s.cause {
		s.published, s.publishedAt = used, now
	}
	s.level, s.cause, s.highest = level, cause, max(s.highest, used)
}

// blocked says what blocks the shrink, if anything does.
func (s *shrink) blocked(container string) (_ podcache.BlockedShrink, ok bool) {
	b := podcache.BlockedShrink{Container: container, Cause: s.cause, Limit: s.limit, Usage: s.published}
	if b.Cause == "" && s.bursts > 0 {
		b.Cause = podcache.Bursts
	}
	return b, b.Cause != ""
}

// awaitsFirstSample reports whether a shrink is under way, and nothing is known yet of the usage that may block it.
func (p *Pod) awaitsFirstSample() (awaits bool) {
	for _, g := range p.cgroups() {
		if s := &g.shrink; s.level != unsampled || s.cause != "" {
			return false
		}
		awaits = awaits || g.shrink.limit != 0
	}
	return awaits && !p.in.Node.Paused
}

// updateBlocked lists the blocked shrinks. The pod's own counts only once its
// containers are out of the way, since until then its usage is theirs.
func (p *Pod) updateBlocked() {
	var all []podcache.BlockedShrink
	shrinking := false
	for _, c := range p.containers {
		if g := c.cgroup; g != nil && g.shrink.limit != 0 {
			shrinking = true
			if b, ok := g.shrink.blocked(c.Spec.Name); ok {
				all = append(all, b)
			}
		}
	}
	if shrinking {
		p.cgroup.shrink.cause = ""
	} else if b, ok := p.cgroup.shrink.blocked(""); ok && p.cgroup.exists {
		all = append(all, b)
	}
	p.progress.blocked = all
}

// blockedMessage keeps to the kubelet's wording where it can, since clients match it.
func blockedMessage(b podcache.BlockedShrink) string {
	subject := "pod"
	if b.Container != "" {
		subject = fmt.Sprintf("container %q", b.Container)
	}
	subject = fmt.Sprintf("%s memory limit (%d)", subject, b.Limit)
	switch b.Cause {
	case podcache.NoStatistics:
		return subject + " cannot be checked: the runtime reports no memory usage"
	case podcache.NoHeadroom:
		return fmt.Sprintf("%s below current usage (%d) plus headroom (%d)", subject, b.Usage, resources.Headroom(b.Limit))
	case podcache.Bursts:
		return subject + " below current usage at its peaks; waiting for them to end"
	case podcache.OverLimit:
	}
	return fmt.Sprintf("%s below current usage (%d)", subject, b.Usage)
}
