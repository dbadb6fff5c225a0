package sim

import (
	"errors"
	"slices"
	"time"

	"k8s.io/utils/cpuset"

	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
	"github.com/resizelet/resizelet/actors/usage"
	kernel "github.com/resizelet/resizelet/cri/cgroup"
	"github.com/resizelet/resizelet/cri/cgroup/units"
)

func (j *job) createCgroup(s op.CreateCgroup) {
	j.local(func() *op.Failure {
		if j.pod.group == nil {
			j.pod.group = &cgroup{}
			j.setAll(j.pod.group, s.Size)
		}
		return nil
	}, j.finishReading(""))
}

// finishReading ends a step with a reading of its cgroup.
func (j *job) finishReading(id string) func() {
	return func() {
		if j.readCgroup(id); j.pod.cgroup(id) == nil {
			j.end(gone)
		}
		j.succeed()
	}
}

func (j *job) write(s op.Write) {
	p, to := j.pod, s.Size[s.Resource]
	j.checkMadeWay(s.ID, s.Was, s.Size)
	j.local(func() *op.Failure {
		g := p.cgroup(s.ID)
		switch {
		case g == nil:
			return gone
		case s.ID == "" && j.sabotage == skipsPodGroup:
			return nil
		case s.Resource == resources.Memory:
			if f := j.prepareShrink(s.ID, g, s.Size, s.Verified); f != nil {
				return f
			}
		case j.quotaRefused(s.ID, s.Size):
			return failed("invalid argument")
		}
		if s.ID != "" {
			to = j.rescored(g, s.Was, s.Tried, s.Size)[s.Resource]
		}
		j.checkMove(p, s.ID, s.Resource, to)
		j.set(g, s.Resource, to, s.ID == "" || !j.config.Kernel.Unified)
		j.checkNesting(p)
		return nil
	}, j.finishReading(s.ID))
}

// quotaRefused is cgroup v1's rule that no child has more than its parent. It
// can only come into play after tampering: otherwise checkNesting is stricter.
func (j *job) quotaRefused(id string, size resources.Size) bool {
	if j.config.Kernel.Unified || !j.pod.tampered {
		return false
	}
	above := func(child, parent int64) bool { return parent != units.None && child > parent }
	quota := j.readingOf(size).Quota
	if id != "" {
		return above(quota, j.pod.group.reading.Quota)
	}
	for _, r := range j.pod.live() {
		if above(r.group.reading.Quota, quota) {
			return true
		}
	}
	return false
}

// prepareShrink runs the daemon's check before a memory limit is written, and then
// the kernel's reclaim.
func (j *job) prepareShrink(id string, g *cgroup, size resources.Size, verified bool) *op.Failure {
	j.readCgroup(id)
	limit := j.config.Kernel.Limits(size).Memory
	if !usage.IsShrink(g.reading.Memory, limit, pageSize) {
		return nil
	}
	if err := usage.CheckShrink(j.pod.memory(g), limit, verified || j.sabotage == skipsTheWatch); err != nil {
		return shrinkFailure(err)
	}
	if !leavesHeadroom(g.used, limit) {
		j.violate(killsNothing, "the memory limit of %s %s is cut to %d, with %d in use", j.pod.uid, id, limit, g.used)
	}
	if leavesHeadroom(g.peak, limit) {
		return nil
	}
	j.checkVerified(j.pod, id, g, limit)
	if left := g.used + j.pod.unreclaimable; left > limit {
		j.pod.reclaims++
		j.outcome.Unreclaimed = j.pod.unreclaimable
		return inUse(left)
	}
	return nil
}

func (p *pod) memory(g *cgroup) kernel.Memory {
	return kernel.Memory{Usage: g.used + p.unreclaimable, Unreclaimable: g.used, Peak: g.peak}
}

func shrinkFailure(err error) *op.Failure {
	if e, ok := errors.AsType[*kernel.InUseError](err); ok {
		return inUse(e.Usage)
	}
	return &op.Failure{Class: op.Unverified}
}

// leavesHeadroom is the checks' own rule, apart from the daemon's.
func leavesHeadroom(used, limit int64) bool { return used <= limit-resources.Headroom(limit) }

// inUse never gives 0, which would say that there are no statistics.
func inUse(used int64) *op.Failure { return &op.Failure{Class: op.InUse, Usage: max(used, 1)} }

// rescored is the size that a step leaves. No file holds a memory request, so a
// daemon that adopts a run before its size was stored must guess it. To repeat a
// guess raises nothing, except the memory controls, which any tried size has written again.
func (w *world) rescored(g *cgroup, was resources.Size, tried op.Tried, to resources.Size) resources.Size {
	request, has := &to[resources.Memory].Request, g.size[resources.Memory].Request
	known := slices.ContainsFunc(tried, func(left resources.RequestLimit) bool { return left.Request.Value() == has.Value() })
	if known = known || w.config.Kernel.MemoryRequests && len(tried) > 0; !known && was[resources.Memory].Request.Value() == request.Value() && has.Value() < request.Value() {
		*request = has
	}
	return to
}

func (j *job) update(s op.Update) {
	p, r, limit := j.pod, j.pod.run(s.ID), s.Size[resources.Memory].Limit.Value()
	j.checkMadeWay(s.ID, s.Was, s.Size)
	r.unconfirmed, j.last = true, func() { r.unconfirmed = j.outcome.Failure != nil }
	j.then(j.latency(), func() {
		if g := p.cgroup(s.ID); g != nil {
			if f := j.prepareShrink(s.ID, g, s.Size, s.Verified); f != nil {
				j.end(f)
				return
			}
			if g.lowers(limit) {
				to := resources.RequestLimit{Request: g.size[resources.Memory].Request, Limit: s.Size[resources.Memory].Limit}
				j.checkMove(p, s.ID, resources.Memory, s.Size[resources.Memory])
				j.set(g, resources.Memory, to, false)
			}
		}
		if j.sabotage == dropsUpdates {
			j.succeed()
			return
		}
		j.lingers = true
		j.behind = r.late
		landNow := j.call(func() *op.Failure { return j.applyUpdate(r, j.rescored(&r.group, s.Was, s.Tried, s.Size), s.CPUs) }, func() {
			j.readCgroup(s.ID)
			j.succeed()
		})
		if landNow != nil {
			r.late, r.lateFrom = landNow, j.pod.actors
		}
	})
}

// applyUpdate is the runtime writing a whole size, with no care at all.
func (j *job) applyUpdate(r *run, size resources.Size, cpus cpuset.CPUSet) *op.Failure {
	p := j.pod
	if r.removed {
		return gone
	}
	if r.State != op.Running {
		return nil
	}
	if j.quotaRefused(r.ID, size) {
		return failed("invalid argument")
	}
	j.log(p, "runtime: updates %s to %s", r.ID, size)
	if !p.tampered && r.group.lowers(size[resources.Memory].Limit.Value()) {
		j.violate(killsNothing, "the runtime lowers the memory limit of %s to a stale value", r.ID)
	}
	for _, res := range resources.All {
		j.checkMove(p, r.ID, res, size[res])
	}
	written := size
	if p.memoryCap.Present() && size[resources.Memory].Bound() > p.memoryCap.Value() {
		written[resources.Memory].Limit = p.memoryCap
	}
	if cpus.IsEmpty() {
		cpus = r.CPUs
	}
	j.move(p, r, cpus)
	j.setAll(&r.group, written)
	j.use(p, r, r.group.used)
	j.checkNesting(p)
	if j.chance(j.faultRate / 3) {
		return failed("runc has failed after it wrote the files")
	}
	r.record, r.CPUs = size, cpus
	return nil
}

// probePeriod is how long a watch has to wait for a run of an exec probe.
const probePeriod = 10 * time.Second

func (j *job) watch(s op.SampleMemory) {
	j.local(func() *op.Failure { return nil }, func() {
		g := j.pod.cgroup(s.ID)
		if g == nil {
			j.end(gone)
			return
		}
		g.watcher = func() {
			switch err := usage.Check(j.pod.memory(g), s.Limit, s.Unreclaimed); {
			case j.pod.cgroup(s.ID) != g:
				j.then(j.latency(), func() { j.end(gone) })
			case err != nil:
				j.then(0, func() { j.end(shrinkFailure(err)) })
			}
		}
		g.watcher()
		length := s.For
		if len(s.Probes) > 0 {
			length = max(length, probePeriod)
		}
		j.then(length, func() {
			if s.For > 0 {
				g.verified = verified{s.Limit, j.now}
			}
			j.succeed()
		})
	})
}

// tamper changes a cgroup behind the daemon's back.
func (w *world) tamper(p *pod, g *cgroup) {
	p.tampered = true
	switch pick(w, 0, 1, 2) {
	case 0:
		g.reading.Weight += 3
	case 1:
		g.reading.Quota = units.None
	default:
		g.reading.Memory = max(g.used, pick[int64](w, 48*mebi, 4096*mebi))
	}
	w.log(p, "USER tampers with a cgroup: %+v", g.reading)
}
