package resize

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
)

const (
	// verifiedFor is how long samples that showed no peak allow a write.
	verifiedFor = 3 * time.Second

	// Each burst that a shrink has seen makes its window burstWindows times the
	// usual length, up to longestBurstWindow in all.
	burstWindows       = 12
	longestBurstWindow = 30 * time.Minute
)

// shrink is the lowering of one cgroup's memory limit.
type shrink struct {
	limit         int64 // 0 if none is wanted
	needsSamples  bool  // usage may have been above the limit
	verifiedUntil time.Time
	sampleAt      time.Time
	usage
}

// guardShrink returns as much of a move as may be written now, and whether samples
// of usage have verified it. It keeps the sampling going while that is needed.
func (p *Pod) guardShrink(g *cgroup, next, target resources.RequestLimit) (_ resources.RequestLimit, verified bool) {
	at, s := g.written[resources.Memory], &g.shrink
	wanted := int64(0)
	if target.Bound() < at.Bound() {
		wanted = target.Bound()
	}
	if s.limit != wanted {
		if w, ok := p.ops.Get(g.key(op.MemoryKind)).Step.(op.Write); ok && s.limit != 0 && w.Size[resources.Memory].Bound() == s.limit {
			p.ops.Cancel(w.Key()) // it may be reclaiming towards a limit that nobody wants
		}
		p.ops.Cancel(g.key(op.SampleKind))
		p.setShrink(g, wanted)
	}
	if sampling, ok := p.ops.Get(g.key(op.SampleKind)).Step.(op.SampleMemory); ok {
		probes, _ := p.execProbes(g)
		if slices.ContainsFunc(sampling.Probes, func(awaited op.ExecProbe) bool { return !slices.Contains(probes, awaited) }) {
			p.ops.Cancel(sampling.Key()) // it waits for a probe that will not run again
		}
	}
	if next.Bound() >= at.Bound() {
		return next, false
	}
	p.warnOfAnnotation(WatchAnnotation, p.in.Node.ShrinkWatch)
	s.needsSamples = s.needsSamples || p.window() > 0 && !p.peakCoversProbes(g)
	if verified = p.ops.Now.Before(s.verifiedUntil); verified || !s.needsSamples {
		return next, verified || p.window() == 0
	}
	if !p.ops.Busy(g.key(op.MemoryKind)) {
		p.sample(g)
	}
	// The request stays with the limit, so that nobody counts the memory as free.
	return at.Max(next), false
}

// setShrink begins a shrink to another limit, or with 0 ends it. Bursts outlast both
// a new patch and the daemon. Sampling ends as a burst begins and never sees its
// top, so a limit above all that was seen still counts one.
func (p *Pod) setShrink(g *cgroup, limit int64) {
	was := g.shrink
	g.shrink = shrink{limit: limit}
	switch s := &g.shrink; {
	case limit == 0:
	case was.limit == 0:
		s.bursts = min(max(p.in.Saved.Bursts[g.id], 0), mostBursts)
	case limit > max(was.highest, was.limit):
		s.bursts = min(was.bursts, 1)
	default:
		s.bursts, s.highest = was.bursts, was.highest
	}
}

// sample takes one sample while usage is not known to fit, and a whole window once it is.
func (p *Pod) sample(g *cgroup) {
	s := &g.shrink
	step := op.SampleMemory{ID: g.id, Limit: s.limit}
	if p.ops.Busy(step.Key()) || !p.ops.Passed(s.sampleAt) {
		return
	}
	reclaimAgain := s.unreclaimed > 0 && !p.ops.Now.Before(s.reclaimAt)
	if !reclaimAgain {
		step.Unreclaimed = s.unreclaimed
	}
	if step.Verifies = s.level == fits || reclaimAgain; step.Verifies && p.window() > 0 {
		step.For, step.TrustPeak = p.windowAfter(s.bursts), p.peakCoversProbes(g)
		step.Probes, _ = p.execProbes(g)
	}
	p.ops.Begin(step)
}

// window is for how long usage must fit before a limit is lowered.
func (p *Pod) window() time.Duration {
	window, _ := p.annotation(WatchAnnotation, p.in.Node.ShrinkWatch)
	return window
}

func (p *Pod) windowAfter(bursts int) time.Duration {
	if bursts == 0 {
		return p.window()
	}
	first := burstWindows * p.window()
	return min(time.Duration(bursts)*first, max(first, longestBurstWindow))
}

// WindowChanged ends the sampling under way, whose length is no longer the one wanted.
func (p *Pod) WindowChanged() {
	for _, g := range p.cgroups() {
		p.ops.Cancel(g.key(op.SampleKind))
	}
}

// execProbes lists the probes that run in the cgroup, and reports whether each has
// had the time to run once.
func (p *Pod) execProbes(g *cgroup) (probes []op.ExecProbe, ran bool) {
	ran = true
	for _, c := range p.containers {
		if c.cgroup == nil || g.id != "" && g.id != c.cgroup.id {
			continue
		}
		for i, probe := range []*v1.Probe{c.Spec.StartupProbe, c.Spec.LivenessProbe, c.Spec.ReadinessProbe} {
			if probe == nil || probe.Exec == nil || i == 0 && c.Running.Started {
				continue
			}
			probes = append(probes, op.ExecProbe{ID: c.cgroup.id, Kind: [...]string{"Startup", "Liveness", "Readiness"}[i]})
			first := c.Newest().Started.Add(op.Seconds(int64(probe.InitialDelaySeconds)))
			if c.Spec.StartupProbe != nil && first.Before(c.cgroup.startedAt) {
				first = c.cgroup.startedAt
			}
			// Twice the period, since a probe may be late.
			ran = ran && c.Running.Started && p.ops.Now.Sub(first) > op.Seconds(2*int64(probe.PeriodSeconds)+int64(probe.TimeoutSeconds))
		}
	}
	return probes, ran
}

// peakCoversProbes reports whether the cgroup's recorded peak takes in a run of
// each exec probe. A container's own limit bounds its probes, so the pod's cgroup
// has to care only if they share its limit.
func (p *Pod) peakCoversProbes(g *cgroup) bool {
	_, ran := p.execProbes(g)
	return ran || g.id == "" && !p.in.Allocated.PodLevel[resources.Memory].Limit.Present()
}

// samplePodAlongside samples the pod's cgroup while a container's is sampled, so
// that a shrink does not take one window after the other.
func (p *Pod) samplePodAlongside() {
	g := &p.cgroup.cgroup
	if g.shrink.limit != 0 && !p.ops.Now.Before(g.shrink.verifiedUntil) &&
		slices.ContainsFunc(p.containers, func(c *container) bool { return c.cgroup != nil && p.ops.Busy(c.cgroup.key(op.SampleKind)) }) {
		g.shrink.needsSamples = true
		p.sample(g)
	}
}

func (p *Pod) sampled(s op.SampleMemory, o op.Outcome) {
	switch g := p.cgroupOf(s.ID); {
	case g == nil || g.shrink.limit != s.Limit:
	case o.Failure == nil && s.Verifies:
		g.shrink.verifiedUntil = p.ops.Now.Add(verifiedFor)
	case o.Failure == nil:
		g.shrink.noteFit()
	case o.Is(op.InUse):
		p.blockShrink(g, o)
	case o.Is(op.Gone):
		g.shrink.needsSamples, g.shrink.verifiedUntil = false, time.Time{} // the write will find out what has become of it
	}
}

// shrinkNotWritten takes in a write that left a memory limit as it was. The limit
// may be higher than was thought: after a crash, or behind the daemon's back.
func (p *Pod) shrinkNotWritten(g *cgroup, limit int64, o op.Outcome) {
	at := g.written[resources.Memory]
	if values, ok := o.Cgroups[g.id]; ok {
		at.Limit = p.in.Config.Kernel.Read(values, g.written)[resources.Memory].Limit
		g.lastRead.Memory = values.Memory
	}
	g.assume(resources.Memory, at, clean)
	if g.failedRequest.Value() > at.Request.Value() { // which no reading shows
		g.most[resources.Memory].Request, g.state[resources.Memory] = g.failedRequest, writePending
	}
	if g.shrink.limit != limit {
		p.setShrink(g, limit)
	}
	g.shrink.needsSamples, g.shrink.verifiedUntil = true, time.Time{}
	if o.Is(op.InUse) {
		p.blockShrink(g, o)
	} else {
		g.shrink.noteFit()
	}
}
