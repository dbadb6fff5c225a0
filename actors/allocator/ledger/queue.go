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

// reassembly bounds how long, after a restart, growth waits for the pods whose
// resizes were in the queue to ask again. Without the wait, the first actor to
// wake would jump the stored order.
const reassembly = 2 * time.Second

// queue holds the asks that need more room than their pods hold.
type queue struct {
	arrivals []*entry            // new pods, oldest first
	resizes  []*entry            // in the order in which they are tried
	fresh    []*entry            // the resizes that have not been judged at their newest ask
	stirred  bool                // every resize is to be tried again
	relief   record.RetryTrigger // the last thing that freed room

	// least is the smallest growth in each resource that a resize is deferred for.
	// Until that much is free, a shrink costs no walk through the queue.
	least resources.Requests

	expected    []*entry // waited before the restart, and have not asked since
	expectUntil time.Time
}

func (q *queue) expect(e *entry) { q.expected = append(q.expected, e) }

// reconsider is for an entry whose own stage or hold has changed.
func (q *queue) reconsider(e *entry) { q.stirred = q.stirred || !e.since.IsZero() }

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
		cmp.Compare(priority(b.claim.Spec), priority(a.claim.Spec)),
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

// ask grants what raises no request, and queues the rest for Judge. A pod that
// asks again while it waits keeps its place.
func (l *Ledger) ask(e *entry, now time.Time) {
	q := &l.queue
	q.remove(e)
	if e.admitted() && e.want.Within(e.allocated()) {
		l.grant(e)
		return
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
// New pods go before resizes: a refusal is final, and a resize can wait.
func (l *Ledger) Decide(now time.Time) (again time.Time) {
	q := &l.queue
	again = l.judgeArrivals(now)

	if len(q.expected) > 0 && len(q.resizes) > 0 {
		if q.expectUntil.IsZero() {
			q.expectUntil = now.Add(reassembly)
		}
		if now.Before(q.expectUntil) {
			return backoff.Earlier(again, q.expectUntil)
		}
		q.expected = nil
	}
	tried := q.fresh
	free := l.room.Minus(l.held)
	if q.stirred || free[resources.CPU] >= q.least[resources.CPU] || free[resources.Memory] >= q.least[resources.Memory] {
		tried, q.least = slices.Clone(q.resizes), resources.Requests{math.MaxInt64, math.MaxInt64}
	}
	q.fresh, q.stirred = nil, false
	for _, e := range tried {
		l.judgeResize(e)
	}
	return again
}

func (l *Ledger) judgeResize(e *entry) {
	for _, r := range []resources.Resource{resources.Memory, resources.CPU} {
		if e.want[r] > e.hold[r] && e.want[r] > l.room[r] {
			l.postpone(e, Infeasible, func() string {
				return fmt.Sprintf("Node didn't have enough capacity: %s, requested: %d, capacity: %d", r, e.want[r], l.room[r])
			})
			return
		}
	}
	if e.claim.Stage == Leaving {
		l.postpone(e, Deferred, func() string { return "The pod is terminating, so it is granted no more than it has" })
		return
	}
	lacks := l.lacks(e)
	for _, r := range resources.All {
		if lacks[r] > 0 {
			l.queue.least[r] = min(l.queue.least[r], e.want[r]-e.hold[r])
			l.postpone(e, Deferred, func() string { return shortage{r.Name(), e.want[r], l.held[r] - e.hold[r], l.room[r]}.String() })
			return
		}
	}
	l.queue.remove(e)
	l.grant(e)
}

// lacks is how much more free room the entry's ask needs. A resource that it
// holds enough of already needs none, even on a node that is overfull.
func (l *Ledger) lacks(e *entry) (lacks resources.Requests) {
	for _, r := range resources.All {
		if growth := e.want[r] - e.hold[r]; growth > 0 {
			lacks[r] = max(0, l.held[r]+growth-l.room[r])
		}
	}
	return lacks
}

func (l *Ledger) grant(e *entry) {
	e.since = time.Time{}
	switch a := &e.answer; {
	case a.Result != Deferred:
		a.RetryTrigger = ""
	case a.RequestID != e.claim.ID:
		a.RetryTrigger = record.RetryOnPatch
	default:
		a.RetryTrigger = l.queue.relief
	}
	probe := e.claim.Spec.Annotations[costapi.Probe]
	if e.answer.Grant != nil {
		probe = e.answer.Grant.CostProbe
	}
	l.allocate(e, &Grant{RequestID: e.claim.ID, Generation: e.claim.Spec.Generation, Sizes: e.claim.Desired, CostProbe: probe})
	l.decide(e, Granted, "", "")
}

// postpone leaves a standing answer as it is: its figures move with every
// neighbour's resize, and each new message would cost a write to the API.
func (l *Ledger) postpone(e *entry, verdict AdmitResult, message func() string) {
	if e.answer.RequestID != e.claim.ID || e.answer.Result != verdict {
		l.decide(e, verdict, "", message())
	}
}

func (l *Ledger) decide(e *entry, verdict AdmitResult, reason, message string) {
	a := &e.answer
	a.RequestID, a.Generation = e.claim.ID, e.claim.Spec.Generation
	a.Result, a.Reason, a.Message = verdict, reason, message
	l.journal.note(e, answerPart)
}

// Queue lists the waiting resizes in the order in which they are tried.
func (l *Ledger) Queue() []Waiting {
	waiting := make([]Waiting, len(l.queue.resizes))
	for i, e := range l.queue.resizes {
		waiting[i] = Waiting{Pod: e.claim.Spec, Since: e.since, Result: e.answer.Result, Lacks: l.lacks(e)}
	}
	return waiting
}
