package resize

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/resizelet/resizelet/actors/pod/plan/lifecycle"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
	"github.com/resizelet/resizelet/actors/podcache"
	"github.com/resizelet/resizelet/store/record"
)

// An autoscaler evicts a pod for an Error, so a failure must have lasted to count as
// one: longer if the runtime is merely away, or has not answered.
const (
	failureShown = time.Second
	silenceShown = 10 * time.Second
)

// shownAt is when an operation's failure becomes the resize's error.
func shownAt(o op.Operation) time.Time {
	if o.Failure.Class == op.Failed {
		return o.FailingSince.Add(failureShown)
	}
	return o.FailingSince.Add(silenceShown)
}

// lastingFailure returns the message of the key's failure, if that has gone on for long enough.
func (p *Pod) lastingFailure(key op.Key) (message string, ok bool) {
	o := p.ops.Get(key)
	if o.Failure == nil || !p.ops.Passed(shownAt(o)) {
		return "", false
	}
	return o.Failure.Message, true
}

// fullVolume returns the failure of a tmpfs that holds more than its new size, or nil.
func (p *Pod) fullVolume() *op.Failure {
	if f := p.ops.Get(op.ResizeVolumes{}.Key()).Failure; f != nil && f.Class == op.InUse {
		return f
	}
	return nil
}

// failures lists what keeps the allocation from coming into force, other than usage.
func (p *Pod) failures() (messages []string) {
	if p.fullVolume() == nil {
		if message, ok := p.lastingFailure(op.ResizeVolumes{}.Key()); ok {
			messages = append(messages, message)
		}
	}
	if p.progress.active != nil { // a new pod has no resize condition
		messages = append(messages, p.overrideErrors()...)
	}
	for _, g := range p.cgroups() {
		for _, key := range g.keys() {
			if message, ok := p.lastingFailure(key); ok {
				messages = append(messages, "cannot resize the "+p.describe(g)+": "+message)
			}
		}
	}
	if slices.ContainsFunc(p.containers, func(c *container) bool {
		return c.Restart == record.RestartToResize && c.Running != nil && !c.Running.Stopping()
	}) {
		if message, ok := p.lastingFailure(op.Save{}.Key()); ok {
			messages = append(messages, "cannot store the intent to restart: "+message)
		}
	}
	return append(messages, p.restartErrors()...)
}

// restartErrors names the containers that are left running because they could not start again.
func (p *Pod) restartErrors() (messages []string) {
	for _, c := range p.containers {
		if c.cgroup == nil || p.life.Phase != lifecycle.Admitted {
			continue
		}
		failure, _ := p.lastingFailure(c.cgroup.key(op.CheckStartKind))
		if cause := cmp.Or(p.life.StartObstacle(c.Container), failure); cause != "" {
			messages = append(messages, fmt.Sprintf("container %q is not restarted, since it could not start again: %s", c.Spec.Name, cause))
		}
	}
	return messages
}

// reportBlocked returns the messages of the blocked shrinks that count as errors by
// now. Until its patience is over, a blocked shrink is only an event.
func (p *Pod) reportBlocked() (messages []string) {
	z := &p.progress
	report := func(message string, patience time.Duration) {
		if z.blockedSince.IsZero() || z.blockedSince.After(p.ops.Now) {
			z.blockedSince = p.ops.Now
		}
		if p.activate(); !z.active.Blocked {
			z.active.Blocked = true
			p.emit(record.WasBlocked, z.active)
		}
		p.warnOfAnnotation(PatienceAnnotation, patience)
		patience, _ = p.annotation(PatienceAnnotation, patience)
		if p.ops.Passed(z.blockedSince.Add(patience)) {
			messages = append(messages, message)
		} else if !z.warnedBlocked {
			z.warnedBlocked = true
			p.ops.Warn("", ReasonHeld, eventMessage("held", p.in.Spec, z.active.Generation, message))
		}
	}
	for _, b := range z.blocked {
		if b.Cause == podcache.OverLimit {
			report(blockedMessage(b), 0)
		} else {
			report(blockedMessage(b), p.in.Node.ShrinkPatience)
		}
	}
	if f := p.fullVolume(); f != nil {
		report(f.Message, 0)
	}
	return messages
}
