// Package outbox decides which write to the API one pod needs next. It is pure,
// so the simulator drives the very code that the status actor does.
package outbox

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/resizelet/resizelet/actors/core/backoff"
)

var retries = backoff.Exponential{First: 50 * time.Millisecond, Max: 5 * time.Second}

// Pod is one pod's outbox. Its zero value is an empty one.
type Pod struct {
	status *v1.PodStatus // that the pod should have
	remove bool
	seen   *v1.Pod // the API's copy, as the watch last saw it

	sent      *v1.PodStatus // the last that the API took
	echo      *v1.Pod       // what it made of that
	removed   bool
	rejection rejection // since the last status that the API took

	failures int // in a row
	retryAt  time.Time
}

// Write is one request to the API.
type Write struct {
	To *v1.Pod
	// Status is nil if the pod is to be deleted.
	Status *v1.PodStatus
	// whole is Status before the fields that the API refuses were taken out.
	whole *v1.PodStatus
}

// Partial reports whether the write leaves some fields as the API has them.
func (w Write) Partial() bool { return w.Status != w.whole }

// Patch is the status as a strategic merge patch.
func (w Write) Patch() []byte { return patchFor(w.To, w.Status) }

// Interim reports whether the write only says that work is under way, so that
// another is soon to replace it.
func (w Write) Interim() bool {
	if w.Status == nil || has(w.Status, v1.PodResizePending) {
		return false
	}
	if w.Status.Phase == v1.PodPending {
		return w.Status.Reason == "" && len(w.To.Status.ContainerStatuses) == 0
	}
	return ready(w.Status) == ready(&w.To.Status) &&
		slices.ContainsFunc(w.Status.Conditions, func(c v1.PodCondition) bool { return c.Type == v1.PodResizeInProgress && c.Reason == "" })
}

func ready(s *v1.PodStatus) bool {
	return slices.ContainsFunc(s.Conditions, func(c v1.PodCondition) bool { return c.Type == v1.PodReady && c.Status == v1.ConditionTrue })
}

// Want replaces the status that the pod should have; nil if none. With remove,
// the pod is deleted from the API once it has it.
func (p *Pod) Want(status *v1.PodStatus, remove bool) { p.status, p.remove = status, remove }

// Seen takes the API's copy of the pod, or nil if there is none any more.
func (p *Pod) Seen(pod *v1.Pod) {
	if pod == nil || p.seen == nil || p.seen.UID != pod.UID {
		*p = Pod{status: p.status, remove: p.remove}
	}
	p.seen = pod
	p.shareEcho()
}

// shareEcho keeps one copy of a status that has come both as an answer and by the watch.
func (p *Pod) shareEcho() {
	if p.echo != nil && p.echo.ResourceVersion == p.seen.ResourceVersion {
		p.echo = p.seen
	}
}

// Empty reports whether neither the node nor the API has the pod.
func (p *Pod) Empty() bool { return p.seen == nil && p.status == nil }

// Failing reports whether the last write failed.
func (p *Pod) Failing() bool { return p.failures > 0 }

// Next returns the write that is due. If there is none, wait is how long until
// there may be one, or zero if that takes a change. A write that is begun must have
// Ended before the next is.
func (p *Pod) Next(now time.Time) (write *Write, wait time.Duration) {
	switch {
	case p.seen == nil || p.status == nil || p.removed:
	case now.Before(p.retryAt):
		return nil, p.retryAt.Sub(now)
	case p.remove && p.rejection.final == p.status:
		return &Write{To: p.seen}, 0 // or the pod would be Terminating for ever
	case p.outOfDate():
		return &Write{To: p.seen, Status: p.rejection.avoid(p.status, p.newest()), whole: p.status}, 0
	case p.remove:
		return &Write{To: p.seen}, 0
	}
	return nil, 0
}

// newest is the latest status that the API is known to have had.
func (p *Pod) newest() *v1.PodStatus {
	if p.echo != nil && !newer(p.seen, p.echo) {
		return &p.echo.Status
	}
	return &p.seen.Status
}

// outOfDate reports whether the API lacks the pod's status. Once that has been
// written, it is compared with what the API made of it, so fields that an older
// apiserver drops cause no second write.
func (p *Pod) outOfDate() bool {
	switch {
	case p.echo == nil && !p.Failing():
		return !shows(&p.seen.Status, p.status)
	case p.sent != p.status:
		return true
	}
	return newer(p.seen, p.echo) && !sameOwn(&p.seen.Status, &p.echo.Status)
}

// Ended takes in the API's answer to a write.
func (p *Pod) Ended(w Write, echo *v1.Pod, err error, now time.Time) {
	switch {
	case p.seen == nil || p.seen.UID != w.To.UID:
	// A 404 that is not the apiserver's own, such as a load balancer's, says nothing of the pod.
	case apierrors.IsNotFound(err) && !apierrors.IsUnexpectedServerError(err), w.Status == nil && (err == nil || apierrors.IsConflict(err)):
		p.removed, p.failures = true, 0
	case err != nil:
		if apierrors.IsInvalid(err) && !p.rejection.add(err) && retries.Delay(p.failures) == retries.Max {
			p.rejection.final = w.whole
		}
		p.sent = nil // it may have been written all the same
		p.failures++
		p.retryAt = now.Add(retries.Delay(p.failures))
	default:
		p.sent, p.failures, p.rejection = w.whole, 0, rejection{} // the next status is tried whole
		p.echo = &v1.Pod{ObjectMeta: metav1.ObjectMeta{ResourceVersion: echo.ResourceVersion}, Status: echo.Status}
		p.shareEcho()
	}
}
