package ledger

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/api/costapi"
	"github.com/resizelet/resizelet/actors/core/backoff"
	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/store/record"
)

// restoreGrace bounds how long, after a restart, growth waits for the pods whose
// resizes were in the queue to ask again. Without the wait, the first actor to
// wake would jump the stored order.
const restoreGrace = 2 * time.Second

// queue holds the requests for more than their pods have reserved.
type queue struct {
	arrivals     []*entry            // new pods, oldest first
	resizes      []*entry            // in the order in which they are tried
	fresh        []*entry            // the resizes that have not been decided at their newest request
	unassigned   []*entry            // admitted, and without the CPUs or memory nodes that their sizes call for
	dirty        bool                // every resize is to be tried again
	retryTrigger record.RetryTrigger // the last thing that freed capacity

	// least is the smallest growth in each resource that a resize is deferred for.
	// Until that much is free, a shrink costs no walk through the queue.
	least resources.Requests

	expected    []*entry // waited before the restart, and have not asked since
	expectUntil time.Time
	adopting    bool // see AwaitAdoption
}

// AwaitAdoption says that pods may be running whose reservations were not restored.
// No resize gets more room until Adopted.
func (l *Ledger) AwaitAdoption() { l.queue.adopting = true }

// Adopted says that every such pod has been submitted.
func (l *Ledger) Adopted() { l.queue.adopting = false }

func (q *queue) expect(e *entry) { q.expected = append(q.expected, e) }

func (q *queue) dropUnassigned(e *entry) {
	q.unassigned = slices.DeleteFunc(q.unassigned, func(other *entry) bool { return other == e })
}

// reconsider is for an entry whose own stage or reservation has changed.
func (q *queue) reconsider(e *entry) { q.dirty = q.dirty || !e.since.IsZero() }

func (q *queue) remove(e *entry) {
	if e.since.IsZero() {
		return
	}
	for _, list := range []*[]*entry{&q.arrivals, &q.resizes, &q.fresh, &q.expected} {
		if i := slices.Index(*list, e); i >= 0 {
			*list = slices.Delete(*list, i, i+1)
		}
	}
}

func insert(list []*entry, e *entry) []*entry {
	at, _ := slices.BinarySearchFunc(list, e, precedence)
	return slices.Insert(list, at, e)
}

// precedence puts higher priority first, then Guaranteed, then longest waiting.
func precedence(a, b *entry) int {
	return cmp.Or(
		cmp.Compare(priority(b.request.Spec), priority(a.request.Spec)),
		cmp.Compare(qosRank(b.qos), qosRank(a.qos)),
		a.since.Compare(b.since),
		cmp.Compare(a.uid, b.uid),
	)
}

func priority(pod *v1.Pod) int32 {
	if pod.Spec.Priority == nil {
		return 0
	}
	return *pod.Spec.Priority
}

func qosRank(qos v1.PodQOSClass) int {
	return slices.Index([]v1.PodQOSClass{v1.PodQOSBestEffort, v1.PodQOSBurstable, v1.PodQOSGuaranteed}, qos)
}

// enqueue grants what raises no request, and queues the rest for Decide. A pod that
// asks again while it waits keeps its place.
func (l *Ledger) enqueue(e *entry, now time.Time) {
	q := &l.queue
	q.remove(e)
	if e.admitted() && e.want.Within(e.allocated()) {
		if assigned, refusal := l.assign(e); refusal == nil {
			l.grant(e, assigned)
			return
		}
	}
	if e.since.IsZero() {
		e.since = now
	}
	if !e.admitted() {
		q.arrivals = append(q.arrivals, e)
		slices.SortStableFunc(q.arrivals, func(a, b *entry) int { return a.since.Compare(b.since) })
		return
	}
	q.resizes, q.fresh = insert(q.resizes, e), insert(q.fresh, e)
}

// Decide tries what is waiting, and returns when it should be called again even
// if nothing else happens; zero if never.
//
// New pods go before resizes: a rejection is final, and a resize can wait.
func (l *Ledger) Decide(now time.Time) (again time.Time) {
	defer l.tellCPUs()
	q := &l.queue
	again = l.decideArrivals(now)

	if q.adopting {
		return again
	}
	if len(q.expected) > 0 && len(q.resizes) > 0 {
		if q.expectUntil.IsZero() {
			q.expectUntil = now.Add(restoreGrace)
		}
		if now.Before(q.expectUntil) {
			return backoff.Earlier(again, q.expectUntil)
		}
		q.expected = nil
	}
	if q.dirty {
		l.retryUnassigned()
	}
	tried := q.fresh
	free := l.allocatable.Minus(l.reserved)
	if q.dirty || free[resources.CPU] >= q.least[resources.CPU] || free[resources.Memory] >= q.least[resources.Memory] {
		tried, q.least = slices.Clone(q.resizes), resources.Requests{math.MaxInt64, math.MaxInt64}
	}
	q.fresh, q.dirty = nil, false
	for _, e := range tried {
		l.decideResize(e)
	}
	if q.dirty && len(q.resizes) > 0 {
		return now
	}
	return again
}

func (l *Ledger) decideResize(e *entry) {
	for _, r := range []resources.Resource{resources.Memory, resources.CPU} {
		if e.want[r] > e.reserved[r] && e.want[r] > l.allocatable[r] {
			l.postpone(e, Infeasible, func() string {
				return fmt.Sprintf("Node didn't have enough capacity: %s, requested: %d, capacity: %d", r, e.want[r], l.allocatable[r])
			})
			return
		}
	}
	if e.request.Stage == Leaving {
		l.postpone(e, Deferred, func() string { return "The pod is terminating, so it is granted no more than it has" })
		return
	}
	lacks := l.lacks(e)
	for _, r := range resources.All {
		if lacks[r] > 0 {
			l.queue.least[r] = min(l.queue.least[r], e.want[r]-e.reserved[r])
			l.postpone(e, Deferred, func() string {
				return shortage{r.Name(), e.want[r], l.reserved[r] + l.awaited()[r] - e.reserved[r], l.allocatable[r]}.String()
			})
			return
		}
	}
	assigned, refusal := l.assign(e)
	switch {
	case refusal == nil:
		l.queue.remove(e)
		l.grant(e, assigned)
	case refusal.Infeasible:
		l.postpone(e, Infeasible, func() string { return refusal.Cause })
	default:
		l.postpone(e, Deferred, func() string { return refusal.Cause })
	}
}

// lacks is how much more must be free for the entry's request. A resource that it
// has reserved enough of already needs none, even on a node that is overfull.
func (l *Ledger) lacks(e *entry) (lacks resources.Requests) {
	taken := l.reserved.Plus(l.awaited())
	for _, r := range resources.All {
		if growth := e.want[r] - e.reserved[r]; growth > 0 {
			lacks[r] = max(0, taken[r]+growth-l.allocatable[r])
		}
	}
	return lacks
}

func (l *Ledger) grant(e *entry, assigned record.Assignments) {
	// Memory can move between NUMA nodes, and so to a resize that waits, with no change in the sum.
	l.queue.dirty = l.queue.dirty || e.admitted() && l.assigner.Memory != nil
	e.since = time.Time{}
	switch a := &e.decision; {
	case a.Result != Deferred:
		a.RetryTrigger = ""
	case a.RequestID != e.request.ID:
		a.RetryTrigger = record.RetryOnPatch
	default:
		a.RetryTrigger = l.queue.retryTrigger
	}
	probe := e.request.Spec.Annotations[costapi.Probe]
	if e.decision.Grant != nil {
		probe = e.decision.Grant.CostProbe
	}
	l.allocate(e, &Grant{
		RequestID: e.request.ID, Generation: e.request.Spec.Generation, Sizes: e.request.Desired,
		CostProbe: probe, Assigned: assigned, EarlierLimits: e.decision.Grant.earlierLimits(),
	})
	l.decide(e, Granted, "", "")
}

// postpone leaves a standing decision as it is: its figures move with every
// neighbour's resize, and each new message would cost a write to the API.
func (l *Ledger) postpone(e *entry, result AdmitResult, message func() string) {
	if e.decision.RequestID != e.request.ID || e.decision.Result != result {
		l.decide(e, result, "", message())
	}
}

func (l *Ledger) decide(e *entry, result AdmitResult, reason, message string) {
	a := &e.decision
	a.RequestID, a.Generation = e.request.ID, e.request.Spec.Generation
	a.Result, a.Reason, a.Message = result, reason, message
	l.journal.note(e, decisionPart)
}

// Queue lists the waiting resizes in the order in which they are tried.
func (l *Ledger) Queue() []Waiting {
	waiting := make([]Waiting, len(l.queue.resizes))
	for i, e := range l.queue.resizes {
		waiting[i] = Waiting{Pod: e.request.Spec, Since: e.since, Result: e.decision.Result, Lacks: l.lacks(e)}
	}
	return waiting
}
