// Package podstatus turns the state of a pod's planner into the pod's status in the
// API. It changes nothing.
package podstatus

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/resizelet/resizelet/actors/allocator/ledger"
	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/pod/plan/input"
	"github.com/resizelet/resizelet/actors/pod/plan/lifecycle"
	"github.com/resizelet/resizelet/actors/pod/plan/resize"
)

// ReasonUnstored is why a new pod waits for the node's disk.
const ReasonUnstored = "AllocationNotStored"

// View is the planner's state at one moment.
type View struct {
	*input.State
	Life  *lifecycle.Pod
	Sizes *resize.Pod
	Now   time.Time
}

// Status follows from the view alone. Of the last published status it takes only
// times, and what may not step back.
func (v View) Status() v1.PodStatus {
	s := v1.PodStatus{
		ObservedGeneration: v.observedGeneration(),
		Phase:              v.phase(),
		QOSClass:           v.Spec.Status.QOSClass,
		StartTime:          new(timestamp(v.Life.StartTime)),
	}
	switch termination := v.Life.Termination; {
	case termination != nil && s.Phase == termination.Phase:
		s.Reason, s.Message = termination.Reason, termination.Message
		if termination.Rejected {
			return s
		}
	case len(v.Desired.Unsupported) > 0 && s.Phase == v1.PodPending:
		s.Reason, s.Message = lifecycle.ReasonUnsupported, v.Life.UnsupportedMessage()
	case v.Grant == nil && v.Decision.Result == ledger.Unstored:
		s.Reason, s.Message = ReasonUnstored, v.Decision.Message
	case v.Life.Phase == lifecycle.Allocating && v.Decision.Result == ledger.Undecided && v.Decision.Reason != "":
		s.Reason, s.Message = v.Decision.Reason, v.Decision.Message
	case v.Life.Phase < lifecycle.Admitted:
		s.Reason, s.Message = v.Life.Rejection.Reason, v.Life.Rejection.Message
	}
	if v.mayBeRejected() {
		return s
	}
	for _, ip := range v.Node.HostIPs {
		s.HostIPs, s.HostIP = append(s.HostIPs, v1.HostIP{IP: ip}), v.Node.HostIPs[0]
	}
	for _, ip := range v.Life.IPs() {
		s.PodIPs = append(s.PodIPs, v1.PodIP{IP: ip})
		s.PodIP = s.PodIPs[0].IP
	}
	v.addContainers(&s)
	if v.Grant != nil {
		s.AllocatedResources, s.Resources = v.podResources()
	}
	if last := &v.Published; lifecycle.FullyReported(last) && !v.Life.AnyRunning() {
		// The next daemon may have neither the pod's allocation nor its containers.
		s.InitContainerStatuses, s.ContainerStatuses = last.InitContainerStatuses, last.ContainerStatuses
		s.AllocatedResources, s.Resources = last.AllocatedResources, last.Resources
	}
	s.Conditions = v.conditions(&s)
	return s
}

// mayBeRejected reports whether the pod may yet be rejected with nothing said about
// its containers. kubectl would show their state in place of the reason.
func (v View) mayBeRejected() bool {
	return v.Life.Phase < lifecycle.Admitted && len(v.Published.ContainerStatuses) == 0 &&
		len(v.Desired.Unsupported) == 0 && v.Decision.Result != ledger.Unstored
}

func (v View) stopped() bool { return v.Life.Phase >= lifecycle.Stopped }

// holdsClaims reports whether a stopped pod's ResourceClaims may still be prepared. Its
// final phase waits, since that gives their devices to other pods.
func (v View) holdsClaims() bool {
	rejected := v.Life.Termination != nil && v.Life.Termination.Rejected
	return len(v.Spec.Spec.ResourceClaims) > 0 && v.Life.Phase == lifecycle.Stopped && !rejected && !podutil.IsTerminal(v.Published.Phase)
}

// observedGeneration is the newest generation that the node has decided on.
func (v View) observedGeneration() int64 {
	decided := v.Decision.Generation
	if v.Grant != nil {
		decided = max(decided, v.Grant.Generation)
	}
	if v.stopped() || v.Grant == nil && len(v.Desired.Unsupported) > 0 {
		decided = v.Spec.Generation
	}
	return max(decided, v.Published.ObservedGeneration)
}

func (v View) phase() v1.PodPhase {
	switch {
	case podutil.IsTerminal(v.Desired.Pod.Status.Phase):
		return v.Desired.Pod.Status.Phase
	case v.stopped() && !v.holdsClaims():
		return v.Life.FinalPhase()
	// A restarted daemon may come to the same end again, if the store never had it.
	case v.Life.Termination != nil && v.Published.Phase == v.Life.Termination.Phase && !v.Life.AnyRunning():
		return v.Published.Phase
	case v.Published.Phase != v1.PodRunning &&
		slices.ContainsFunc(v.Life.Containers, func(c *lifecycle.Container) bool { return c.Role == resources.Regular && v.shownInstance(c) == nil }):
		return v1.PodPending
	}
	return v1.PodRunning
}

func (v View) podResources() (v1.ResourceList, *v1.ResourceRequirements) {
	totals := v1.ResourceRequirements{
		Requests: resourcehelper.PodRequests(v.Spec, resourcehelper.PodResourcesOptions{}),
		Limits:   resourcehelper.PodLimits(v.Spec, resourcehelper.PodResourcesOptions{}),
	}
	return totals.Requests, new(v.Sizes.PodInForce().Onto(totals))
}

// timestamp is a time as the API keeps it.
func timestamp(t time.Time) metav1.Time {
	if t.IsZero() {
		return metav1.Time{}
	}
	return metav1.NewTime(time.Unix(t.Unix(), 0))
}
