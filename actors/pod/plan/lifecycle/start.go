package lifecycle

import (
	"cmp"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/cpuset"

	"github.com/resizelet/resizelet/actors/core/backoff"
	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/pod/plan/input"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
)

var startRetries = backoff.Exponential{First: 250 * time.Millisecond, Max: firstBackOff}

// start takes a container that does not run one step towards running, if it should.
func (p *Pod) start(c *Container) {
	step := op.Start{Container: c.Spec.Name, Sandbox: p.sandbox().Sandbox, ImageRef: c.image.ref, VolumeImages: c.image.volumes, Attempt: c.nextAttempt()}
	sized := c.Role != resources.Ephemeral
	switch {
	case p.ops.Busy(step.Key()) || !p.ShouldStart(c) || !p.turnToStart(c) || sized && p.RestartingAll():
	case len(p.in.Desired.Unsupported) > 0:
		p.warnUnsupported()
	case !p.ops.Passed(c.startAt):
		p.showBackOff(c)
	case !p.ops.Passed(c.sandboxKnownAt), !p.ops.Passed(c.raiseDueAt):
	case c.image.ref == "": // it comes after those of the volumes
		p.ensureImage(c)
	case len(p.in.Desired.UnsupportedEphemeral[c.Spec.Name]) > 0:
		fields := strings.Join(p.in.Desired.UnsupportedEphemeral[c.Spec.Name], ", ")
		c.Waiting = &v1.ContainerStateWaiting{Reason: ReasonUnsupported, Message: "resizelet does not support " + fields}
	// An abandoned instance has the name that the new one needs, and one that has
	// lost its place as the newest must not run beside it.
	case slices.ContainsFunc(c.instances, func(i *Instance) bool { return i.State != op.Exited }):
	case p.cache.invalid || p.awaitsDecision() || sized && !p.resizer.ReadyToStart(c) || !p.preparedToStart():
	case p.in.Desired.Source == input.Stored && !c.HasRun(): // it may have been deleted since
	default:
		saved := true
		if sized {
			step.Size, saved = p.resizer.StartSize(c)
		}
		cpus, vacant := p.resizer.StartCPUs(c)
		step.CPUs, step.MemoryNodes = cpus, cpuset.New(p.in.Assigned[c.Spec.Name].MemoryNodes...)
		if saved && vacant && (p.PostStartSaved(c) || p.diskLags()) {
			p.ops.Begin(step)
		}
	}
}

// decisionTimeout bounds how long a start waits for the allocator, whose decision
// takes a commit. It is reached only if the disk hangs.
const decisionTimeout = time.Second

// awaitsDecision reports whether the allocator is about to decide on a new size.
func (p *Pod) awaitsDecision() bool {
	in := p.in
	return in.RequestDue || in.Decision.RequestID != in.Request.ID && !p.ops.Passed(in.RequestedAt.Add(decisionTimeout))
}

// saveTimeout is how long a Save holds up what should not wait for a sick disk.
const saveTimeout = 250 * time.Millisecond

// diskLags reports whether the store has failed, or is slow to answer.
func (p *Pod) diskLags() bool {
	save := p.ops.Get(op.Save{}.Key())
	return save.Failure != nil || save.Step != nil && p.ops.Passed(save.Begun.Add(saveTimeout))
}

// PostStartSaved reports whether the store knows which attempt has yet to finish
// the container's postStart hook.
func (p *Pod) PostStartSaved(c *Container) bool {
	saved, ok := p.in.Saved.PostStart[c.Spec.Name]
	attempt, due := c.PostStartDue()
	return ok == due && (!ok || saved == attempt)
}

// MayStart reports whether a start of the container may still take effect.
func (p *Pod) MayStart(c *Container) bool {
	return p.ops.Busy(op.Start{Container: c.Spec.Name}.Key()) || c.StartUnconfirmed && p.cache.invalid || c.Unstarted() != nil
}

func (p *Pod) started(s op.Start, o op.Outcome) {
	c := p.Named(s.Container)
	c.image.ref, c.image.volumes = "", nil
	p.emitStart(s, o)
	for _, seen := range o.Containers {
		i := c.add(seen)
		if seen.State == op.Created {
			continue
		}
		c.replaced()
		p.noteOOMKills(i)
		if seen.State == op.Running {
			c.setRunning(i.ID, false)
		}
		if c.Role != resources.Ephemeral {
			p.resizer.Started(c, s.Size, o)
		}
	}
	if o.Failure == nil {
		c.StartUnconfirmed = false
		return
	}
	failures := p.ops.Get(s.Key()).Failures // none if it was cancelled
	if i := c.Newest(); failures == 0 || i == nil || len(o.Containers) == 0 || i.ID != o.Containers[0].ID {
		c.StartUnconfirmed = true
		p.cache.invalidate()
	}
	if failures > 0 && o.Is(op.Failed) {
		c.Waiting = &v1.ContainerStateWaiting{Reason: cmp.Or(o.Failure.Reason, "CreateContainerError"), Message: o.Failure.Message}
		p.ops.RetryAfter(s.Key(), startRetries.Delay(failures))
	}
}

func (p *Pod) emitStart(s op.Start, o op.Outcome) {
	if o.Reached >= op.ContainerCreated {
		p.ops.Normal(s.Container, "Created", "Created container: "+s.Container)
	}
	if o.Reached == op.ContainerStarted {
		p.ops.Normal(s.Container, "Started", "Started container "+s.Container)
	} else if p.ops.Failing(s.Key()) && o.Failure.Reason != "" {
		p.ops.Warn(s.Container, "Failed", "Error: "+o.Failure.Message)
	}
}

func (p *Pod) postStartDone(s op.PostStart, o op.Outcome) {
	if p.ops.Failing(s.Key()) && !o.Is(op.Unreachable) {
		p.ops.Warn(s.Container, "FailedPostStartHook", "PostStartHook failed: "+o.Failure.Message)
	}
	switch c := p.RunningAs(s.ID); {
	case c == nil || !c.Running.InPostStart() || o.Is(op.Unreachable):
	case o.Failure == nil:
		c.Running.postStart = hookDone
	default:
		c.Running.postStart = hookFailed
		c.Waiting = &v1.ContainerStateWaiting{Reason: "PostStartHookError", Message: o.Failure.Message}
		p.beginStop(c, p.grace()).message = "FailedPostStartHook"
	}
}
