package lifecycle

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/allocator/ledger"
	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/pod/plan/input"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
	"github.com/resizelet/resizelet/store/record"
)

// ReasonEvicted is the reason of a pod that was ended to relieve the node.
const ReasonEvicted = "Evicted"

// stopping is what bears on how a pod stops.
type stopping struct {
	grace       *time.Duration // if an eviction has set one
	initialised bool           // its init containers had done their part when it began to stop
}

// Evict fails the pod, and gives its containers at most the grace period.
func (p *Pod) Evict(termination record.Termination, grace time.Duration) {
	if p.stopping.grace == nil || grace < *p.stopping.grace {
		p.stopping.grace = &grace
	}
	if p.Termination == nil && p.Phase < Stopped {
		termination.Phase = v1.PodFailed
		p.Termination = &termination
	}
}

// Preempt fails the pod to make room for a critical one.
func (p *Pod) Preempt() {
	if p.Termination == nil {
		const reason, message = "Preempting", "Preempted in order to admit critical pod"
		p.ops.Warn("", reason, message)
		p.Evict(record.Termination{Reason: reason, Message: message, Disruption: message}, p.grace())
	}
}

// FullyReported reports whether a status has told how the pod and every container ended.
func FullyReported(s *v1.PodStatus) bool {
	return podutil.IsTerminal(s.Phase) && len(s.ContainerStatuses) > 0 &&
		!slices.ContainsFunc(slices.Concat(s.InitContainerStatuses, s.ContainerStatuses), func(c v1.ContainerStatus) bool { return c.State.Running != nil })
}

// TerminateAs ends the pod as a status says that it has, if that is final.
func (p *Pod) TerminateAs(s *v1.PodStatus) {
	if p.Termination == nil && podutil.IsTerminal(s.Phase) {
		rejected := len(s.ContainerStatuses) == 0 && len(p.sandboxes) == 0
		p.Termination = &record.Termination{Phase: s.Phase, Reason: s.Reason, Message: s.Message, Rejected: rejected}
	}
}

// activeDeadline is zero if the pod has none.
func (p *Pod) activeDeadline() time.Time {
	if seconds := p.in.Spec.Spec.ActiveDeadlineSeconds; seconds != nil {
		return p.StartTime.Add(op.Seconds(*seconds))
	}
	return time.Time{}
}

func (p *Pod) considerTermination() {
	if p.Phase > Admitted {
		return
	}
	p.TerminateAs(&p.in.Desired.Pod.Status)
	switch deadline := p.activeDeadline(); {
	case p.Termination != nil:
	case !deadline.IsZero() && p.ops.Passed(deadline):
		const reason, message = "DeadlineExceeded", "Pod was active on the node longer than the specified deadline"
		p.ops.Normal("", reason, message)
		p.Termination = &record.Termination{Phase: v1.PodFailed, Reason: reason, Message: message}
	case p.Phase == Admitted && !p.cache.invalid && !p.ops.AnyBusy(op.StartKind) && p.completed():
		p.Termination = &record.Termination{Phase: p.FinalPhase()}
	}
	if p.Termination != nil || p.in.Deleted() {
		p.stopping.initialised = len(p.Uninitialised()) == 0
		p.fire(mustStop)
	}
}

// completed reports whether the pod has done all that it ever will.
func (p *Pod) completed() bool {
	if p.find((*Container).triggersRestartAll) != nil {
		return false
	}
	all, ranOnce := true, false
	for _, c := range p.Sized() {
		over := c.Running == nil && c.HasRun() && !p.WillRestart(c)
		if p.failedInit(c) {
			return true
		}
		all = all && (c.Role != resources.Regular || over)
		ranOnce = ranOnce || c.HasRun() && p.restartPolicy(c) == v1.RestartPolicyNever
	}
	// A new sandbox would run again what must run only once.
	return all || ranOnce && p.in.Spec.Spec.RestartPolicy == v1.RestartPolicyNever && !p.SandboxReady() && !p.AnyRunning()
}

// failedInit reports whether the container is an init container that has failed for
// good, and so holds up the rest: at first, or in a later sandbox.
func (p *Pod) failedInit(c *Container) bool {
	return c.Role == resources.Init && c.Running == nil && c.HasRun() && !c.Succeeded() && !p.WillRestart(c) &&
		(!p.pastInit() || p.lastStarted() == c.Index)
}

// FinalPhase is the API's phase for a pod that has stopped.
func (p *Pod) FinalPhase() v1.PodPhase {
	if p.Termination != nil {
		return p.Termination.Phase
	}
	for _, c := range p.Sized() {
		if p.failedInit(c) || c.Role == resources.Regular && (!c.HasRun() || c.RestartsWithPod() || c.Newest().ExitCode != 0) {
			return v1.PodFailed
		}
	}
	return v1.PodSucceeded
}

// terminate takes a pod that must stop through the rest of its phases.
func (p *Pod) terminate() {
	if !p.stopAll() {
		return
	}
	p.fire(allStopped)
	if p.Termination == nil && p.in.Desired.Source != input.Removed {
		// Stored, so that the next daemon does not adopt a pod that has given up its requests.
		p.Termination = &record.Termination{Phase: p.FinalPhase()}
	}
	switch {
	case p.ops.AnyBusy(op.PrepareKind, op.CPUKind, op.MemoryKind):
	case p.Phase == Stopped:
		p.ops.Begin(op.Release{})
	case p.Phase == Released && p.in.Deleted():
		if len(p.sandboxes) == 0 && !p.ops.Busy(op.Save{}.Key()) && !p.hasInstance(func(*Instance) bool { return true }) {
			p.ops.Begin(op.Purge{})
		}
	}
}

// stopAll stops the containers and then the sandboxes, and reports whether nothing
// of the pod runs or is about to.
func (p *Pod) stopAll() bool {
	p.ops.Cancel(op.Admit{}.Key())
	if p.AnyRunning() {
		p.prepare() // a long grace period may outlast a token
	} else {
		p.cancelPrepares()
	}
	for _, c := range p.Containers {
		p.ops.Cancel(op.Pull{Container: c.Spec.Name}.Key())
	}
	// The decision goes to the store first, or a restarted daemon would take the stopped
	// containers for crashed ones. An eviction cannot wait for a full or slow disk.
	if p.Termination != nil && p.in.Saved.Termination == nil && p.Phase < Stopped && p.in.Request.Stage != ledger.Gone && !p.diskLags() {
		return false
	}
	grace := p.grace()
	if p.stopping.grace != nil {
		grace = min(grace, *p.stopping.grace)
	}
	for _, c := range p.Containers {
		if c.Running == nil {
			continue
		}
		if !c.Running.Stopping() {
			c.Restart = record.NoRestart
		}
		p.beginStop(c, grace)
		p.stop(c, p.turnToStop(c))
	}
	if p.AnyRunning() || p.ops.AnyBusy(op.StartKind, op.SandboxKind) || p.cache.invalid {
		return false
	}
	p.ops.Cancel(op.Key{Kind: op.MemoryKind}) // a shrink of the pod's cgroup
	p.ops.Cancel(op.Key{Kind: op.SampleKind})
	return p.stopSandboxes()
}

// Gone reports whether the node has nothing of the pod, and no step could bring some back.
func (p *Pod) Gone() bool {
	return p.Phase == Purged && !p.AnyRunning() && !p.cache.invalid && len(p.sandboxes) == 0 &&
		!p.ops.AnyBusy(op.StartKind, op.SandboxKind, op.PrepareKind, op.CPUKind, op.MemoryKind)
}

func (p *Pod) cleanedUp(done trigger, o op.Outcome) {
	if o.Failure != nil {
		p.ops.WarnOnce(o, "FailedCleanup")
	} else {
		p.fire(done)
	}
}
