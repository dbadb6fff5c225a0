package lifecycle

import (
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
)

const (
	// drainTime is for a pod's unreadiness to get from the API to every proxy. kube-proxy
	// alone may wait a second between two updates of its rules.
	drainTime = 2 * time.Second
	// unreadyTimeout bounds the wait for the API to show the pod as unready.
	unreadyTimeout = 10 * time.Second
)

// drain is the first stage of a stop for a resize. Unlike a deletion, such a stop takes
// the pod out of no Service by itself, so the container is shown as unready. Its preStop
// hook and its grace period begin once that has been heard.
type drain struct {
	began     time.Time
	length    time.Duration
	until     time.Time
	unready   bool // the API shows the pod so
	inherited bool // an earlier daemon began it
	over      bool
}

func (p *Pod) newDrain(r *Running) *drain {
	d := &drain{began: p.ops.Now, length: drainTime, until: p.ops.Now.Add(unreadyTimeout)}
	switch {
	case r.check == nil:
		d.inherited = true
	case !r.check.inService:
		d.length = 0
	}
	return d
}

// drained takes a drain forward, and reports whether the stop may go on.
func (p *Pod) drained(c *Container) bool {
	d := c.Running.stop.drain
	if d == nil || d.over {
		return true
	}
	since, unready := unreadySince(p.in.Desired.Reported)
	switch {
	case unready && !d.unready:
		if !d.inherited || since.After(p.ops.Now) {
			since = p.ops.Now
		}
		d.until = since.Add(d.length)
	case !unready && d.unready: // that status was an older one
		d.until = p.ops.Now.Add(unreadyTimeout)
	}
	d.unready, d.over = unready, p.ops.Passed(d.until) || p.Phase > Admitted || !p.SandboxReady() || c.RestartsWithPod()
	return d.over
}

// unreadySince returns the latest time at which a status, which may be nil, can have become unready.
func unreadySince(s *v1.PodStatus) (_ time.Time, unready bool) {
	if s == nil {
		return time.Time{}, false
	}
	i := slices.IndexFunc(s.Conditions, func(c v1.PodCondition) bool { return c.Type == v1.PodReady })
	if i < 0 {
		return time.Time{}, true
	}
	ready := s.Conditions[i]
	return ready.LastTransitionTime.Add(time.Second), ready.Status != v1.ConditionTrue // the API keeps whole seconds
}

// Serving reports whether the instance is to be shown as ready.
func (r *Running) Serving() bool { return r.Ready && (r.stop == nil || r.stop.drain == nil) }

// DrainingSince is when the instance's stop began to wait for requests to cease; zero if it does not.
func (r *Running) DrainingSince() time.Time {
	if r == nil || r.stop == nil || r.stop.drain == nil || r.stop.drain.over {
		return time.Time{}
	}
	return r.stop.drain.began
}
