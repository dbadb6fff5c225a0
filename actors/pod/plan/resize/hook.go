package resize

import (
	"fmt"
	"slices"
	"time"

	"github.com/resizelet/resizelet/actors/core/backoff"
	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
	"github.com/resizelet/resizelet/cri/podspec"
	"github.com/resizelet/resizelet/store/record"
)

// The reasons of the events about a resize hook.
const (
	ReasonHookFailed  = "FailedResizeHook"
	ReasonHookInvalid = "InvalidResizeHook"
)

var hookRetries = backoff.Exponential{First: 2 * time.Second, Max: 2 * time.Minute}

// hook is what a running container's resize hook has told its program. It is run
// whenever that is not the smaller of what is allocated and what is in force. So it
// runs before a shrink, after growth, and again if a shrink is withdrawn.
type hook struct {
	*podspec.ResizeHook
	state hookState
	told  resources.Size // by the last run that has ended; at first, the size at the start
	due   resources.Size // what it is to be told
	// deadline is until when a resize waits for that; zero if none does.
	deadline time.Time
}

// hookState says how far hook.told can be believed.
type hookState uint8

const (
	hookUnknown hookState = iota // the program may go by any size
	hookFailed                   // it may or may not have heard
	hookHeard
)

func (h *hook) timeout() time.Duration { return op.Seconds(int64(h.TimeoutSeconds)) }

// readHook reads the hook of a container's first instance. Its spec cannot change.
func (p *Pod) readHook(c *container) {
	if c.hookRead {
		return
	}
	var err error
	if c.hook, err = podspec.ResizeHookOf(c.Spec); err != nil {
		p.ops.Warn(c.Spec.Name, ReasonHookInvalid, fmt.Sprintf("The variable %s is not valid, so the container is resized without a hook: %.300s", podspec.ResizeHookVariable, err))
	}
	c.hookRead = true
}

// hookStarted takes in an instance that has just started. Its program's settings were
// written for the pod's first size, so after any resize it has to be told.
func (p *Pod) hookStarted(c *container) {
	if h := c.cgroup.hook; h != nil && len(p.progress.history) == 0 && p.progress.active == nil {
		h.state = hookHeard
	}
}

// hookAdopted takes in an instance that another planner has started. A grant is stored
// before it is acted on, so under the same one the hook has had no cause to run since.
func (p *Pod) hookAdopted(c *container) {
	if h := c.cgroup.hook; h != nil && p.showsHeard(p.in.Saved, c) {
		h.state, h.told = hookHeard, c.target
	}
}

// showsHeard reports whether a record says that the hook has heard the present allocation.
// The generation alone does not tell: an adopted pod can have two grants of one.
func (p *Pod) showsHeard(progress record.Progress, c *container) bool {
	run, ok := progress.ResizeHooks[c.cgroup.id]
	return ok && p.in.Grant != nil && run.Generation == p.in.Grant.Generation && resources.StoredSize(run.Size).Same(c.target)
}

// heard reports whether the container's allocation is in force, and its hook has been told so.
func (p *Pod) heard(c *container) bool {
	h := c.cgroup.hook
	return p.in.Grant != nil && h.state == hookHeard && h.told.Same(c.target) && p.inForce(c).Same(c.target) &&
		h.due.Same(c.target) && !p.ops.Busy(c.cgroup.key(op.ResizeHookKind))
}

func (c *container) hooked() bool { return c.cgroup != nil && c.cgroup.hook != nil }

func (p *Pod) hookRecords() map[string]record.ResizeHook {
	runs := map[string]record.ResizeHook{}
	for _, c := range p.containers {
		if c.hooked() && p.heard(c) {
			runs[c.cgroup.id] = record.ResizeHook{Generation: p.in.Grant.Generation, Size: c.target.Record()}
		}
	}
	return runs
}

func (p *Pod) hooksUnsaved() bool {
	return slices.ContainsFunc(p.containers, func(c *container) bool { return c.listens() && p.heard(c) != p.showsHeard(p.in.Saved, c) })
}

// contradictsStore reports whether a run would make the store's record false. That takes
// a size other than the allocation, as after drift while resizes are paused.
func (p *Pod) contradictsStore(c *container) bool {
	saving, _ := p.ops.Get(op.Save{}.Key()).Step.(op.Save)
	return !c.cgroup.hook.due.Same(c.target) && (p.showsHeard(p.in.Saved, c) || p.showsHeard(saving.Progress, c))
}

// listens reports whether the container has a hook, and a program that can be expected
// to answer it.
func (c *container) listens() bool {
	return c.hooked() && c.Running.Started && !c.Running.Stopping() && c.Restart == record.NoRestart
}

// updateHook works out what the hook is to be told, and until when that is waited for.
func (p *Pod) updateHook(c *container) {
	g, h := c.cgroup, c.cgroup.hook
	if !c.listens() {
		if h != nil {
			h.deadline = time.Time{}
		}
		return
	}
	due := p.inForce(c)
	for _, r := range resources.All {
		// The kernel can have a shrink before its cpuset does, or the runtime's record.
		due[r] = due[r].Min(g.written[r])
		if p.inPlace(c, r) {
			due[r] = due[r].Min(c.target[r])
		}
		if g.state[r] == writePending { // the kernel may have a shrink that has been withdrawn
			due[r] = due[r].Min(h.told[r])
		}
	}
	key := g.key(op.ResizeHookKind)
	if !due.Same(h.due) {
		h.due, h.deadline = due, time.Time{}
	}
	switch {
	case h.state != hookUnknown && h.told.Same(due) && p.hookRun(c).Same(due):
		h.deadline = time.Time{}
	case h.deadline.IsZero():
		h.deadline = p.ops.Now.Add(h.timeout())
		p.ops.RetryNow(key)
	}
}

// hookRun is the size of the run in flight, or else of the last.
func (p *Pod) hookRun(c *container) resources.Size {
	if run, ok := p.ops.Get(c.cgroup.key(op.ResizeHookKind)).Step.(op.ResizeHook); ok {
		return run.Size
	}
	return c.cgroup.hook.told
}

// awaitsHook reports whether a run of the container's hook is due and may be waited for.
func (p *Pod) awaitsHook(c *container) bool {
	return c.listens() && !p.ops.Passed(c.cgroup.hook.deadline)
}

func (p *Pod) awaitsHooks() bool { return slices.ContainsFunc(p.containers, p.awaitsHook) }

func (p *Pod) hookFailing() bool {
	return slices.ContainsFunc(p.containers, func(c *container) bool { return c.listens() && c.cgroup.hook.state == hookFailed })
}

// guardHook keeps back what a move would lower until the program has been told to make way.
func (p *Pod) guardHook(c *container, r resources.Resource, next resources.RequestLimit) resources.RequestLimit {
	if h := c.cgroup.hook; p.awaitsHook(c) && (h.state == hookUnknown || !h.told[r].Max(p.hookRun(c)[r]).Within(c.target[r])) {
		return next.Max(c.cgroup.written[r])
	}
	return next
}

// runHook begins a run that is due. One is never cancelled for the next, which could
// then overtake it.
func (p *Pod) runHook(c *container) {
	h := c.cgroup.hook
	switch {
	case !c.listens() || h.state == hookHeard && h.told.Same(h.due) || p.contradictsStore(c):
	case p.ops.AnyBusy(op.CPUKind, op.MemoryKind, op.UpdateKind) && !p.ops.Passed(p.progress.since.Add(StatusDelay)):
		// One run can tell of a raise that is being written, too.
	default:
		p.ops.Begin(op.ResizeHook{Target: p.life.Target(c.Container), Hook: h.ResizeHook, Size: h.due})
	}
}

func (p *Pod) hookDone(s op.ResizeHook, o op.Outcome) {
	c := p.runningAs(s.ID)
	if c == nil || o.Is(op.Unreachable) {
		return
	}
	h := c.cgroup.hook
	// A program with no startup probe counts as started before it can answer.
	starting := h.state == hookUnknown && p.ops.Now.Sub(c.Newest().Started) < h.timeout()
	switch h.told = s.Size; {
	case o.Failure == nil:
		h.state = hookHeard
		return
	case !starting && !c.Running.Stopping():
		h.state = hookFailed
		p.ops.Warn(s.Container, ReasonHookFailed, fmt.Sprintf("The resize hook failed for %s, and will run again: %s", s.Size, o.Failure.Message))
	}
	if h.due.Same(s.Size) {
		p.ops.RetryAfter(s.Key(), hookRetries.Delay(p.ops.Get(s.Key()).Failures))
	} else {
		p.ops.RetryNow(s.Key())
	}
}
