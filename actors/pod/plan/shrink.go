package plan

import (
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/resources"
)

// The annotations with which a pod steers the lowering of its memory limits.
// Each holds a duration such as "30s".
const (
	// WatchAnnotation replaces the node's watch before a shrink.
	WatchAnnotation = "resizelet.io/shrink-watch"
	// PatienceAnnotation is how long a held shrink shows no Error, whatever holds it.
	PatienceAnnotation = "resizelet.io/shrink-patience"
)

const (
	// calmLasts is how long a watch that saw no peak vouches for a write.
	calmLasts    = 3 * time.Second
	longestWatch = 24 * time.Hour

	// Each burst that a shrink has seen makes its watch last burstWatches times
	// the usual length, up to longestQuiet in all.
	burstWatches = 12
	longestQuiet = 30 * time.Minute
)

// shrink is the lowering of one cgroup's memory limit.
type shrink struct {
	limit     int64 // 0 if none is wanted
	unproven  bool  // usage may have been above the limit, so it takes a watch
	calmUntil time.Time
	watchAt   time.Time
	hold
}

// guardShrink returns as much of a move as may be written now, and whether a
// watch vouches for it. It keeps the watch going while one is needed.
func (p *Pod) guardShrink(g *group, next, target resources.RequestLimit) (_ resources.RequestLimit, calm bool) {
	at, s := g.kernel[resources.Memory], &g.shrink
	wanted := int64(0)
	if target.Bound() < at.Bound() {
		wanted = target.Bound()
	}
	if s.limit != wanted {
		if w, ok := p.inFlight(Key{MemoryKind, g.id}).(Write); ok && s.limit != 0 && w.Size[resources.Memory].Bound() == s.limit {
			p.cancel(w.Key()) // it may be reclaiming towards a limit that nobody wants
		}
		p.cancel(SampleMemory{ID: g.id}.Key())
		p.aimShrink(g, wanted)
	}
	if w, ok := p.inFlight(SampleMemory{ID: g.id}.Key()).(SampleMemory); ok {
		probes, _ := p.execProbes(g)
		if slices.ContainsFunc(w.Probes, func(awaited ExecProbe) bool { return !slices.Contains(probes, awaited) }) {
			p.cancel(w.Key()) // it waits for a probe that will not run again
		}
	}
	if next.Bound() >= at.Bound() {
		return next, false
	}
	s.unproven = s.unproven || p.shrinkWatch() > 0 && !p.peakCoversProbes(g)
	if calm = p.now.Before(s.calmUntil); calm || !s.unproven {
		return next, calm || p.shrinkWatch() == 0
	}
	if !p.busy(Key{MemoryKind, g.id}) {
		p.watch(g)
	}
	// The request stays with the limit, so that nobody counts the memory as free.
	return at.Max(next), false
}

// aimShrink begins a shrink to another limit, or with 0 ends it. Bursts outlast
// both a new patch and the daemon. A watch ends as a burst begins and never sees
// its top, so a limit above all that was seen still counts one.
func (p *Pod) aimShrink(g *group, limit int64) {
	was := g.shrink
	g.shrink = shrink{limit: limit}
	switch s := &g.shrink; {
	case limit == 0:
	case was.limit == 0:
		s.bursts = min(max(p.saved.Bursts[g.id], 0), mostBursts)
	case limit > max(was.highest, was.limit):
		s.bursts = min(was.bursts, 1)
	default:
		s.bursts, s.highest = was.bursts, was.highest
	}
}

// watch takes one sample while usage is not known to fit, and watches once it is.
func (p *Pod) watch(g *group) {
	s := &g.shrink
	step := SampleMemory{ID: g.id, Limit: s.limit}
	if p.busy(step.Key()) || !p.reached(s.watchAt) {
		return
	}
	reclaimAgain := s.unreclaimed > 0 && !p.now.Before(s.reclaimAt)
	if !reclaimAgain {
		step.Unreclaimed = s.unreclaimed
	}
	if step.Verifies = s.level == fits || reclaimAgain; step.Verifies && p.shrinkWatch() > 0 {
		step.For, step.TrustPeak = p.quietTime(s), p.peakCoversProbes(g)
		step.Probes, _ = p.execProbes(g)
	}
	p.try(step)
}

// quietTime is for how long usage must fit before the limit is written.
func (p *Pod) quietTime(s *shrink) time.Duration {
	watch := p.shrinkWatch()
	if s.bursts == 0 {
		return watch
	}
	first := burstWatches * watch
	return min(time.Duration(s.bursts)*first, max(first, longestQuiet))
}

// execProbes lists the probes that run in the cgroup, and reports whether each
// has had the time to run once.
func (p *Pod) execProbes(g *group) (probes []ExecProbe, ran bool) {
	ran = true
	for _, c := range p.sized() {
		l := c.live
		if l == nil || g.id != "" && g.id != l.id {
			continue
		}
		for i, probe := range []*v1.Probe{c.spec.StartupProbe, c.spec.LivenessProbe, c.spec.ReadinessProbe} {
			if probe == nil || probe.Exec == nil || i == 0 && l.started {
				continue
			}
			probes = append(probes, ExecProbe{l.id, [...]string{"Startup", "Liveness", "Readiness"}[i]})
			first := c.newest().Started.Add(seconds(int64(probe.InitialDelaySeconds)))
			if c.spec.StartupProbe != nil && first.Before(l.startedAt) {
				first = l.startedAt
			}
			// Twice the period, since a probe may be late.
			ran = ran && l.started && p.now.Sub(first) > seconds(2*int64(probe.PeriodSeconds)+int64(probe.TimeoutSeconds))
		}
	}
	return probes, ran
}

// peakCoversProbes reports whether the cgroup's recorded peak takes in a run of
// each exec probe. A container's own limit bounds its probes, so the pod's cgroup
// has to care only if they share its limit.
func (p *Pod) peakCoversProbes(g *group) bool {
	_, ran := p.execProbes(g)
	return ran || g.id == "" && !p.allocated.PodLevel[resources.Memory].Limit.Present()
}

// watchAfresh ends the watches under way, whose length is no longer the one wanted.
func (p *Pod) watchAfresh() {
	for _, g := range p.groups() {
		p.cancel(SampleMemory{ID: g.id}.Key())
	}
}

// watchPodAlongside watches the pod's cgroup while a container's is watched, so
// that a shrink does not take one watch after the other.
func (p *Pod) watchPodAlongside() {
	g := &p.group.group
	if g.shrink.limit != 0 && !p.now.Before(g.shrink.calmUntil) &&
		slices.ContainsFunc(p.sized(), func(c *container) bool { return c.live != nil && p.busy(SampleMemory{ID: c.live.id}.Key()) }) {
		g.shrink.unproven = true
		p.watch(g)
	}
}

func (p *Pod) doneSampleMemory(s SampleMemory, o Outcome) {
	g := p.groupOf(s.ID)
	switch {
	case g == nil || g.shrink.limit != s.Limit:
	case o.Failure == nil && s.Verifies:
		g.shrink.calmUntil = p.now.Add(calmLasts)
	case o.Failure == nil:
		g.shrink.sawFit()
	case o.Is(InUse):
		p.holdShrink(g, o)
	case o.Is(Gone):
		g.shrink.unproven, g.shrink.calmUntil = false, time.Time{} // the write will find out what has become of it
	}
}

// shrinkRefused takes in a write that left a memory limit as it was. The limit
// may be higher than was thought: after a crash, or behind the daemon's back.
func (p *Pod) shrinkRefused(g *group, limit int64, o Outcome) {
	at := g.kernel[resources.Memory]
	if reading, ok := o.Cgroups[g.id]; ok {
		at.Limit = p.config.Kernel.Read(reading, g.kernel)[resources.Memory].Limit
		g.yardstick.Memory = reading.Memory
	}
	g.assume(resources.Memory, at, clean)
	if g.shrink.limit != limit {
		p.aimShrink(g, limit)
	}
	g.shrink.unproven, g.shrink.calmUntil = true, time.Time{}
	if o.Is(InUse) {
		p.holdShrink(g, o)
	} else {
		g.shrink.sawFit()
	}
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
