package plan

import (
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/allocator/ledger"
	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/podcache"
	"github.com/resizelet/resizelet/store/record"
)

// answerTime bounds how long a container's start waits for the allocator, whose
// answer takes a commit. It is reached only if the disk hangs.
const answerTime = time.Second

// account is the pod's side of its dealings with the allocator.
type account struct {
	welcome bool // the node's own checks let the pod in
	due     bool // the spec has changed since it was last sent to be judged
	warned  bool // the owner has been told what is unsupported

	claim   ledger.Request // as last sent
	askedAt time.Time
	answer  ledger.Decision
	grant   *ledger.Grant
	held    resources.Requests // the most that the requests in force can be
}

// claim tells the allocator what has changed.
func (p *Pod) claim() {
	a := &p.account
	claim := a.claim
	claim.Stage, claim.Grant, claim.Actuated = p.claimStage(), a.grant, a.held
	if a.claim.Stage >= ledger.Finished { // room that has been given up is gone, even after a panic
		claim.Stage = max(claim.Stage, a.claim.Stage)
	}
	if a.due && claim.Stage < ledger.Finished && !p.end.stopped && (a.grant != nil || a.welcome && p.stage == podcache.Arriving) {
		a.due, a.askedAt = false, p.now
		claim.ID, claim.Spec, claim.Desired = claim.ID+1, p.desired.Pod, resources.Of(p.desired.Pod)
		p.asked(claim)
	}
	if was := a.claim; claim.ID != was.ID || claim.Stage != was.Stage || claim.Grant != was.Grant || claim.Actuated != was.Actuated {
		a.claim, p.work.Request = claim, &claim
	}
}

func (p *Pod) claimStage() ledger.Stage {
	switch {
	case p.end.purged && p.desired.Source == Removed && !p.busy(Save{}.Key()): // or the API, or the Save, could bring it back
		return ledger.Gone
	// A pod with neither an allocation nor an ending on disk would be run again.
	// The wait costs nothing: no room is handed out until the disk works.
	case p.end.stopped && (p.end.decided == nil || p.saved.Termination != nil):
		return ledger.Finished
	case p.stage >= podcache.Stopping || p.deleted():
		return ledger.Leaving
	}
	return ledger.Staying
}

// asking reports whether an answer from the allocator is about to come.
func (p *Pod) asking() bool {
	a := &p.account
	return a.due || a.answer.RequestID != a.claim.ID && !p.reached(a.askedAt.Add(answerTime))
}

// Decided takes in the allocator's newest answer.
func (p *Pod) Decided(answer ledger.Decision, now time.Time) {
	p.now = now
	before := p.account.answer
	p.account.answer = answer
	if p.end.stopped {
		return
	}
	if was := p.account.grant; answer.Grant != nil && (was == nil || answer.Grant.RequestID > was.RequestID) {
		resized := was != nil && !was.Sizes.Equal(answer.Grant.Sizes)
		p.allocate(answer.Grant)
		if resized {
			p.granted(was.Sizes, answer.RetryTrigger)
		}
	}
	if answer.RequestID != before.RequestID || answer.Result != before.Result {
		p.judged(answer)
	}
	if answer.Preempted && p.end.decided == nil {
		const reason, why = "Preempting", "Preempted in order to admit critical pod"
		p.event(v1.EventTypeWarning, reason, why, nil)
		p.Evict(record.Termination{Reason: reason, Message: why, Disruption: why}, p.grace(), now)
	}
}

func (p *Pod) judged(answer ledger.Decision) {
	switch {
	case answer.Result == ledger.Rejected:
		p.refuse(answer.Reason, answer.Message)
	case p.account.grant != nil:
		p.resizeJudged(answer)
	case answer.Result == ledger.Unstored:
		p.event(v1.EventTypeWarning, reasonUnstored, answer.Message, nil)
	}
}

const reasonUnstored = "AllocationNotStored"

func (p *Pod) allocate(grant *ledger.Grant) {
	p.account.grant, p.allocated = grant, grant.Sizes
	p.group.target = grant.Sizes.Total()
	p.account.held = p.account.held.Max(p.group.target.Requests())
	p.stage = max(p.stage, podcache.Active)
	p.respec()
}

// stillHeld gives up the room of each resource that has reached its allocated
// size in the kernel and in the runtime alike.
func (p *Pod) stillHeld() resources.Requests {
	held := p.account.held
	for _, r := range resources.All {
		if p.account.grant != nil && p.fit(r) == exact {
			held[r] = p.group.target[r].Request.Value()
		}
	}
	return held
}
