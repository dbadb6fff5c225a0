// Package ledger decides which pods get the node's resources. It is pure: requests and the
// time go in; changes to store and, once those are stored, decisions come out.
//
// Each pod reserves the larger of its allocated and actuated requests. A reservation
// grows only if all reservations together then fit the node.
package ledger

import (
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/actors/allocator/topology"
	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/store/record"
)

// Ledger is the allocations of one node. It is not safe for concurrent use.
type Ledger struct {
	critical func(*v1.Pod) bool

	allocatable resources.Requests
	capacity    fixed // allocatable of what no resize changes
	entries     map[types.UID]*entry

	// Running sums over the admitted entries, so that a resize costs the same
	// on a full node as on an empty one.
	reserved        resources.Requests
	fixedUsed       fixed
	burstable       int64 // allocated millicores
	burstableMemory int64 // reserved bytes

	assigner  *topology.Assigner
	inherited map[types.UID]record.Assignments
	cpus      sharedCPUs
	devices   map[v1.ResourceName][]topology.Device
	questions []Question

	queue   queue
	journal journal
}

// entry is one pod's allocation.
type entry struct {
	uid     types.UID
	request Request

	decision    Decision           // as decided
	delivered   Decision           // as last stored, and so as the pod may know it
	reserved    resources.Requests // zero unless admitted
	fixed       fixed              // nil unless admitted
	qos         v1.PodQOSClass
	cpus        podCPUs
	preferences preferences

	want  resources.Requests // the requests of request.Desired
	since time.Time          // when it began to wait; zero if it does not

	unwritten part
}

func (e *entry) admitted() bool { return e.fixed != nil }

func (e *entry) allocated() resources.Requests { return e.decision.Grant.Sizes.Total().Requests() }

// New returns the ledger of a node with the given allocatable resources.
// Critical pods may preempt others.
func New(allocatable v1.ResourceList, critical func(*v1.Pod) bool) *Ledger {
	l := &Ledger{critical: critical, entries: map[types.UID]*entry{}, fixedUsed: fixed{}, assigner: &topology.Assigner{}, inherited: map[types.UID]record.Assignments{}}
	l.SetAllocatable(allocatable)
	return l
}

// SetAllocatable changes what the node has. Less of it evicts no pod.
func (l *Ledger) SetAllocatable(allocatable v1.ResourceList) {
	l.allocatable, l.capacity = resources.RequestsOf(allocatable), fixedOf(allocatable)
	l.queue.dirty, l.queue.retryTrigger = true, record.RetryOnAllocatable
}

// Restore takes back a stored allocation, unchecked, and returns the request with
// which the pod's actor begins. Restore every record before the first request.
func (l *Ledger) Restore(spec *v1.Pod, stored record.Allocation) Request {
	request := Request{
		Spec: spec,
		Grant: &Grant{
			Generation: stored.Generation, Sizes: resources.Stored(spec, stored.Sizes),
			CostProbe: stored.CostProbe, Assigned: l.valid(stored.Assigned), EarlierLimits: stored.EarlierLimits,
		},
		Actuated: resources.Requests{resources.CPU: stored.ReservedCPU, resources.Memory: stored.ReservedMemory},
	}
	e := l.open(spec.UID, request)
	l.restoreCPUs(e, stored)
	e.since, e.unwritten = stored.DeferredSince, 0
	if !e.since.IsZero() {
		l.queue.expect(e)
	}
	return request
}

func (l *Ledger) open(uid types.UID, request Request) *entry {
	e := &entry{uid: uid, request: Request{Spec: request.Spec}}
	l.entries[uid] = e
	if request.Grant != nil && request.Stage < Finished {
		grant := *request.Grant
		if grant.Assigned == nil {
			grant.Assigned = l.inherited[uid]
		}
		l.allocate(e, &grant)
		l.restoreCPUs(e, record.Allocation{})
		l.setReserved(e, e.reserved.Max(request.Actuated))
		e.delivered = e.decision
	}
	return e
}

// Submit takes in a pod's newest request. Call Decide after a batch of them.
func (l *Ledger) Submit(uid types.UID, request Request, now time.Time) {
	e := l.entries[uid]
	if e == nil {
		e = l.open(uid, request)
	}
	before := e.request
	e.request = request
	if request.Spec == nil {
		e.request.Spec = before.Spec
	}

	if request.Stage >= Finished {
		if request.Stage != before.Stage {
			l.release(e)
		}
		return
	}
	if request.Stage != before.Stage {
		l.queue.reconsider(e)
	}
	// What is in force was worked out for the grant that the actor knew. If
	// there is a newer one, the actor may yet act on any grant in between.
	if e.admitted() && request.Grant != nil && request.Grant.RequestID == e.decision.Grant.RequestID {
		if reserved := e.reserved.Min(request.Actuated).Max(e.allocated()); reserved != e.reserved {
			l.setReserved(e, reserved)
			l.journal.note(e, reservationPart)
			l.queue.reconsider(e)
			l.queue.dirty = l.queue.dirty || len(e.decision.Grant.Assigned) > 0
			l.queue.retryTrigger = record.RetryOnShrink
		}
	}
	l.takeCPUUse(e)
	if request.ID > before.ID {
		e.want = request.Desired.Total().Requests()
		l.journal.note(e, specPart)
		l.enqueue(e, now)
	}
}

// allocate makes the grant the entry's, and admits the entry if it is new.
func (l *Ledger) allocate(e *entry, grant *Grant) {
	if e.admitted() {
		l.countBurstable(e, -1)
	} else {
		e.fixed, e.qos = fixedRequests(e.request.Spec), resources.QOS(e.request.Spec)
		l.fixedUsed.add(e.fixed, +1)
	}
	e.decision.Grant = grant
	l.dropInherited(e.uid)
	l.holdCPUs(e)
	l.countBurstable(e, +1)
	l.setReserved(e, e.reserved.Max(e.allocated()))
}

func (l *Ledger) countBurstable(e *entry, sign int64) {
	if e.qos == v1.PodQOSBurstable {
		l.burstable += sign * e.allocated()[resources.CPU]
	}
}

func (l *Ledger) setReserved(e *entry, reserved resources.Requests) {
	l.reserved = l.reserved.Minus(e.reserved).Plus(reserved)
	if e.qos == v1.PodQOSBurstable {
		l.burstableMemory += reserved[resources.Memory] - e.reserved[resources.Memory]
	}
	e.reserved = reserved
}

func (l *Ledger) release(e *entry) {
	if e.admitted() {
		l.countBurstable(e, -1)
		l.fixedUsed.add(e.fixed, -1)
		l.setReserved(e, resources.Requests{})
		e.fixed, e.cpus = nil, podCPUs{}
		l.cpus.dirty, l.queue.dirty = true, l.queue.dirty || l.pinsCPUs() || len(e.decision.Grant.Assigned) > 0
	}
	l.dropInherited(e.uid)
	l.queue.remove(e)
	l.queue.dropUnassigned(e)
	l.queue.retryTrigger = record.RetryOnExit
	l.journal.note(e, decisionPart)
	if e.request.Stage == Gone {
		delete(l.entries, e.uid)
	}
}

// Totals returns the node's allocatable CPU and memory, and how much is reserved.
func (l *Ledger) Totals() (allocatable, reserved resources.Requests) {
	return l.allocatable, l.reserved
}

// Reserved returns what is reserved for one pod.
func (l *Ledger) Reserved(uid types.UID) resources.Requests {
	if e := l.entries[uid]; e != nil {
		return e.reserved
	}
	return resources.Requests{}
}

// BurstableCPU is the sum of the Burstable pods' allocated millicores.
func (l *Ledger) BurstableCPU() int64 { return l.burstable }

// ReservedMemory is the bytes that are reserved for all pods, and for the Burstable ones.
func (l *Ledger) ReservedMemory() (all, burstable int64) {
	return l.reserved[resources.Memory], l.burstableMemory
}
