package plan

import (
	"time"

	"github.com/resizelet/resizelet/actors/allocator/ledger"
	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/pod/plan/lifecycle"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
	"github.com/resizelet/resizelet/actors/pod/plan/podstatus"
)

// request returns what the allocator must be told, if anything has changed.
func (p *Pod) request() *ledger.Request {
	in, phase := &p.in, p.life.Phase
	was := in.Request
	request := was
	request.Stage, request.Grant, request.Actuated = p.requestStage(), in.Grant, p.sizes.Reserved
	request.CPUs = p.sizes.CPUUse()
	if was.Stage >= ledger.Finished { // requests that have been given up are gone, even after a panic
		request.Stage = max(request.Stage, was.Stage)
	}
	// A static pod that was rejected is back at Checking, and asks again when it has passed.
	in.RequestDue = in.RequestDue || phase == lifecycle.Checking
	if in.RequestDue && request.Stage < ledger.Finished && phase < lifecycle.Stopped && (in.Grant != nil || phase == lifecycle.Allocating) {
		request.ID, request.Spec, request.Desired = was.ID+1, in.Desired.Pod, resources.Of(in.Desired.Pod)
		p.sizes.Requesting(request)
		in.RequestDue, in.RequestedAt = false, p.ops.Now
	}
	if request.ID == was.ID && request.Stage == was.Stage && request.Grant == was.Grant && request.Actuated == was.Actuated && request.CPUs == was.CPUs {
		return nil
	}
	in.Request = request
	return &request
}

func (p *Pod) requestStage() ledger.Stage {
	switch phase := p.life.Phase; {
	case phase == lifecycle.Purged && p.in.Desired.Source == Removed && !p.ops.Busy(op.Save{}.Key()): // or the API, or the Save, could bring it back
		return ledger.Gone
	// A pod with neither an allocation nor a termination in the store would be run
	// again. The wait costs nothing: nothing is granted until the disk works.
	case phase >= lifecycle.Stopped && (p.life.Termination == nil || p.in.Saved.Termination != nil):
		return ledger.Finished
	case phase > lifecycle.Admitted || p.in.Deleted():
		return ledger.Leaving
	}
	return ledger.Staying
}

// Decided takes in the allocator's newest decision.
func (p *Pod) Decided(decision ledger.Decision, now time.Time) {
	p.ops.Now = now
	before := p.in.Decision
	p.in.Decision = decision
	if p.life.Phase >= lifecycle.Stopped {
		return
	}
	if was, grant := p.in.Grant, decision.Grant; grant != nil && (was == nil || grant.RequestID > was.RequestID) {
		p.allocate(grant)
		if was != nil && !was.Sizes.Equal(grant.Sizes) {
			p.sizes.Granted(was.Sizes, decision.RetryTrigger)
		}
	} else if grant != nil && grant.RequestID == was.RequestID {
		p.in.Assigned = grant.Assigned
	}
	switch {
	case decision.RequestID == before.RequestID && decision.Result == before.Result:
	case decision.Result == ledger.Rejected:
		p.life.Reject(decision.Reason, decision.Message)
	case p.in.Grant != nil:
		p.sizes.Decided(decision)
	case decision.Result == ledger.Undecided && decision.Reason != "":
		p.ops.Warn("", decision.Reason, decision.Message)
	case decision.Result == ledger.Unstored:
		p.ops.Warn("", podstatus.ReasonUnstored, decision.Message)
	}
	if decision.Preempted {
		p.life.Preempt()
	}
}

func (p *Pod) allocate(grant *ledger.Grant) {
	p.in.Grant, p.in.Allocated, p.in.Assigned = grant, grant.Sizes, grant.Assigned
	p.life.Granted()
	p.rebuildSpec()
}
