package resize

import (
	"slices"

	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
	"github.com/resizelet/resizelet/store/record"
)

// Actuate moves every size towards its allocation.
//
// The order of a resize follows from one rule, kept for each resource by itself:
// the containers together never have more than the pod's cgroup is sure to have.
// So the pod is raised first, a container is raised once its siblings have made
// room, and the pod is lowered last.
//
// Only requests take room on the node. A limit never waits for a sibling: the
// pod's cgroup is raised past its allocation for as long as both need it.
func (p *Pod) Actuate() {
	p.dropUnreservedGuesses()
	// Containers that do not run need no write: first they give, then they take.
	for _, c := range slices.Concat(p.containers, p.containers) {
		if c.cgroup == nil && !p.life.MayStart(c.Container) {
			for _, r := range resources.All {
				c.next[r] = p.reachable(c, r)
			}
		}
	}
	for _, c := range p.containers {
		if c.cgroup != nil {
			p.resizeContainer(c)
		}
	}
	if p.cgroup.exists && !p.ops.Busy(op.CreateCgroup{}.Key()) {
		p.resizePod()
	}
	p.recordCPU()
	for _, c := range p.containers {
		if c.cgroup != nil {
			p.syncRuntime(c)
		}
	}
	for _, c := range p.containers {
		if c.cgroup != nil {
			p.updateHook(c) // the runtime's copy may have caught up without a call
			p.runHook(c)
		}
	}
	p.actuateCPUs()
	p.readCgroups()
}

// reachable is as near to its target as the container may go now. One that runs
// takes its limit along with its request, and one that is to start goes ahead
// with the limit alone.
func (p *Pod) reachable(c *container, r resources.Resource) resources.RequestLimit {
	at, target := c.current()[r], c.target[r]
	if target.Within(at) || !p.cgroup.exists {
		return target
	}
	next, pod, total := at.Min(target), p.cgroup.written[r], p.ceiling(r, c)
	if !p.cgroup.state[r].inKernel() || target.Bound() > at.Bound() && total.Bound() > pod.Bound() {
		return next
	}
	if hasRoom(pod, total, at, target) {
		return target
	}
	if c.cgroup == nil {
		next.Limit = target.Limit
	}
	return next
}

// hasRoom reports whether a pod's request covers its containers' total, or the
// container that moves raises no request.
func hasRoom(pod, total, from, to resources.RequestLimit) bool {
	return to.Request.Value() <= from.Request.Value() || total.Request.Value() <= pod.Request.Value()
}

// raisedPod is the pod's cgroup with all that its containers' raises need.
func (p *Pod) raisedPod(r resources.Resource) resources.RequestLimit {
	pod := p.cgroup.written[r].Max(p.cgroup.target[r])
	var raising []*container
	for _, c := range p.containers {
		at, target := c.current()[r], c.target[r]
		if target.Bound() > at.Bound() && (c.cgroup == nil || p.inPlace(c, r) && hasRoom(pod, p.ceiling(r, c), at, target)) {
			raising = append(raising, c)
		}
	}
	if len(raising) == 0 {
		return pod
	}
	return resources.RequestLimit{Limit: p.ceiling(r, raising...).Limit}.Max(pod)
}

// inPlace reports whether the resource of a running container may be changed now.
func (p *Pod) inPlace(c *container, r resources.Resource) bool {
	return c.Restart == record.NoRestart && !c.AboutToRestart() && !c.restartsFor(r) && !p.in.Node.Paused
}

func (p *Pod) resizeContainer(c *container) {
	g := c.cgroup
	if c.Running.Started && g.startedAt.IsZero() {
		g.startedAt = p.ops.Now
	}
	// The runtime would take back a raise that was written ahead of it, which kills.
	g.direct = g.direct && !p.anyOverridden(c)
	copyFormat(&g.written, c.target)
	copyFormat(&g.runtime, c.target)
	p.updateHook(c)
	next := g.written
	for _, r := range resources.All {
		if p.inPlace(c, r) {
			next[r] = p.guardHook(c, r, p.reachable(c, r))
		}
	}
	var verified bool
	next[resources.Memory], verified = p.guardShrink(&g.cgroup, next[resources.Memory], c.target[resources.Memory])
	switch {
	case g.update == updateUnknown || p.ops.Busy(g.key(op.UpdateKind)):
	case g.direct:
		for _, r := range resources.All {
			p.write(&g.cgroup, c.Spec.Name, r, next[r], verified)
		}
	case g.needsWrite(resources.CPU, next[resources.CPU]) || g.needsWrite(resources.Memory, next[resources.Memory]):
		p.update(c, next, verified)
	}
}

// copyFormat writes each figure that has the target's value as the target does, such
// as 1Gi for 1073741824.
func copyFormat(size *resources.Size, target resources.Size) {
	for _, r := range resources.All {
		if size[r].Same(target[r]) {
			size[r] = target[r]
		}
	}
}

func (p *Pod) resizePod() {
	g := &p.cgroup
	for _, r := range resources.All {
		next := p.raisedPod(r)
		if !p.overshoots(r) && !p.in.Node.Paused {
			next = g.target[r]
		}
		verified := false
		if r == resources.Memory {
			next, verified = p.guardShrink(&g.cgroup, next, g.target[r])
			p.samplePodAlongside()
		}
		p.write(&g.cgroup, "", r, next, verified)
	}
}

func (p *Pod) write(g *cgroup, container string, r resources.Resource, to resources.RequestLimit, verified bool) {
	step := op.Write{Container: container, ID: g.id, Resource: r, Size: g.written.With(r, to), Was: g.written, Tried: g.tried, Verified: verified, Record: p.recordFor(g, r, to)}
	switch {
	case g.needsWrite(r, to):
		if !p.awaitsCPU(g, r, to) && p.ops.Begin(step) {
			g.beginWrite(r, to)
			p.drift.overlapped = true
		}
	case g.state[r] == clean:
		p.ops.ForgetFailures(step.Key())
	}
}

func (p *Pod) update(c *container, to resources.Size, verified bool) {
	g, cpus := c.cgroup, p.nextCPUs(c, to)
	if p.ops.Begin(op.Update{Container: c.Spec.Name, ID: g.id, Size: to, Was: g.written, Tried: g.tried, Verified: verified, CPUs: cpus}) {
		p.beginCPUs(c.Container, cpus)
		for _, r := range resources.All {
			g.beginWrite(r, to[r])
		}
		g.weightBefore = g.weight
		p.noteWeight(g, to)
		p.drift.overlapped = true
	}
}

// noteWeight takes a size whose CPU request the runtime may be putting in force.
func (p *Pod) noteWeight(g *containerCgroup, size resources.Size) {
	if request := size[resources.CPU].Request; p.in.Config.Kernel.Unified && request.Value() > g.weight.Value() {
		g.weight = request
	}
}

// syncRuntime brings the runtime's copy of a size in line with the kernel, in one
// call once the writes have come to rest.
func (p *Pod) syncRuntime(c *container) {
	g := c.cgroup
	if g.update == updateDone && p.in.Config.Kernel.Same(g.runtime, g.written) {
		g.runtime = g.written
	}
	for _, r := range resources.All {
		if g.update == updateDone && g.state[r] != writePending && g.runtime[r].Same(c.target[r]) && g.written[r].Same(c.target[r]) &&
			(r != resources.CPU || p.matchCPUs(c) != differs) {
			g.actuated[r] = c.target[r]
		}
	}
	switch {
	case g.update == updateUnknown:
		p.update(c, g.pending, false)
	case g.update == updateDone && g.runtime.Same(g.written) && !p.cpusetDue(c):
		// Without direct writes, a call that has failed may have been the write itself.
		if g.direct || g.state[resources.CPU].inKernel() && g.state[resources.Memory].inKernel() {
			p.ops.ForgetFailures(g.key(op.UpdateKind))
		}
	case p.ops.Busy(g.key(op.CPUKind)) || p.ops.Busy(g.key(op.MemoryKind)):
	case !g.written.Same(c.target) && p.writing() && !p.ops.Passed(p.progress.since.Add(StatusDelay)):
		// It has more to come once its siblings or the pod have moved.
	default:
		p.update(c, g.written, false)
	}
}

func (p *Pod) written(s op.Write, o op.Outcome) {
	switch g := p.cgroupOf(s.ID); {
	case g == nil:
	case o.Failure == nil:
		if g.assume(s.Resource, s.Size[s.Resource], clean); s.Resource == resources.Memory {
			g.tried = nil
		}
		if s.Record == op.RecordNothing {
			g.state[s.Resource] = unrecorded
		}
		if values, ok := o.Cgroups[s.ID]; ok {
			if s.ID != "" && p.in.Config.Kernel.Unified && g.wasRead { // the write has left the weight as it was, right or wrong
				values.Weight = g.lastRead.Weight
			}
			g.lastRead = g.lastRead.With(s.Resource, values)
			g.wasRead = g.wasRead || g.state == [...]writeState{clean, clean}
		}
	case o.Is(op.Unverified) || o.Is(op.InUse):
		p.shrinkNotWritten(g, s.Size[resources.Memory].Bound(), o)
	case o.Is(op.Gone) && s.ID != "":
		p.life.Hint(s.ID)
	case o.Is(op.Gone):
		p.cgroup.exists, p.cgroup.complete = false, false
		p.ops.ForgetFailures(s.Key())
		p.life.Relist()
	}
}

func (p *Pod) updated(s op.Update, o op.Outcome) {
	c := p.runningAs(s.ID)
	if c == nil {
		return
	}
	switch g := c.cgroup; {
	case o.Failure == nil:
		g.runtime, g.update, g.weight, g.tried = s.Size, updateDone, resources.Amount{}, nil
		p.noteWeight(g, s.Size)
		for _, r := range resources.All {
			g.assume(r, s.Size[r], clean)
		}
		g.readBack(o)
	case o.Is(op.Unverified) || o.Is(op.InUse):
		p.shrinkNotWritten(&g.cgroup, s.Size[resources.Memory].Bound(), o)
		g.pending[resources.Memory], g.weight = g.written[resources.Memory], g.weightBefore
	case o.Is(op.Unknown):
		g.update, g.pending = updateUnknown, s.Size
	case o.Is(op.Unreachable):
		g.weight = g.weightBefore
	default:
		g.update = updateDue
		p.life.Hint(s.ID)
	}
}
