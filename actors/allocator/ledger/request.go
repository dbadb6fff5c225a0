package ledger

import (
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/store/record"
)

// Serial numbers one pod's requests to the ledger, from 1, within one run of
// the daemon. Generations will not do: static pods have none.
type Serial uint64

// Request is all that a pod's actor has to tell the ledger. Each request replaces
// the one before, so requests can travel in a latest-wins mailbox.
type Request struct {
	Stage Stage

	// ID rises whenever Spec is to be decided and stored anew; 0 requests nothing.
	ID      Serial
	Spec    *v1.Pod
	Desired resources.Pod

	// Grant is the newest grant that the actor knows, or nil. If the ledger has
	// never heard of the pod, it is adopted unchecked.
	Grant *Grant
	// Actuated is the most that the pod's requests can be while its actor works
	// towards Grant. Anything above it is free to hand out.
	Actuated resources.Requests
	CPUs     CPUUse
}

// Stage is where a pod stands in its life, as far as the ledger is concerned.
type Stage uint8

const (
	Staying  Stage = iota
	Leaving        // terminating: its reservation will soon be free
	Finished       // reserves nothing
	Gone           // reserves nothing, and its record can go
)

// Grant is an allocation. One that was restored or adopted has RequestID 0.
type Grant struct {
	RequestID  Serial
	Generation int64
	Sizes      resources.Pod
	// CostProbe is fixed by the first grant, so that the right to annotate a pod
	// is not the right to run commands in it. An adopted pod has none.
	CostProbe     string
	Assigned      record.Assignments
	EarlierLimits record.CPULimits
}

// Decision is all that the ledger has to tell a pod's actor. Each decision replaces
// the one before.
type Decision struct {
	// Grant is nil until the pod is admitted. It is on disk.
	Grant *Grant
	// CPUs is nil unless the CPU policy is static.
	CPUs *CPUs

	// The newest request that has been decided, and what came of it.
	RequestID    Serial
	Generation   int64
	Result       AdmitResult
	Reason       string // of a rejection, or of a new pod that waits
	Message      string
	RetryTrigger record.RetryTrigger // of a grant that had been deferred

	// Preempted tells the pod to make room for a critical one.
	Preempted bool
}

// AdmitResult is the ledger's decision on one request, as a whole.
type AdmitResult uint8

const (
	Undecided  AdmitResult = iota
	Granted                // the request is now the pod's Grant
	Deferred               // the resize fits the node, but not now
	Infeasible             // the resize can never fit
	Rejected               // the new pod does not fit
	Unstored               // it would be granted, but the store cannot be written
)

// Waiting is a resize in the queue.
type Waiting struct {
	Pod    *v1.Pod
	Since  time.Time
	Result AdmitResult
	// Lacks is how much more must be free to let it through.
	Lacks resources.Requests
}
