package plan

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/allocator/ledger"
	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/podcache"
	"github.com/resizelet/resizelet/store/record"
)

// end is a pod's way out. It stops, which frees its room and makes its phase
// final; its volumes and cgroup are released; and once it is deleted, what was
// kept for its logs is purged.
type end struct {
	decided *record.Termination // nil if the pod runs on, or is merely deleted
	grace   *time.Duration      // if an eviction has set one
	// initialised is whether it had got past its init containers when it began to stop.
	initialised bool
	stopped     bool
	purged      bool
}

func (p *Pod) deleted() bool {
	return p.desired.Source == Removed || p.spec.DeletionTimestamp != nil
}

// ReasonEvicted is the reason of a pod that was ended to relieve the node.
const ReasonEvicted = "Evicted"

func (p *Pod) evicted() bool { return p.end.decided != nil && p.end.decided.Reason == ReasonEvicted }

// Evict fails the pod, and gives its containers at most the grace period.
func (p *Pod) Evict(ending record.Termination, grace time.Duration, now time.Time) {
	p.now = now
	if p.end.grace == nil || grace < *p.end.grace {
		p.end.grace = &grace
	}
	if p.end.decided == nil && !p.end.stopped {
		ending.Phase = v1.PodFailed
		p.end.decided = &ending
	}
}

func (p *Pod) considerEnding() {
	if p.stage > podcache.Active {
		return
	}
	if p.end.decided == nil {
		p.end.decided = p.findEnding()
	}
	if p.end.decided != nil || p.deleted() {
		p.stage, p.end.initialised = podcache.Stopping, p.initialised()
	}
}

func endingOf(s *v1.PodStatus) *record.Termination {
	return &record.Termination{Phase: s.Phase, Reason: s.Reason, Message: s.Message, Rejected: len(s.ContainerStatuses) == 0}
}

func (p *Pod) findEnding() *record.Termination {
	if s := &p.desired.Pod.Status; final(s.Phase) {
		ending := endingOf(s)
		ending.Rejected = ending.Rejected && len(p.sandboxes) == 0
		return ending
	}
	if limit := p.spec.Spec.ActiveDeadlineSeconds; limit != nil && p.reached(p.shown.startTime.Add(seconds(*limit))) {
		const reason, message = "DeadlineExceeded", "Pod was active on the node longer than the specified deadline"
		p.event(v1.EventTypeNormal, reason, message, nil)
		return &record.Termination{Phase: v1.PodFailed, Reason: reason, Message: message}
	}
	if p.stage == podcache.Active && !p.sight.doubt && !p.anyBusy(StartKind) && p.completed() {
		return &record.Termination{Phase: p.finalPhase()}
	}
	return nil
}

// completed reports whether the pod has done all that it ever will.
func (p *Pod) completed() bool {
	all, ran := true, false
	for _, c := range p.sized() {
		switch c.role {
		case resources.Init:
			if p.over(c) && !c.succeeded() && !p.reachedRegulars() {
				return true
			}
		case resources.Regular:
			all = all && p.over(c)
		case resources.Sidecar, resources.Ephemeral:
		}
		ran = ran || c.newest() != nil && p.restartPolicy(c) == v1.RestartPolicyNever
	}
	// A new sandbox would run again what must run only once.
	return all || ran && p.spec.Spec.RestartPolicy == v1.RestartPolicyNever && !p.usable(p.sandbox()) && !p.anyRunning()
}

// reachedRegulars reports whether the pod has ever got past its init containers.
func (p *Pod) reachedRegulars() bool {
	return slices.ContainsFunc(p.containers, func(c *container) bool { return c.role == resources.Regular && c.newest() != nil })
}

func (p *Pod) finalPhase() v1.PodPhase {
	if p.end.decided != nil {
		return p.end.decided.Phase
	}
	for _, c := range p.sized() {
		if r := c.newest(); c.role == resources.Regular && (r == nil || r.ExitCode != 0) {
			return v1.PodFailed
		}
	}
	return v1.PodSucceeded
}

// windDown takes a pod that is over through the rest of its end.
func (p *Pod) windDown() {
	if !p.stopEverything() {
		return
	}
	p.end.stopped = true
	if p.end.decided == nil && p.desired.Source != Removed {
		// Stored, so that the next daemon does not adopt a pod that has given up its room.
		p.end.decided = &record.Termination{Phase: p.finalPhase()}
	}
	switch {
	case p.anyBusy(VolumeKind, CPUKind, MemoryKind):
	case p.stage != podcache.Finished:
		p.try(Release{})
	case !p.deleted():
	case !p.end.purged:
		if len(p.sandboxes) == 0 && !p.busy(Save{}.Key()) && !p.anyInRuntime() {
			p.try(Purge{})
		}
	default:
		p.work.Retire = p.claimStage() == ledger.Gone
	}
}

// stopEverything reports whether nothing of the pod runs, or is about to.
func (p *Pod) stopEverything() bool {
	p.cancel(Admit{}.Key())
	if p.anyRunning() {
		p.syncVolumes() // a long grace period may outlast a token
	} else {
		p.cancel(VolumeSizes{}.Key())
	}
	for _, c := range p.containers {
		p.cancel(Pull{Container: c.spec.Name}.Key())
	}
	// The decision goes to disk first, or a restarted daemon would take the
	// stopped containers for crashed ones. An eviction cannot wait for a full or slow disk.
	if p.end.decided != nil && p.saved.Termination == nil && !p.end.stopped && p.account.claim.Stage != ledger.Gone && !p.diskLags() {
		return false
	}
	grace := p.grace()
	if p.end.grace != nil {
		grace = min(grace, *p.end.grace)
	}
	p.stopAll(grace)
	if p.anyRunning() || p.anyBusy(StartKind, SandboxKind) || p.sight.doubt {
		return false
	}
	p.cancel(Key{MemoryKind, ""})
	p.cancel(Key{SampleKind, ""})
	return p.stopSandboxes()
}

func (p *Pod) anyInRuntime() bool {
	return p.find(func(c *container) bool { return slices.ContainsFunc(c.runs, func(r *run) bool { return !r.gone }) }) != nil
}

func (p *Pod) doneRelease(_ Release, o Outcome) {
	if o.Failure != nil {
		p.warnOnce(o, "FailedCleanup")
		return
	}
	p.stage, p.group.made = podcache.Finished, false
}

func (p *Pod) donePurge(_ Purge, o Outcome) {
	if o.Failure != nil {
		p.warnOnce(o, "FailedCleanup")
		return
	}
	p.end.purged = true
}
