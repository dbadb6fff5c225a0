// Package ledger decides who gets the node's room. It is pure: claims and the
// time go in; changes to store and, once those are stored, answers come out.
//
// Each pod holds the larger of its allocated requests and those still in force.
// A hold grows only if all holds together then fit the node.
package ledger

import (
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/store/record"
)

// Ledger is the account of one node. It is not safe for concurrent use.
type Ledger struct {
	critical func(*v1.Pod) bool

	room     resources.Requests // allocatable
	capacity fixed              // allocatable of what no resize changes
	entries  map[types.UID]*entry

	// Running sums over the admitted entries, so that a resize costs the same
	// on a full node as on an empty one.
	held      resources.Requests
	taken     fixed
	burstable int64 // allocated millicores

	queue   queue
	journal journal
}

// entry is one pod's account.
type entry struct {
	uid   types.UID
	claim Request

	answer Decision           // as decided
	told   Decision           // as last stored, and so as the pod may know it
	hold   resources.Requests // zero unless admitted
	fixed  fixed              // nil unless admitted
	qos    v1.PodQOSClass

	want  resources.Requests // the requests of claim.Desired
	since time.Time          // when it began to wait; zero if it does not

	unwritten part
}

func (e *entry) admitted() bool { return e.fixed != nil }

func (e *entry) allocated() resources.Requests { return e.answer.Grant.Sizes.Total().Requests() }

// New returns the ledger of a node with the given allocatable resources.
// Critical pods may displace others.
func New(allocatable v1.ResourceList, critical func(*v1.Pod) bool) *Ledger {
	l := &Ledger{critical: critical, entries: map[types.UID]*entry{}, taken: fixed{}}
	l.SetAllocatable(allocatable)
	return l
}

// SetAllocatable changes the node's room. Less of it evicts nobody.
func (l *Ledger) SetAllocatable(allocatable v1.ResourceList) {
	l.room, l.capacity = resources.RequestsOf(allocatable), fixedOf(allocatable)
	l.queue.stirred, l.queue.relief = true, record.RetryOnAllocatable
}

// Restore takes back a stored allocation, unchecked, and returns the claim with
// which the pod's actor begins. Restore every record before the first claim.
func (l *Ledger) Restore(spec *v1.Pod, stored record.Allocation) Request {
	claim := Request{
		Spec:     spec,
		Grant:    &Grant{Generation: stored.Generation, Sizes: resources.Stored(spec, stored.Sizes), CostProbe: stored.CostProbe},
		Actuated: resources.Requests{resources.CPU: stored.ReservedCPU, resources.Memory: stored.ReservedMemory},
	}
	e := l.open(spec.UID, claim)
	e.since, e.unwritten = stored.DeferredSince, 0
	if !e.since.IsZero() {
		l.queue.expect(e)
	}
	return claim
}

func (l *Ledger) open(uid types.UID, claim Request) *entry {
	e := &entry{uid: uid, claim: Request{Spec: claim.Spec}}
	l.entries[uid] = e
	if claim.Grant != nil && claim.Stage < Finished {
		l.allocate(e, claim.Grant)
		l.setHold(e, e.hold.Max(claim.Actuated))
		e.told = e.answer
	}
	return e
}

// Submit takes in a pod's newest claim. Call Judge after a batch of them.
func (l *Ledger) Submit(uid types.UID, claim Request, now time.Time) {
	e := l.entries[uid]
	if e == nil {
		e = l.open(uid, claim)
	}
	before := e.claim
	e.claim = claim
	if claim.Spec == nil {
		e.claim.Spec = before.Spec
	}

	if claim.Stage >= Finished {
		if claim.Stage != before.Stage {
			l.vacate(e)
		}
		return
	}
	if claim.Stage != before.Stage {
		l.queue.reconsider(e)
	}
	// What is in force was worked out for the grant that the actor knew. If
	// there is a newer one, the actor may yet act on any grant in between.
	if e.admitted() && claim.Grant != nil && claim.Grant.RequestID == e.answer.Grant.RequestID {
		if hold := e.hold.Min(claim.Actuated).Max(e.allocated()); hold != e.hold {
			l.setHold(e, hold)
			l.journal.note(e, holdPart)
			l.queue.reconsider(e)
			l.queue.relief = record.RetryOnShrink
		}
	}
	if claim.ID > before.ID {
		e.want = claim.Desired.Total().Requests()
		l.journal.note(e, specPart)
		l.ask(e, now)
	}
}

// allocate makes the grant the entry's, and admits the entry if it is new.
func (l *Ledger) allocate(e *entry, grant *Grant) {
	if e.admitted() {
		l.countBurstable(e, -1)
	} else {
		e.fixed, e.qos = fixedRequests(e.claim.Spec), resources.QOS(e.claim.Spec)
		l.taken.add(e.fixed, +1)
	}
	e.answer.Grant = grant
	l.countBurstable(e, +1)
	l.setHold(e, e.hold.Max(e.allocated()))
}

func (l *Ledger) countBurstable(e *entry, sign int64) {
	if e.qos == v1.PodQOSBurstable {
		l.burstable += sign * e.allocated()[resources.CPU]
	}
}

func (l *Ledger) setHold(e *entry, hold resources.Requests) {
	l.held = l.held.Minus(e.hold).Plus(hold)
	e.hold = hold
}

func (l *Ledger) vacate(e *entry) {
	if e.admitted() {
		l.countBurstable(e, -1)
		l.taken.add(e.fixed, -1)
		l.setHold(e, resources.Requests{})
		e.fixed = nil
	}
	l.queue.remove(e)
	l.queue.relief = record.RetryOnExit
	l.journal.note(e, answerPart)
	if e.claim.Stage == Gone {
		delete(l.entries, e.uid)
	}
}

// Totals returns the node's allocatable CPU and memory, and how much is held.
func (l *Ledger) Totals() (allocatable, held resources.Requests) { return l.room, l.held }

// Reserved returns the room that one pod holds.
func (l *Ledger) Reserved(uid types.UID) resources.Requests {
	if e := l.entries[uid]; e != nil {
		return e.hold
	}
	return resources.Requests{}
}

// BurstableCPU is the sum of the Burstable pods' allocated millicores.
func (l *Ledger) BurstableCPU() int64 { return l.burstable }
