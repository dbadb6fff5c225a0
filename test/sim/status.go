package sim

import (
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
)

func statuses(s *v1.PodStatus) []v1.ContainerStatus {
	return slices.Concat(s.InitContainerStatuses, s.ContainerStatuses)
}

func condition(s *v1.PodStatus, kind v1.PodConditionType) *v1.PodCondition {
	if i := slices.IndexFunc(s.Conditions, func(c v1.PodCondition) bool { return c.Type == kind }); i >= 0 {
		return &s.Conditions[i]
	}
	return nil
}

func final(phase v1.PodPhase) bool { return phase == v1.PodSucceeded || phase == v1.PodFailed }

func (p *pod) runOf(s v1.ContainerStatus) *run {
	_, id, _ := strings.Cut(s.ContainerID, "://")
	return p.run(id)
}

// checkReport holds a status against the facts, at the moment that it is made.
func (w *world) checkReport(p *pod, s *v1.PodStatus) {
	if final(s.Phase) && len(p.live()) > 0 {
		w.violate(tellsTruth, "%s is %s while a container runs", p.uid, s.Phase)
	}
	if final(s.Phase) && !p.terminating && !p.rejected && !p.done() {
		w.violate(killsNothing, "%s is %s for no reason", p.uid, s.Phase)
	}
	if int(s.ObservedGeneration) > len(p.specs) {
		w.violate(movesOn, "%s has observed generation %d of %d", p.uid, s.ObservedGeneration, len(p.specs))
	}
	w.checkEphemeralReport(p, s)
	settled := s.ObservedGeneration >= w.actor(p).generation && condition(s, v1.PodResizePending) == nil && condition(s, v1.PodResizeInProgress) == nil
	for i, c := range statuses(s) {
		r := p.runOf(c)
		switch {
		case r == nil && c.ContainerID == "":
		case r == nil || r.index != i || r.State == op.Created || c.RestartCount < int32(r.Attempt):
			w.violate(tellsTruth, "%s shows %s, restart %d, as its %s", p.uid, c.ContainerID, c.RestartCount, c.Name)
		case c.State.Terminated != nil && c.State.Terminated.ContainerID == c.ContainerID && r.State == op.Running:
			w.violate(tellsTruth, "%s is shown as terminated, and runs", r.ID)
		case c.Ready && c.State.Running != nil && !r.postStarted && !w.storeLost:
			w.violate(tellsTruth, "%s is ready, and its postStart hook has not run", r.ID)
		case c.State.Terminated != nil && c.State.Terminated.ContainerID == c.ContainerID && !w.showsOOM(p, r, c.State.Terminated):
			w.violate(tellsTruth, "%s has the reason %s", r.ID, c.State.Terminated.Reason)
		case c.State.Running != nil && r.State == op.Running && settled && !p.tampered:
			w.checkSettled(p, r, c, resources.Of(p.specs[s.ObservedGeneration-1]))
		}
	}
}

// showsOOM reports whether an exit's reason is as true as the kernel's count allows.
// That cannot tell apart two containers of a pod that are killed together.
func (w *world) showsOOM(p *pod, r *run, exit *v1.ContainerStateTerminated) bool {
	if exit.Reason == "OOMKilled" {
		return slices.ContainsFunc(p.runs, func(r *run) bool { return r.oom })
	}
	return !r.oom || !w.config.Kernel.Unified || r.removed || p.actors > 1
}

// checkSettled holds a status to its word that a generation is in force.
func (w *world) checkSettled(p *pod, r *run, s v1.ContainerStatus, want resources.Pod) {
	own, size := want.Containers[r.index].Size, want.Effective(r.index)
	switch {
	case !resources.SizeOf(*s.Resources).Same(own) || resources.RequestsOf(s.AllocatedResources) != own.Requests():
		w.violate(tellsTruth, "%s is settled at %s, and its spec has %s", r.ID, resources.SizeOf(*s.Resources), own)
	case r.group.reading != w.readingOf(size):
		w.violate(tellsTruth, "%s is settled at %s, and the kernel has %s", r.ID, size, r.group.size)
	case w.config.Kernel.Limits(r.record) != w.config.Kernel.Limits(size):
		w.violate(tellsTruth, "%s is settled at %s, and the runtime has %s", r.ID, size, r.record)
	case len(p.spec().Spec.Volumes) > 0 && !p.terminating && !p.done() && !p.volumes.Sizes.Containers[r.index].Size.Same(own):
		w.violate(tellsTruth, "%s is settled at %s, and its files show %s", r.ID, own, p.volumes.Sizes.Containers[r.index].Size)
	}
}

// checkWrite holds a status against the one before, as it reaches the API.
func (w *world) checkWrite(p *pod, s *v1.PodStatus) {
	was := p.written
	p.writes++
	if was == nil || !showsReady(was) || !showsReady(s) {
		for _, r := range p.live() {
			r.shownUnready = w.now
		}
	}
	if p.written = s; was == nil {
		return
	}
	if s.ObservedGeneration < was.ObservedGeneration {
		w.violate(movesOn, "%s goes from generation %d to %d", p.uid, was.ObservedGeneration, s.ObservedGeneration)
	}
	if s.Phase != was.Phase && (final(was.Phase) || s.Phase == v1.PodPending) {
		w.violate(movesOn, "%s goes from %s to %s", p.uid, was.Phase, s.Phase)
	}
	w.checkEphemeralWrite(was, s)
	now := statuses(s)
	for i, before := range statuses(was) {
		if i >= len(now) { // a pod that is refused shows no containers
			if before.ContainerID != "" {
				w.violate(movesOn, "%s no longer shows %s", p.uid, before.ContainerID)
			}
			continue
		}
		w.checkContainer(p, i, before, now[i])
	}
}

func showsReady(s *v1.PodStatus) bool {
	ready := condition(s, v1.PodReady)
	return ready != nil && ready.Status == v1.ConditionTrue
}

func (w *world) checkContainer(p *pod, i int, was, is v1.ContainerStatus) {
	before, r := p.runOf(was), p.runOf(is)
	switch {
	case before == nil:
	case slices.Index(p.runs, r) < slices.Index(p.runs, before) || is.RestartCount < was.RestartCount || r != before && is.RestartCount == was.RestartCount:
		w.violate(movesOn, "%s goes from %s, restart %d, to %q, restart %d", p.uid, was.ContainerID, was.RestartCount, is.ContainerID, is.RestartCount)
	case r == before && was.State.Terminated != nil && was.State.Terminated.ContainerID == is.ContainerID && is.State.Running != nil:
		w.violate(movesOn, "%s runs again", r.ID)
	case r == before && was.Ready && !is.Ready && is.State.Running != nil && !r.wasUnready && !r.owesResize(p) && !p.guessesSize(r):
		w.violate(killsNothing, "%s is no longer ready, and no probe has failed", r.ID)
	case was.State.Terminated != nil && is.State.Terminated == nil && p.takenForLast(i, was.State.Terminated.ExitCode):
		w.violate(movesOn, "the apiserver would refuse that %s is terminated no more", before.ID)
	}
}

// takenForLast is the apiserver's rule. For an init container, 1.34 goes by the
// pod's policy and later releases by the container's.
func (p *pod) takenForLast(i int, code int32) bool {
	if podutil.MayRestartAll(p.spec()) {
		return false
	}
	return p.isLast(&run{index: i, ContainerInstance: op.ContainerInstance{ExitCode: code}}) ||
		p.shape.Containers[i].Role == resources.Init && letsStand(p.spec().Spec.RestartPolicy, code)
}
