package ledger

import (
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/store/record"
)

// part is a set of the things about an entry that the store has yet to get.
type part uint8

const (
	// holdPart is a hold that has dropped. It can wait for the next commit,
	// which is the first that could hand the room to another pod.
	holdPart part = 1 << iota
	specPart
	answerPart
)

// journal keeps the order "persist, then tell". One commit is open at a time,
// and all that is decided meanwhile shares the next.
type journal struct {
	changed []*entry
	due     bool
	open    []sealed
}

// sealed is an entry as it stood when its commit began.
type sealed struct {
	entry  *entry
	parts  part
	answer Decision
}

func (j *journal) note(e *entry, p part) {
	if e.unwritten == 0 {
		j.changed = append(j.changed, e)
	}
	e.unwritten |= p
	j.due = j.due || p&answerPart != 0
}

// Notice is an answer on its way to a pod's actor.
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
		j.open = append(j.open, sealed{e, e.unwritten, e.answer})
		e.unwritten = 0
	}
	j.changed, j.due = nil, false
	return changes
}

func (e *entry) change() record.Change {
	c := record.Change{UID: e.uid}
	switch {
	case e.claim.Stage == Gone:
		c.Drop = record.DropAll
		return c
	case e.admitted():
		grant := e.answer.Grant
		c.Allocation = &record.Allocation{
			Generation: grant.Generation, Sizes: grant.Sizes.Record(), CostProbe: grant.CostProbe,
			ReservedCPU: e.hold[resources.CPU], ReservedMemory: e.hold[resources.Memory], DeferredSince: e.since,
		}
	default:
		c.Drop = record.DropAllocation
	}
	if e.unwritten&specPart != 0 {
		c.Spec = e.claim.Spec
	}
	return c
}

// End closes the open commit and returns the answers that may now be given. If
// it failed, its changes are due again and its new grants are held back.
func (l *Ledger) End(err error) (notices []Notice) {
	j := &l.journal
	for _, s := range j.open {
		e, answer := s.entry, s.answer
		if err != nil {
			j.note(e, s.parts)
			answer = unstored(answer, e.told, err)
		}
		if answer != e.told && e.claim.Stage < Finished {
			e.told = answer
			notices = append(notices, Notice{e.uid, answer})
		}
	}
	j.open = nil
	return notices
}

// unstored is what a pod may be told of an answer that is not on disk.
func unstored(answer, told Decision, err error) Decision {
	if answer.Grant == told.Grant {
		return answer
	}
	same := told.Grant != nil && told.Grant.Sizes.Equal(answer.Grant.Sizes)
	if answer.Result == Granted && !same {
		answer.Result, answer.Message = Unstored, "The node cannot store the allocation: "+err.Error()
	}
	answer.Grant = told.Grant
	return answer
}
