package lifecycle

import (
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/actors/pod/plan/input"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
	"github.com/resizelet/resizelet/store/record"
)

// ReasonUnsupported is why a pod that asks for what the node lacks stays Pending.
const ReasonUnsupported = "Unsupported"

const (
	// readmitAfter is how long a static pod that was rejected waits to be checked again.
	readmitAfter = 5 * time.Second
	// A rejection is final, and the scheduler may have seen a change to the Node a
	// moment before this node did. So a pod is checked several times first.
	admitChecks  = 10
	recheckAfter = 100 * time.Millisecond
)

// Rejection is why a pod was not admitted.
type Rejection struct {
	Reason, Message string
	retryAt         time.Time
	checks          int // in a row that have failed
}

// admit runs the node's own checks on a new pod. The allocator is asked after.
func (p *Pod) admit() {
	switch {
	case len(p.in.Desired.Undeclared) > 0 && p.in.Desired.Source == input.Live:
		p.Reject("PodFeatureUnsupported", "Pod requires node features that are not available: "+strings.Join(p.in.Desired.Undeclared, ", "))
	case len(p.in.Desired.Unsupported) > 0:
		p.warnUnsupported()
	case p.in.Desired.Source == input.Live && p.Phase == Checking && p.ops.Passed(p.Rejection.retryAt):
		p.ops.Begin(op.Admit{})
	}
}

func (p *Pod) admitDone(o op.Outcome) {
	switch r := o.Rejection; {
	case o.Failure != nil:
	// Only a static pod may start before the node is registered.
	case o.Node == op.NodeStarting, o.Node == op.NodeUnregistered && !podutil.IsStatic(p.in.Spec):
		p.Rejection.retryAt = p.ops.Now.Add(recheckAfter)
	case r == nil:
		p.Rejection.checks = 0
		p.fire(checksPassed)
	case r.Recheck && (p.Rejection.checks+1 < admitChecks || o.Node == op.NodeUnregistered):
		p.Rejection.checks++
		p.Rejection.retryAt = p.ops.Now.Add(recheckAfter)
	default:
		p.Rejection.checks = 0
		p.Reject(r.Reason, r.Message)
	}
}

// Granted says that the pod has an allocation.
func (p *Pod) Granted() { p.fire(granted) }

// Reject fails a pod that is not admitted yet. No controller would replace a static
// pod, so that stays Pending and is checked again until it can run.
func (p *Pod) Reject(reason, message string) {
	if p.Phase >= Admitted || p.Termination != nil {
		return
	}
	if reason != p.Rejection.Reason {
		p.ops.Warn("", reason, message)
		p.Rejection = Rejection{Reason: reason, Message: "Pod was rejected: " + message}
	}
	if podutil.IsStatic(p.in.Spec) {
		p.Rejection.retryAt = p.ops.Now.Add(readmitAfter)
		p.fire(staticRejected)
		return
	}
	p.Termination = &record.Termination{Phase: v1.PodFailed, Reason: reason, Message: p.Rejection.Message, Rejected: true}
}

// UnsupportedMessage goes with ReasonUnsupported.
func (p *Pod) UnsupportedMessage() string {
	return "This node runs resizelet, which does not support " + strings.Join(p.in.Desired.Unsupported, ", ")
}

func (p *Pod) warnUnsupported() {
	if !p.warned.unsupported {
		p.warned.unsupported = true
		p.ops.Warn("", ReasonUnsupported, p.UnsupportedMessage())
	}
}
