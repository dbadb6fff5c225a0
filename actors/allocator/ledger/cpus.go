package ledger

import (
	"maps"
	"slices"

	"k8s.io/utils/cpuset"

	"github.com/resizelet/resizelet/store/record"
)

// Under the static CPU policy a CPU changes hands in three steps, so that it never has
// two owners. A grant takes it out of the shared set. Every other pod then reports that
// its containers have left it. Only then may its new owner use it. On the way back, it
// joins the shared set once its owner has reported leaving it.

// CPUs tells a pod where its containers may run. It is never changed.
type CPUs struct {
	// Serial rises whenever Shared changes.
	Serial Serial
	Shared cpuset.CPUSet
	// Held is the pod's exclusive CPUs, with those that it has yet to leave.
	Held cpuset.CPUSet
	// Busy is those of Held that other pods have yet to leave.
	Busy cpuset.CPUSet
}

// CPUUse is a pod's answer to its CPUs.
type CPUUse struct {
	// Serial is that of the CPUs which all its further steps go by; 0 while it cannot tell.
	Serial Serial
	// InUse is every CPU that one of its containers may be on, as a list such as 0-3.
	InUse string
}

// sharedCPUs is the node's side of that.
type sharedCPUs struct {
	serial Serial
	set    cpuset.CPUSet
	dirty  bool
}

// podCPUs is an entry's side. All of it but mayUse is stored.
type podCPUs struct {
	held, busy cpuset.CPUSet
	mayUse     cpuset.CPUSet // by the pod's last report, and all that it has been told since
}

func (l *Ledger) pinsCPUs() bool { return l.assigner.CPU != nil }

// holdCPUs takes the CPUs of a new grant.
func (l *Ledger) holdCPUs(e *entry) {
	if l.pinsCPUs() {
		added := e.decision.Grant.Assigned.CPUs().Difference(e.cpus.held)
		e.cpus.held, e.cpus.busy = e.cpus.held.Union(added), e.cpus.busy.Union(added)
		l.cpus.dirty = l.cpus.dirty || !added.IsEmpty() || e.decision.CPUs == nil
	}
}

// restoreCPUs is for a pod that was admitted before, whose containers may be anywhere.
func (l *Ledger) restoreCPUs(e *entry, stored record.Allocation) {
	if l.pinsCPUs() {
		e.cpus.held = e.decision.Grant.Assigned.CPUs().Union(cpuset.New(stored.HeldCPUs...).Intersection(l.assigner.AllocatableCPUs()))
		e.cpus.busy, e.cpus.mayUse = cpuset.New(stored.BusyCPUs...), l.assigner.PinnedCPUs()
	}
}

// takeCPUUse takes in a pod's report. One about an older shared set says nothing, since
// the pod may yet act on any in between.
func (l *Ledger) takeCPUUse(e *entry) {
	use := e.request.CPUs
	if !e.admitted() || use.Serial == 0 || use.Serial != l.cpus.serial {
		return
	}
	inUse, _ := cpuset.Parse(use.InUse) // the planner has printed it
	now := e.cpus
	now.mayUse = inUse.Union(l.cpus.set)
	if grant := e.decision.Grant; e.request.Grant != nil && e.request.Grant.RequestID == grant.RequestID {
		now.held = grant.Assigned.CPUs().Union(now.held.Intersection(inUse))
	}
	if !now.held.Equals(e.cpus.held) {
		l.queue.dirty, l.queue.retryTrigger = true, record.RetryOnShrink
	}
	l.cpus.dirty = l.cpus.dirty || !now.held.Equals(e.cpus.held) || !now.mayUse.Equals(e.cpus.mayUse)
	e.cpus = now
}

// tellCPUs brings every pod's CPUs up to date, after a change to what any holds or uses.
func (l *Ledger) tellCPUs() {
	if !l.pinsCPUs() || !l.cpus.dirty {
		return
	}
	var admitted []*entry
	var exclusive cpuset.CPUSet
	for _, uid := range slices.Sorted(maps.Keys(l.entries)) {
		if e := l.entries[uid]; e.admitted() {
			admitted = append(admitted, e)
			if !e.cpus.held.IsEmpty() {
				exclusive = exclusive.Union(e.cpus.held)
			}
		}
	}
	for _, assigned := range l.inherited {
		exclusive = exclusive.Union(assigned.CPUs())
	}
	if shared := l.assigner.SharedCPUs(exclusive); !shared.Equals(l.cpus.set) {
		l.cpus.serial, l.cpus.set = l.cpus.serial+1, shared
	}
	l.cpus.dirty = false
	for _, e := range admitted {
		busy := slices.DeleteFunc(e.cpus.busy.Intersection(e.cpus.held).UnsortedList(), func(cpu int) bool {
			return !slices.ContainsFunc(admitted, func(other *entry) bool { return other != e && other.cpus.mayUse.Contains(cpu) })
		})
		e.cpus.busy = cpuset.New(busy...)
		if told := e.decision.CPUs; told == nil || told.Serial != l.cpus.serial || !told.Held.Equals(e.cpus.held) || !told.Busy.Equals(e.cpus.busy) {
			e.cpus.mayUse = e.cpus.mayUse.Union(l.cpus.set)
			e.decision.CPUs = &CPUs{Serial: l.cpus.serial, Shared: l.cpus.set, Held: e.cpus.held, Busy: e.cpus.busy}
			l.journal.note(e, decisionPart)
		}
	}
}

// SharedCPUs is where the containers without exclusive CPUs run; empty unless the policy is static.
func (l *Ledger) SharedCPUs() cpuset.CPUSet { return l.cpus.set }
