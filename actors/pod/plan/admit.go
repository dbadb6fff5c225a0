package plan

import (
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/allocator/ledger"
	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/actors/podcache"
	"github.com/resizelet/resizelet/store/record"
)

// readmitAfter is how long a static pod that was refused waits to be judged again.
const readmitAfter = 5 * time.Second

// refusal is why a static pod has not been admitted yet. No controller would
// replace such a pod, so it stays Pending and is judged until it can run.
type refusal struct {
	reason, message string
	retryAt         time.Time
}

// admit runs the node's own checks on a new pod. The allocator is asked after.
func (p *Pod) admit() {
	switch {
	case len(p.desired.Unsupported) > 0:
		p.warnUnsupported()
	case p.desired.Source == Live && !p.account.welcome && p.reached(p.refusal.retryAt):
		p.try(Admit{})
	}
}

// awaitsAdmission reports whether the pod may yet be refused with nothing said
// about its containers. kubectl would show their state in place of the reason.
func (p *Pod) awaitsAdmission() bool {
	return p.stage == podcache.Arriving && len(p.shown.status.ContainerStatuses) == 0 &&
		len(p.desired.Unsupported) == 0 && p.account.answer.Result != ledger.Unstored
}

// ReasonUnsupported is why a pod that asks for what the node lacks stays Pending.
const ReasonUnsupported = "Unsupported"

func (p *Pod) unsupportedMessage() string {
	return "This node runs resizelet, which does not support " + strings.Join(p.desired.Unsupported, ", ")
}

func (p *Pod) warnUnsupported() {
	if !p.account.warned {
		p.account.warned = true
		p.event(v1.EventTypeWarning, ReasonUnsupported, p.unsupportedMessage(), nil)
	}
}

func (p *Pod) doneAdmit(_ Admit, o Outcome) {
	switch {
	case o.Failure == nil:
		p.account.welcome = true
	case o.Failure.Reason != "":
		p.refuse(o.Failure.Reason, o.Failure.Message)
	}
}

func (p *Pod) refuse(reason, message string) {
	if p.stage != podcache.Arriving || p.end.decided != nil {
		return
	}
	if reason != p.refusal.reason {
		p.event(v1.EventTypeWarning, reason, message, nil)
		p.refusal.reason, p.refusal.message = reason, "Pod was rejected: "+message
	}
	if podutil.IsStatic(p.spec) {
		p.refusal.retryAt, p.account.welcome, p.account.due = p.now.Add(readmitAfter), false, true
		return
	}
	p.end.decided = &record.Termination{Phase: v1.PodFailed, Reason: reason, Message: p.refusal.message, Rejected: true}
}
