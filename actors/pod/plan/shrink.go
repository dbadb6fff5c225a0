package plan

import (
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/sizes"
)

// The annotations with which a pod steers the lowering of its memory limits.
// Each holds a duration such as "30s".
const (
	// WatchAnnotation replaces the node's watch before a shrink.
	WatchAnnotation = "resizelet.io/shrink-watch"
	// PatienceAnnotation is how long a held shrink shows no Error.
	PatienceAnnotation = "resizelet.io/shrink-patience"
)

const (
	// holdRetry is the pause before a held shrink is watched again.
	holdRetry = 500 * time.Millisecond
	// calmLasts is how long a watch that saw no peak vouches for a write.
	calmLasts = 3 * time.Second
	// A held shrink's usage is published anew at most this often, and only once
	// it has moved by more than a twentieth.
	usageRefresh = 10 * time.Second
	longestWatch = 24 * time.Hour
)

// shrink is the lowering of one cgroup's memory limit.
type shrink struct {
	limit     int64 // 0 if none is wanted
	unproven  bool  // usage has been above the limit, so it takes a watch
	calmUntil time.Time
	watchAt   time.Time

	usage   int64 // what holds it back; 0 if nothing has
	usageAt time.Time
}

// guardShrink returns as much of a move as may be written now, and whether a
// watch vouches for it. It keeps the watch going while one is needed.
func (p *Pod) guardShrink(g *group, next, target sizes.Pair) (_ sizes.Pair, calm bool) {
	at, s := g.kernel[sizes.Memory], &g.shrink
	wanted := int64(0)
	if target.Bound() < at.Bound() {
		wanted = target.Bound()
	}
	if s.limit != wanted {
		if w, ok := p.inFlight(Lane{memoryLane, g.id}).(Write); ok && s.limit != 0 && w.Size[sizes.Memory].Bound() == s.limit {
			p.cancel(w.Lane()) // it may be reclaiming towards a limit that nobody wants
		}
		p.cancel(Watch{ID: g.id}.Lane())
		*s = shrink{limit: wanted}
	}
	if next.Bound() >= at.Bound() {
		return next, false
	}
	if calm = p.now.Before(s.calmUntil); calm || !s.unproven {
		return next, calm || p.shrinkWatch() == 0
	}
	if !p.busy(Lane{memoryLane, g.id}) {
		p.watch(g)
	}
	// The request stays with the limit, so that nobody counts the memory as free.
	return at.Max(next), false
}

func (p *Pod) watch(g *group) {
	if !p.busy(Watch{ID: g.id}.Lane()) && p.reached(g.shrink.watchAt) {
		p.try(Watch{g.id, g.shrink.limit, p.shrinkWatch()})
	}
}

// watchAfresh ends the watches under way, whose length is no longer the one wanted.
func (p *Pod) watchAfresh() {
	for _, g := range p.groups() {
		p.cancel(Watch{ID: g.id}.Lane())
	}
}

// watchPodAlongside watches the pod's cgroup while a container's is watched, so
// that a shrink does not take one watch after the other.
func (p *Pod) watchPodAlongside() {
	g := &p.group.group
	if g.shrink.limit != 0 && !p.now.Before(g.shrink.calmUntil) &&
		slices.ContainsFunc(p.sized(), func(c *container) bool { return c.live != nil && p.busy(Watch{ID: c.live.id}.Lane()) }) {
		g.shrink.unproven = true
		p.watch(g)
	}
}

func (s Watch) done(p *Pod, o Outcome) {
	g := p.groupOf(s.ID)
	switch {
	case g == nil || g.shrink.limit != s.Limit:
	case o.Failure == nil:
		g.shrink.calmUntil = p.now.Add(calmLasts)
	case o.is(InUse):
		p.hold(g, o.Failure.Usage)
	case o.is(Gone):
		g.shrink.unproven = false // the write will find out what has become of it
	}
}

// shrinkRefused takes in a write that left a memory limit as it was. The limit
// may be higher than was thought: after a crash, or behind the daemon's back.
func (p *Pod) shrinkRefused(g *group, limit int64, o Outcome) {
	at := g.kernel[sizes.Memory]
	if reading, ok := o.Readings[g.id]; ok {
		at.Limit = p.config.Kernel.Read(reading, g.kernel)[sizes.Memory].Limit
		g.yardstick.Memory = reading.Memory
	}
	g.assume(sizes.Memory, at, clean)
	if g.shrink.limit != limit {
		g.shrink = shrink{limit: limit}
	}
	g.shrink.unproven, g.shrink.calmUntil = true, time.Time{}
	if o.is(InUse) {
		p.hold(g, o.Failure.Usage)
	}
}

func (p *Pod) hold(g *group, usage int64) {
	s := &g.shrink
	s.watchAt, s.calmUntil = p.now.Add(holdRetry), time.Time{}
	if s.usage == 0 || max(usage-s.usage, s.usage-usage) > s.usage/20 && p.now.Sub(s.usageAt) >= usageRefresh {
		s.usage, s.usageAt = usage, p.now
	}
}

// Hold is a memory shrink that usage holds back.
type Hold struct {
	Container    string // empty for the pod's own cgroup
	Limit, Usage int64
}

func (h Hold) String() string {
	subject := "pod"
	if h.Container != "" {
		subject = fmt.Sprintf("container %q", h.Container)
	}
	return fmt.Sprintf("%s memory limit (%d) below current usage (%d)", subject, h.Limit, h.Usage)
}

// holds lists the held shrinks. The pod's own counts only once its containers
// are out of the way, since until then its usage is theirs.
func (p *Pod) holds() (holds []Hold) {
	shrinking := false
	for _, c := range p.sized() {
		if l := c.live; l != nil && l.shrink.limit != 0 {
			shrinking = true
			if l.shrink.usage > 0 {
				holds = append(holds, Hold{c.spec.Name, l.shrink.limit, l.shrink.usage})
			}
		}
	}
	s := &p.group.shrink
	if shrinking {
		s.usage = 0
	}
	if s.usage > 0 && p.group.made {
		holds = append(holds, Hold{Limit: s.limit, Usage: s.usage})
	}
	return holds
}

func (p *Pod) shrinkWatch() time.Duration {
	return p.annotatedDuration(WatchAnnotation, p.node.ShrinkWatch)
}

// annotatedDuration reads one of the pod's annotations. The owner is told once
// of a value that is no duration, and the fallback stands.
func (p *Pod) annotatedDuration(key string, fallback time.Duration) time.Duration {
	text, ok := p.spec.Annotations[key]
	if !ok {
		return fallback
	}
	d, err := time.ParseDuration(text)
	if err == nil && d >= 0 && d <= longestWatch {
		return d
	}
	message := fmt.Sprintf("The annotation %s is %.40q. It must be a duration from 0s to 24h, such as 30s; %s is used", key, text, fallback)
	if !slices.Contains(p.resize.complaints, message) {
		p.resize.complaints = append(p.resize.complaints, message)
		p.event(v1.EventTypeWarning, "InvalidAnnotation", message, nil)
	}
	return fallback
}
