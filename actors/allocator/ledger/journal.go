package ledger

import (
	"cmp"

	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/store/record"
)

// part is a set of the things about an entry that the store has yet to get.
type part uint8

const (
	// reservationPart is a reservation that has dropped. It can wait for the next commit,
	// which is the first that could hand the capacity to another pod.
	reservationPart part = 1 << iota
	specPart
	decisionPart
)

// journal keeps the order "persist, then answer". One commit is open at a time,
// and all that is decided meanwhile shares the next.
type journal struct {
	changed []*entry
	due     bool
	open    []snapshot
}

// snapshot is an entry as it stood when its commit began.
type snapshot struct {
	entry    *entry
	parts    part
	decision Decision
}

func (j *journal) note(e *entry, p part) {
	if e.unwritten == 0 {
		j.changed = append(j.changed, e)
	}
	e.unwritten |= p
	j.due = j.due || p&decisionPart != 0
}

// Notice is a decision on its way to a pod's actor.
type Notice struct {
	UID      types.UID
	Decision Decision
}

// Begin returns the changes of the next commit, or none if none is due or one
// is open. The caller stores them, all or nothing, and then calls End.
func (l *Ledger) Begin() []record.Change {
	j := &l.journal
	if !j.due || j.open != nil {
		return nil
	}
	changes := make([]record.Change, len(j.changed))
	for i, e := range j.changed {
		changes[i] = e.change()
		j.open = append(j.open, snapshot{e, e.unwritten, e.decision})
		e.unwritten = 0
	}
	j.changed, j.due = nil, false
	return changes
}

func (e *entry) change() record.Change {
	c := record.Change{UID: e.uid}
	switch {
	case e.request.Stage == Gone:
		c.Drop = record.DropAll
		return c
	case e.admitted():
		grant := e.decision.Grant
		c.Allocation = &record.Allocation{
			Generation: grant.Generation, Sizes: grant.Sizes.Record(), CostProbe: grant.CostProbe, EarlierLimits: grant.EarlierLimits,
			ReservedCPU: e.reserved[resources.CPU], ReservedMemory: e.reserved[resources.Memory], DeferredSince: e.since,
			Assigned: grant.Assigned, HeldCPUs: e.cpus.held.List(), BusyCPUs: e.cpus.busy.List(),
		}
	default:
		c.Drop = record.DropAllocation
	}
	if e.unwritten&specPart != 0 {
		c.Spec = e.request.Spec
	}
	return c
}

// End closes the open commit and returns the decisions that may now be given. If
// it failed, its changes are due again and its new grants are not given out.
func (l *Ledger) End(err error) (notices []Notice) {
	j := &l.journal
	for _, s := range j.open {
		e, decision := s.entry, s.decision
		if err != nil {
			j.note(e, s.parts)
			decision = unstored(decision, e.delivered, err)
		}
		if decision != e.delivered && e.request.Stage < Finished {
			e.delivered = decision
			notices = append(notices, Notice{e.uid, decision})
		}
	}
	j.open = nil
	return notices
}

// unstored is what a pod may be told of a decision that is not on disk.
func unstored(decision, delivered Decision, err error) Decision {
	// After a crash, the store would give a pod back the CPUs that others had moved to.
	decision.CPUs = cmp.Or(delivered.CPUs, decision.CPUs)
	if decision.Grant == delivered.Grant {
		return decision
	}
	same := delivered.Grant != nil && delivered.Grant.Sizes.Equal(decision.Grant.Sizes)
	if decision.Result == Granted && !same {
		decision.Result, decision.Message = Unstored, "The node cannot store the allocation: "+err.Error()
	}
	decision.Grant = delivered.Grant
	return decision
}
