package resize

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/pod/plan/lifecycle"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
	"github.com/resizelet/resizelet/store/record"
)

// siblingTimeout is how long a start waits for a sibling to give up a request.
const siblingTimeout = time.Second

// ReadyToStart implements lifecycle.Resizer. A container always starts with its
// allocated limits. If a request counts on a sibling's shrink that takes more than
// a moment, the container is better up with its old one than down.
func (p *Pod) ReadyToStart(of *lifecycle.Container) bool {
	c, g := p.containers[of.Index], &p.cgroup
	for _, r := range resources.All {
		raised := g.state[r] == clean && g.target[r].Within(g.written[r]) && c.next[r].Bound() == c.target[r].Bound()
		if g.unverified[r] || !c.next[r].Same(c.target[r]) && (!raised || !p.siblingStuck(c, r)) {
			return false
		}
	}
	return c.next.Same(c.target) || !p.awaitsRestarts(c)
}

// awaitsRestarts reports whether a container that was stopped for a resize has its room once its siblings
// have stopped for theirs. NeedsRestart counts on those, and would stop it again if it started without it.
func (p *Pod) awaitsRestarts(c *container) bool {
	restarting := slices.DeleteFunc(slices.Clone(p.containers), func(other *container) bool {
		return other.cgroup == nil || other.Restart != record.RestartToResize
	})
	return c.Restart == record.RestartToResize && len(restarting) > 0 && p.hasRoomAfter(c, restarting)
}

// siblingStuck reports whether a sibling that runs has a larger request than it is
// allocated, and is not about to give it up. Containers that restart for one resize
// wait for each other, or the first would have to restart twice.
func (p *Pod) siblingStuck(waiting *container, r resources.Resource) bool {
	return slices.ContainsFunc(p.containers, func(c *container) bool {
		if c.cgroup == nil || c.ceiling(r).Request.Value() <= c.target[r].Request.Value() ||
			c.Restart == record.RestartToResize && waiting.Restart == record.RestartToResize {
			return false
		}
		held := p.in.Node.Paused || r == resources.Memory && c.cgroup.shrink.needsSamples
		// The answer to a repeated call may show that it has no more than its allocation.
		inDoubt := c.cgroup.update == updateUnknown && c.cgroup.written[r].Request.Value() <= c.target[r].Request.Value()
		return held && !inDoubt || p.ops.Passed(p.stuckAt(c))
	})
}

// stuckAt is when a running container has had its time to shrink. A first attempt that
// could begin only late, such as after the container's start, has as much.
func (p *Pod) stuckAt(c *container) time.Time {
	since := p.progress.since
	for _, kind := range [...]op.Kind{op.CPUKind, op.MemoryKind, op.UpdateKind} {
		if o := p.ops.Get(c.cgroup.key(kind)); o.Step != nil && o.Failure == nil && o.Begun.After(since) {
			since = o.Begun
		}
	}
	return since.Add(siblingTimeout)
}

// StartSize implements lifecycle.Resizer. The runtime keeps no memory request, so a
// size that is short of the allocation goes to the store first.
func (p *Pod) StartSize(of *lifecycle.Container) (resources.Size, bool) {
	c := p.containers[of.Index]
	c.short = !c.next.Same(c.target)
	return c.next, p.shortSaved(c) || !c.short && p.ops.Failing(op.Save{}.Key())
}

func (p *Pod) shortSaved(c *container) bool {
	saved, ok := p.in.Saved.Short[c.Spec.Name]
	return ok == c.short && (!ok || resources.StoredSize(saved).Same(c.next))
}

// Started implements lifecycle.Resizer.
func (p *Pod) Started(of *lifecycle.Container, size resources.Size, o op.Outcome) {
	c := p.containers[of.Index]
	if c.short = false; c.Running != nil {
		p.setRunning(c, c.Running.ID, size, o)
		p.hookStarted(c)
	}
}

func (p *Pod) setRunning(c *container, id string, size resources.Size, o op.Outcome) {
	g := &containerCgroup{cgroup: cgroup{id: id}, runtime: size, actuated: size}
	for _, r := range resources.All {
		g.assume(r, size[r], clean)
	}
	if p.readHook(c); c.hook != nil {
		g.hook = &hook{ResizeHook: c.hook, told: size}
	}
	p.noteWeight(g, size)
	g.readBack(o)
	g.direct, c.cgroup = g.wasRead && p.in.Config.DirectWrites, g
}

// Exited implements lifecycle.Resizer.
func (p *Pod) Exited(of *lifecycle.Container) {
	c := p.containers[of.Index]
	// What it had given up of its last allocation may be a sibling's by now.
	for _, r := range resources.All {
		c.next[r] = c.cgroup.written[r].Min(c.cgroup.actuated[r])
	}
	c.cgroup = nil
}

// restartsFor reports whether the container takes a change of the resource only by
// starting again, and has one to take.
func (c *container) restartsFor(r resources.Resource) bool {
	return c.cgroup != nil && !c.cgroup.actuated[r].Same(c.target[r]) && c.restartsToResize(r)
}

// restartsToResize reports whether the container's resize policy for the resource is RestartContainer.
func (c *container) restartsToResize(r resources.Resource) bool {
	return slices.Contains(c.Spec.ResizePolicy, v1.ContainerResizePolicy{ResourceName: r.Name(), RestartPolicy: v1.RestartContainer})
}

func (c *container) restarts() bool {
	return c.restartsFor(resources.CPU) || c.restartsFor(resources.Memory)
}

// stopsForAnotherReason reports whether a running container is to stop, and not for a resize. No start waits for that.
func (c *container) stopsForAnotherReason() bool {
	return c.Restart != record.RestartToResize && (c.Restart != record.NoRestart || c.Running.Stopping())
}

// WantsRestart implements lifecycle.Resizer.
func (p *Pod) WantsRestart(of *lifecycle.Container) bool {
	return p.containers[of.Index].restarts() && !p.in.Node.Paused
}

// NeedsRestart implements lifecycle.Resizer. A container whose new size needs room from a sibling
// that is shrinking in place, cannot restart, stops for another reason or waits for room itself, is better
// left running until then.
func (p *Pod) NeedsRestart(of *lifecycle.Container) bool {
	if !p.WantsRestart(of) {
		return false
	}
	c := p.containers[of.Index]
	restarting := slices.DeleteFunc(slices.Clone(p.containers), func(other *container) bool {
		return other != c && (!other.restarts() || !p.life.CanStartAgain(other.Container) || other.stopsForAnotherReason())
	})
	for {
		i := slices.IndexFunc(restarting, func(other *container) bool { return !other.Running.Stopping() && !p.hasRoomAfter(other, restarting) })
		if i < 0 {
			return slices.Contains(restarting, c)
		}
		restarting = slices.Delete(restarting, i, i+1)
	}
}

// hasRoomAfter reports whether a container can have its allocated requests once these have stopped.
func (p *Pod) hasRoomAfter(c *container, restarting []*container) bool {
	for _, r := range resources.All {
		total := p.in.Allocated.TotalWith(r, func(i int) resources.RequestLimit {
			if other := p.containers[i]; other.cgroup != nil && !slices.Contains(restarting, other) {
				return other.ceiling(r)
			}
			return p.containers[i].target[r]
		})
		if !hasRoom(p.cgroup.written[r].Max(p.cgroup.target[r]), total, c.ceiling(r), c.target[r]) {
			return false
		}
	}
	return true
}
