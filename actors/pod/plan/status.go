package plan

import (
	"cmp"
	"maps"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/resizelet/resizelet/actors/allocator/ledger"
	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/podcache"
)

// status is the pod's status, from nothing but the state at this moment and the
// times in the last status.
func (p *Pod) status() v1.PodStatus {
	s := v1.PodStatus{
		ObservedGeneration: p.observedGeneration(),
		Phase:              p.phase(),
		QOSClass:           p.spec.Status.QOSClass,
		StartTime:          new(stamp(p.shown.startTime)),
	}
	switch ending := p.end.decided; {
	case ending != nil && s.Phase == ending.Phase:
		s.Reason, s.Message = ending.Reason, ending.Message
		if ending.Rejected {
			return s
		}
	case len(p.desired.Unsupported) > 0 && s.Phase == v1.PodPending:
		s.Reason, s.Message = ReasonUnsupported, p.unsupportedMessage()
	case p.account.grant == nil && p.account.answer.Result == ledger.Unstored:
		s.Reason, s.Message = reasonUnstored, p.account.answer.Message
	case p.stage == podcache.Arriving:
		s.Reason, s.Message = p.refusal.reason, p.refusal.message
	}
	if p.awaitsAdmission() {
		return s
	}
	for _, ip := range p.node.HostIPs {
		s.HostIPs, s.HostIP = append(s.HostIPs, v1.HostIP{IP: ip}), p.node.HostIPs[0]
	}
	for _, ip := range p.podIPs() {
		s.PodIPs = append(s.PodIPs, v1.PodIP{IP: ip})
		s.PodIP = s.PodIPs[0].IP
	}
	for _, c := range p.containers {
		list := &s.InitContainerStatuses
		switch c.role {
		case resources.Regular:
			list = &s.ContainerStatuses
		case resources.Ephemeral:
			list = &s.EphemeralContainerStatuses
		case resources.Init, resources.Sidecar:
		}
		*list = append(*list, p.containerStatus(c))
	}
	for _, list := range [][]v1.ContainerStatus{s.ContainerStatuses, s.EphemeralContainerStatuses} {
		slices.SortFunc(list, func(a, b v1.ContainerStatus) int { return cmp.Compare(a.Name, b.Name) }) // as the kubelet lists them
	}
	if p.account.grant != nil {
		s.AllocatedResources, s.Resources = p.podResources()
	}
	if last := &p.shown.status; over(last) && !p.anyRunning() {
		// The next daemon may have neither the pod's allocation nor its containers.
		s.InitContainerStatuses, s.ContainerStatuses = last.InitContainerStatuses, last.ContainerStatuses
		s.AllocatedResources, s.Resources = last.AllocatedResources, last.Resources
	}
	s.Conditions = p.conditions(&s)
	return s
}

// observedGeneration is the newest generation that the node has judged.
func (p *Pod) observedGeneration() int64 {
	a := &p.account
	judged := a.answer.Generation
	if a.grant != nil {
		judged = max(judged, a.grant.Generation)
	}
	if p.end.stopped || a.grant == nil && len(p.desired.Unsupported) > 0 {
		judged = p.spec.Generation
	}
	return max(judged, p.shown.status.ObservedGeneration)
}

func (p *Pod) phase() v1.PodPhase {
	switch {
	case final(p.desired.Pod.Status.Phase):
		return p.desired.Pod.Status.Phase
	case p.end.stopped:
		return p.finalPhase()
	case p.shown.status.Phase == v1.PodRunning:
		return v1.PodRunning
	}
	if p.find(func(c *container) bool { return c.role == resources.Regular && c.shownRun() == nil }) != nil {
		return v1.PodPending
	}
	return v1.PodRunning
}

func final(phase v1.PodPhase) bool { return phase == v1.PodSucceeded || phase == v1.PodFailed }

// over reports whether a status has told how every container ended.
func over(s *v1.PodStatus) bool {
	return final(s.Phase) && len(s.ContainerStatuses) > 0 &&
		!slices.ContainsFunc(slices.Concat(s.InitContainerStatuses, s.ContainerStatuses), func(c v1.ContainerStatus) bool { return c.State.Running != nil })
}

func (p *Pod) podResources() (v1.ResourceList, *v1.ResourceRequirements) {
	totals := v1.ResourceRequirements{
		Requests: resourcehelper.PodRequests(p.spec, resourcehelper.PodResourcesOptions{}),
		Limits:   resourcehelper.PodLimits(p.spec, resourcehelper.PodResourcesOptions{}),
	}
	inForce := p.group.target
	if p.group.made {
		inForce = p.group.kernel
	}
	return totals.Requests, new(inForce.Onto(totals))
}

// shownRun is the newest run, unless that still waits for its postStart hook.
func (c *container) shownRun() *run {
	if l := c.live; l != nil && l.hook == hookDue && l.halt == nil {
		return c.back(1)
	}
	return c.newest()
}

func (p *Pod) containerStatus(c *container) v1.ContainerStatus {
	s := v1.ContainerStatus{Name: c.spec.Name, Image: c.spec.Image, Started: new(false)}
	r, before := c.shownRun(), c.back(1)
	if r != nil {
		s.ContainerID, s.ImageID, s.User, s.VolumeMounts = p.fullID(r.ID), r.ImageID, r.User, r.Mounts
		s.RestartCount = int32(min(r.Attempt+c.recount, 1<<31-1))
		if r.Image != "" {
			s.Image = r.Image
		}
	}
	switch waiting := p.waiting(c, r); {
	case waiting != nil:
		s.State.Waiting, before = waiting, r
	case r == nil:
		s.State.Terminated = &v1.ContainerStateTerminated{ExitCode: exitKilled, Reason: reasonLost, Message: "The pod ended before the container could start"}
	case c.live != nil:
		s.State.Running = &v1.ContainerStateRunning{StartedAt: stamp(r.Started)}
		s.Started, s.Ready = new(c.live.started), c.live.ready && (c.role == resources.Regular || c.role == resources.Sidecar)
	default:
		s.State.Terminated = p.terminated(r)
		s.Ready = c.role == resources.Init && c.succeeded()
	}
	if before != nil && before.State == Exited {
		s.LastTerminationState.Terminated = p.terminated(before)
	}
	if s.State.Terminated == nil && s.LastTerminationState.Terminated != nil && p.sealed(c) {
		s.State, s.LastTerminationState, s.Started = s.LastTerminationState, v1.ContainerState{}, new(false)
	}

	if c.role == resources.Ephemeral {
		s.Started = nil // it has no probes to say so
	}

	s.Resources = c.spec.Resources.DeepCopy()
	s.Resources.Claims = nil
	if c.role != resources.Ephemeral && p.account.grant != nil {
		s.AllocatedResources = maps.Clone(c.spec.Resources.Requests)
		if c.live != nil {
			*s.Resources = p.inForce(c).Only(p.allocated.Containers[c.index].Size).Onto(*s.Resources)
		}
	}
	return s
}

// finalExit reports whether the apiserver takes an exit with this code for the
// container's last, and then refuses every status in which it is not terminated.
// For an init container, 1.34 goes by the pod's policy and later releases by its own.
func (p *Pod) finalExit(c *container, code int32) bool {
	switch c.role {
	case resources.Regular:
		return !p.restartsAfter(c, code)
	case resources.Init:
		return !p.restartsAfter(c, code) || !policyRestarts(p.spec.Spec.RestartPolicy, code)
	case resources.Sidecar:
		return false
	case resources.Ephemeral:
	}
	return true
}

// sealed reports whether an init container can be shown as nothing but terminated,
// although a new sandbox runs it again.
func (p *Pod) sealed(c *container) bool {
	shows := func(s *v1.PodStatus) bool {
		return s != nil && slices.ContainsFunc(s.InitContainerStatuses, func(s v1.ContainerStatus) bool {
			return s.Name == c.spec.Name && s.State.Terminated != nil && p.finalExit(c, s.State.Terminated.ExitCode)
		})
	}
	return shows(&p.shown.status) || shows(p.desired.Reported)
}

// lostWithPod reports whether a container that never started is shown as killed,
// now that its pod has stopped. One whose turn had not come stays waiting: a Job's
// failure policy would take the exit code for its own.
func (p *Pod) lostWithPod(c *container) bool {
	switch c.role {
	case resources.Regular:
		return p.end.initialised || p.reachedRegulars()
	case resources.Init, resources.Sidecar:
		return c.index == 0 || slices.ContainsFunc(p.sized()[c.index:], func(c *container) bool { return c.newest() != nil })
	case resources.Ephemeral:
	}
	return false
}

// waiting says why the container does not run, or is nil if its run speaks for it.
func (p *Pod) waiting(c *container, shown *run) *v1.ContainerStateWaiting {
	if shown != nil && shown == c.newest() {
		// An exit that the apiserver would take for the last never shows if another run follows.
		hidden := c.live == nil && c.role != resources.Ephemeral && p.finalExit(c, shown.ExitCode) && p.runsAgain(c)
		ending := p.end.stopped || p.stage > podcache.Active && !hidden // until then a start may yet land
		if c.live != nil || c.waiting == nil && !hidden || ending || !p.due(c, p.sandbox()) {
			return nil
		}
	}
	if p.end.stopped && p.lostWithPod(c) {
		return nil
	}
	switch {
	case c.waiting != nil && c.live == nil:
		return c.waiting
	case len(p.desired.Unsupported) > 0:
		return &v1.ContainerStateWaiting{Reason: ReasonUnsupported, Message: p.unsupportedMessage()}
	case len(p.spec.Spec.InitContainers) > 0:
		return &v1.ContainerStateWaiting{Reason: "PodInitializing"}
	}
	return &v1.ContainerStateWaiting{Reason: "ContainerCreating"}
}

func (p *Pod) terminated(r *run) *v1.ContainerStateTerminated {
	return &v1.ContainerStateTerminated{
		ContainerID: p.fullID(r.ID), ExitCode: r.ExitCode, Reason: r.Reason, Message: r.Message,
		StartedAt: stamp(r.Started), FinishedAt: stamp(r.Finished),
	}
}

func (p *Pod) fullID(id string) string { return p.node.Runtime + "://" + id }

// stamp is a time as the API keeps it.
func stamp(t time.Time) metav1.Time {
	if t.IsZero() {
		return metav1.Time{}
	}
	return metav1.NewTime(time.Unix(t.Unix(), 0))
}
