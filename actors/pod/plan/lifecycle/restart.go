package lifecycle

import (
	"cmp"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/resizelet/resizelet/actors/core/backoff"
	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/pod/plan/input"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
	"github.com/resizelet/resizelet/store/record"
)

const (
	reasonBackOff = "CrashLoopBackOff"
	firstBackOff  = 10 * time.Second
	// An instance that lasts this long resets the back-off.
	backOffReset = 10 * time.Minute
	// When the first process of a shared PID namespace dies, the kernel kills the
	// containers, and the sandbox's own exit comes after theirs. A restart meanwhile
	// would fail, and count as one more crash.
	sandboxExitLag = time.Second
)

// noteExits takes in each instance that has exited, and sets the back-off of the next.
func (p *Pod) noteExits() {
	for _, c := range p.Containers {
		i := c.Newest()
		if r := c.Running; r != nil && (i.ID != r.ID || i.State == op.Exited) {
			p.ops.CancelAll(r.ID)
			if i.ID == r.ID && i.Finished.Before(r.unknownSince) {
				c.Restart = record.NoRestart // the exit was its own, so its policy decides
			}
			if c.Running = nil; c.Role != resources.Ephemeral {
				p.resizer.Exited(c)
			}
		}
		if i != nil && i.State == op.Exited && !i.counted {
			i.counted = true
			p.backOff(c, i)
			p.awaitRaise(c, i)
			if ptr.Deref(p.in.Spec.Spec.ShareProcessNamespace, false) && i.ExitCode == ExitKilled && c.Restart == record.NoRestart {
				c.sandboxKnownAt = p.ops.Now.Add(sandboxExitLag)
			}
		}
	}
}

func (p *Pod) backOff(c *Container, exited *Instance) {
	if !exited.Started.IsZero() && exited.Finished.Sub(exited.Started) >= backOffReset {
		c.crashes = 0
	}
	wait := p.restartDelay(c.crashes)
	// After a failed probe the kubelet counts from the exit before, so a program
	// that has lived longer than its back-off starts again at once.
	switch before := c.Previous(); {
	case c.RestartsWithPod(): // only the container whose exit caused that backs off
	case c.Restart == record.RestartToResize, c.Restart == record.RestartToUpdate, c.Role == resources.Init && c.Succeeded() && !c.triggersRestartAll():
		c.resetBackOff()
	case c.Restart != record.RestartUnhealthy, before != nil && p.ops.Now.Sub(before.Finished) < wait:
		c.startAt = p.ops.Now.Add(wait)
		c.crashes++
	case before != nil:
		c.crashes++
	}
}

func (p *Pod) restartDelay(crashes int) time.Duration {
	return backoff.Exponential{First: firstBackOff, Max: p.in.Config.MaxBackOff}.Delay(crashes)
}

// ResetBackOff lets a container whose image or size has changed start at once.
func (p *Pod) ResetBackOff(c *Container) {
	c.resetBackOff()
	p.ops.RetryNow(op.Start{Container: c.Spec.Name}.Key())
}

func (c *Container) resetBackOff() {
	c.crashes, c.startAt = 0, time.Time{}
	if c.Waiting != nil && c.Waiting.Reason == reasonBackOff {
		c.Waiting = nil
	}
}

func (p *Pod) showBackOff(c *Container) {
	if c.Waiting != nil && c.Waiting.Reason == reasonBackOff {
		return
	}
	pod := fmt.Sprintf("%s_%s(%s)", p.in.Spec.Name, p.in.Spec.Namespace, p.in.Spec.UID)
	wait := p.restartDelay(max(c.crashes-1, 1))
	c.Waiting = &v1.ContainerStateWaiting{
		Reason:  reasonBackOff,
		Message: fmt.Sprintf("back-off %s restarting failed container=%s pod=%s", wait, c.Spec.Name, pod),
	}
	p.ops.Warn(c.Spec.Name, "BackOff", fmt.Sprintf("Back-off restarting failed container %s in pod %s", c.Spec.Name, pod))
}

// WillRestart reports whether a container whose newest instance has exited is due
// another in the same sandbox.
func (p *Pod) WillRestart(c *Container) bool {
	switch {
	case c.Role == resources.Ephemeral:
		return false
	case c.Role == resources.Sidecar, c.Restart == record.RestartToResize, c.Restart == record.RestartToUpdate, c.RestartsWithPod():
		return true
	case c.Role == resources.Init && c.Succeeded():
		return false
	}
	failed := c.Restart == record.RestartUnhealthy || c.Role == resources.Init
	return p.RestartsAfter(c, c.Newest().ExitCode) || failed && p.restartPolicy(c) == v1.RestartPolicyOnFailure
}

// RestartsAfter reports whether the container's rules and policy ask for a restart
// after this exit code.
func (p *Pod) RestartsAfter(c *Container, code int32) bool {
	action := podutil.RestartAction(c.Spec, code)
	return action == v1.ContainerRestartRuleActionRestart || action == v1.ContainerRestartRuleActionRestartAllContainers || PolicyRestarts(p.restartPolicy(c), code)
}

// PolicyRestarts reports whether the policy asks for a restart after this exit code.
func PolicyRestarts(policy v1.RestartPolicy, code int32) bool {
	return policy != v1.RestartPolicyNever && (policy != v1.RestartPolicyOnFailure || code != 0)
}

func (p *Pod) restartPolicy(c *Container) v1.RestartPolicy {
	if own := c.Spec.RestartPolicy; own != nil {
		return v1.RestartPolicy(*own)
	}
	return cmp.Or(p.in.Spec.Spec.RestartPolicy, v1.RestartPolicyAlways)
}

// decideRestarts marks the running containers that are to be replaced. The mark can
// be taken back until the stop begins, so a resize that is reverted in time restarts
// nothing.
func (p *Pod) decideRestarts() {
	p.decideRestartAll()
	for _, c := range p.Sized() {
		if c.Running != nil && !c.Running.Stopping() {
			p.checkStart(c, !c.outdated() && p.resizer.WantsRestart(c))
		}
	}
	for _, c := range p.Sized() {
		switch {
		case c.Running == nil || c.Running.Stopping() || c.Restart == record.RestartUnhealthy || c.RestartsWithPod():
		case p.in.Desired.Source == input.Stored && !p.prepared(), len(p.in.Desired.Unsupported) > 0:
			c.Restart = record.NoRestart // it might not start again
		case c.outdated() && p.in.Desired.Source != input.Stored: // on a full disk the stored spec may be the older
			c.Restart = record.RestartToUpdate
		case p.CanStartAgain(c) && p.resizer.NeedsRestart(c):
			c.Restart = record.RestartToResize
		default:
			c.Restart = record.NoRestart
		}
	}
}

// stopToRestart stops a running container once its mark is in the store, so that a
// daemon killed after the stop knows to start it.
func (p *Pod) stopToRestart(c *Container, turn bool) {
	if c.RestartsWithPod() {
		p.stopToRestartAll(c)
		return
	}
	if !c.Running.Stopping() {
		if !p.restartSaved(c) && !p.mayStopUnsaved(c) {
			return
		}
		p.beginStop(c, p.graceOf(c))
	}
	p.stop(c, turn)
}

func (p *Pod) restartSaved(c *Container) bool {
	saved := p.in.Saved.Containers[c.Spec.Name]
	return saved.ID == c.Running.ID && saved.Restart == c.Restart && !p.ops.Busy(op.Save{}.Key())
}

// mayStopUnsaved reports whether a container's stop can do without its mark. One
// that will not run again has none. An unhealthy one cannot wait for the disk, and
// one that always restarts need not. A resize can.
func (p *Pod) mayStopUnsaved(c *Container) bool {
	if c.Role == resources.Ephemeral || c.Restart == record.NoRestart {
		return true
	}
	always := c.Restart == record.RestartToUpdate && p.restartPolicy(c) == v1.RestartPolicyAlways
	return (always || c.Restart == record.RestartUnhealthy) && p.diskLags()
}
