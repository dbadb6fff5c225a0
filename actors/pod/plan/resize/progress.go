package resize

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/allocator/ledger"
	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/pod/plan/lifecycle"
	"github.com/resizelet/resizelet/actors/podcache"
	"github.com/resizelet/resizelet/store/record"
)

// The reasons of the events about a resize.
const (
	ReasonStarted    = "ResizeStarted"
	ReasonCompleted  = "ResizeCompleted"
	ReasonDeferred   = "ResizeDeferred"
	ReasonInfeasible = "ResizeInfeasible"
	ReasonError      = "ResizeError"
	ReasonHeld       = "ResizeHeld"
)

// historyLength is how many of its resizes a pod remembers.
const historyLength = 8

// progress is the pod's resizes, as its owner is told of them.
type progress struct {
	requested *record.Resize // sent to the allocator, and not granted
	active    *record.Resize // granted, and not yet in force
	since     time.Time      // when this daemon began to work on active
	// pending is the PodResizePending that an earlier daemon had published.
	pending *v1.PodCondition
	// err is why active is not getting anywhere, once that is worth saying.
	err string
	// inheritedErr is the last daemon's err, which stands until this one has looked at usage.
	inheritedErr string

	blocked      []podcache.BlockedShrink
	blockedSince time.Time

	// What the owner has been warned of already.
	warnedBlocked, warnedPaused bool
	warnings                    []string // about annotations

	history []record.Resize // replaced, never changed
	events  []record.ResizeEvent
}

// TakeEvents returns what has become of the pod's resizes since it was last called.
func (p *Pod) TakeEvents() (events []record.ResizeEvent) {
	events, p.progress.events = p.progress.events, nil
	return events
}

func (p *Pod) emit(transition record.Transition, z *record.Resize) {
	p.progress.events = append(p.progress.events, record.ResizeEvent{Transition: transition, Resize: *z})
}

// Requesting notes a spec that is about to go to the allocator.
func (p *Pod) Requesting(request ledger.Request) {
	z, generation := &p.progress, request.Spec.Generation
	if before := p.in.Request.Desired; p.in.Grant != nil && before.Containers != nil && !before.Equal(request.Desired) {
		p.emit(record.Patched, &record.Resize{Generation: generation, From: before.Record(), To: request.Desired.Record(), Seen: p.ops.Now})
	}
	if z.requested != nil && resources.Stored(request.Spec, z.requested.To).Equal(request.Desired) {
		z.requested.Generation = generation
		return
	}
	p.finish(&z.requested, record.Superseded)
	if p.in.Grant != nil && !request.Desired.Equal(p.in.Allocated) {
		z.requested = &record.Resize{Generation: generation, From: p.in.Allocated.Record(), To: request.Desired.Record(), Seen: p.ops.Now}
		p.backdateRequest()
	}
}

// ResumeWait dates a resize that an earlier daemon had published as pending.
func (p *Pod) ResumeWait(pending *v1.PodCondition) {
	p.progress.pending = pending
	p.backdateRequest()
}

func (p *Pod) backdateRequest() {
	z, pending := p.progress.requested, p.progress.pending
	if z == nil || pending == nil || pending.ObservedGeneration != z.Generation {
		return
	}
	if since := pending.LastTransitionTime.Time; !since.IsZero() && since.Before(z.Seen) {
		z.Seen = since
	}
}

// Decided tells the owner of a resize that the allocator has not granted.
func (p *Pod) Decided(decision ledger.Decision) {
	reason, wait, transition := ReasonDeferred, record.WaitedDeferred, record.WasDeferred
	switch decision.Result {
	case ledger.Infeasible:
		reason, wait, transition = ReasonInfeasible, record.WaitedInfeasible, record.WasInfeasible
	case ledger.Deferred, ledger.Unstored:
	case ledger.Undecided, ledger.Granted, ledger.Rejected:
		return
	}
	if z := p.progress.requested; z != nil && decision.RequestID == p.in.Request.ID {
		if z.Waited != wait {
			z.Waited = wait
			p.emit(transition, z)
		}
		p.ops.Warn("", reason, eventMessage(string(wait), p.in.Desired.Pod, decision.Generation, decision.Message))
	}
}

// Granted begins the work on a new allocation.
func (p *Pod) Granted(from resources.Pod, trigger record.RetryTrigger) {
	z, grant := &p.progress, p.in.Grant
	p.finish(&z.active, record.Superseded)
	z.active = &record.Resize{Generation: grant.Generation, From: from.Record(), To: grant.Sizes.Record(), Seen: p.ops.Now}
	if z.requested != nil && resources.Stored(p.in.Spec, z.requested.To).Equal(grant.Sizes) {
		z.active, z.requested = z.requested, nil
	}
	z.active.Granted, z.active.RetryTrigger = p.ops.Now, trigger
	z.since, z.err, z.inheritedErr, z.warnedBlocked = p.ops.Now, "", "", false
	p.emit(record.WasGranted, z.active)
	for i, c := range p.containers {
		if !from.Effective(i).Same(c.target) {
			p.life.Resized(c.Container, from.Effective(i), c.target)
		}
	}
	for _, g := range p.cgroups() {
		for _, key := range g.keys() {
			p.ops.RetryNow(key)
		}
	}
	p.ops.Normal("", ReasonStarted, eventMessage("started", p.in.Spec, grant.Generation, ""))
}

// Resume carries on a resize that an earlier daemon had published.
func (p *Pod) Resume(inProgress *v1.PodCondition) {
	if p.in.Grant == nil {
		return
	}
	p.activate()
	if z := p.progress.active; z.Granted.IsZero() {
		z.Generation, z.Seen = min(inProgress.ObservedGeneration, z.Generation), inProgress.LastTransitionTime.Time
		if inProgress.Reason == v1.PodReasonError && inProgress.ObservedGeneration == p.in.Grant.Generation {
			p.progress.inheritedErr = inProgress.Message
		}
	}
}

// ResumeUnpublished carries on a resize that was granted after the last status. The cgroups
// show whether it has begun, but the volumes may hold any size until they are written again.
func (p *Pod) ResumeUnpublished(observed int64) {
	if p.in.Grant != nil && observed > 0 && observed < p.in.Grant.Generation && p.in.Desired.SizedVolumes {
		p.activate()
	}
}

// activate begins work that no grant has set off.
func (p *Pod) activate() {
	if z := &p.progress; z.active == nil {
		from, to := p.in.Allocated.Record(), p.in.Allocated.Record()
		for i, c := range p.containers {
			if c.cgroup != nil && !c.cgroup.actuated.Same(c.target) {
				from.Containers[c.Spec.Name] = c.cgroup.actuated.Only(p.in.Allocated.Containers[i].Size).Record()
			}
		}
		z.active, z.since = &record.Resize{Generation: p.in.Grant.Generation, From: from, To: to, Seen: p.ops.Now}, p.ops.Now
	}
}

// finish moves a resize, if there is one, to the history.
func (p *Pod) finish(z **record.Resize, result record.Result) {
	if *z != nil {
		(*z).Ended, (*z).Result = p.ops.Now, result
		p.emit(record.Ended, *z)
		older := p.progress.history
		p.progress.history = slices.Concat(older[max(len(older)+1-historyLength, 0):], []record.Resize{**z})
		*z = nil
	}
}

// UpdateProgress draws the conclusions from what is in force now.
func (p *Pod) UpdateProgress() {
	z := &p.progress
	if p.in.Grant == nil {
		return
	}
	p.releaseReserved()
	if p.life.Phase >= lifecycle.Stopped {
		p.finish(&z.requested, record.Abandoned)
		p.finish(&z.active, record.Abandoned)
		z.blocked, z.err = nil, ""
		return
	}
	if z.inheritedErr != "" && !p.awaitsFirstSample() {
		z.inheritedErr = ""
	}
	p.updateBlocked()
	p.updateVolumesBehind()
	match := min(p.match(resources.CPU), p.match(resources.Memory))
	blocked := p.reportBlocked()
	err := strings.Join(append(blocked, p.failures()...), "; ")
	if p.volumesLag() || match == differs && p.life.AnyRunning() || err != "" {
		p.activate()
	}
	if p.match(resources.Memory) == confirmed && len(z.blocked) == 0 && !p.VolumesBehind() {
		z.blockedSince = time.Time{}
	}
	if z.active != nil {
		p.updateActive(match, err)
	}
}

func (p *Pod) updateActive(match match, err string) {
	z := &p.progress
	if err != "" {
		if z.active.Error = err; z.err == "" {
			p.ops.Warn("", ReasonError, eventMessage("error", p.in.Spec, z.active.Generation, err))
			p.emit(record.Failing, z.active)
		}
	}
	z.err = err
	paused := p.in.Node.Paused && match == differs
	if paused && !z.warnedPaused {
		p.ops.Warn("", ReasonHeld, eventMessage("held", p.in.Spec, z.active.Generation, "an operator has paused resizes on this node"))
	}
	z.warnedPaused = paused
	if z.active.InKernel.IsZero() && !slices.ContainsFunc(p.containers, func(c *container) bool { return !c.current().Same(c.target) }) {
		z.active.InKernel = p.ops.Now
	}
	restarting := slices.ContainsFunc(p.containers, func(c *container) bool { return c.Restart == record.RestartToResize && c.Waiting == nil })
	z.active.Restarted = z.active.Restarted || restarting
	if match == confirmed && err == "" && (p.in.Deleted() || p.life.Termination != nil || !restarting && !p.VolumesBehind() && !p.awaitsHooks()) {
		p.ops.Normal("", ReasonCompleted, eventMessage("completed", p.in.Spec, z.active.Generation, ""))
		p.finish(&z.active, record.Completed)
		z.warnedBlocked = false
	}
}

// InProgress returns the generation of the resize that is granted and not yet in
// force, with its error if it has one.
func (p *Pod) InProgress() (generation int64, err string, ok bool) {
	if z := &p.progress; z.active != nil {
		return z.active.Generation, cmp.Or(z.err, z.inheritedErr), true
	}
	return 0, "", false
}

// Resizes returns the last resizes and the one in progress, oldest first.
func (p *Pod) Resizes() []record.Resize {
	if z := p.progress.active; z != nil {
		return append(slices.Clip(p.progress.history), *z)
	}
	return p.progress.history
}

// Busy reports whether a size is about to change.
func (p *Pod) Busy() bool {
	if p.progress.active == nil {
		return !p.volumes.behindSince.IsZero()
	}
	return p.progress.err == ""
}

// eventMessage is the text of an event, in the kubelet's format.
func eventMessage(word string, pod *v1.Pod, generation int64, cause string) string {
	type sized struct {
		Name      string                  `json:"name"`
		Resources v1.ResourceRequirements `json:"resources"`
	}
	list := func(containers []v1.Container) (all []sized) {
		for i := range containers {
			all = append(all, sized{containers[i].Name, containers[i].Resources})
		}
		return all
	}
	summary, _ := json.Marshal(struct { // these types always encode
		InitContainers []sized                  `json:"initContainers,omitempty"`
		Containers     []sized                  `json:"containers"`
		Resources      *v1.ResourceRequirements `json:"resources,omitempty"`
		Generation     int64                    `json:"generation"`
		Error          string                   `json:"error,omitempty"`
	}{list(pod.Spec.InitContainers), list(pod.Spec.Containers), pod.Spec.Resources, generation, cause})
	return "Pod resize " + word + ": " + string(summary)
}
