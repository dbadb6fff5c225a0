package op

import (
	"time"

	"github.com/resizelet/resizelet/actors/core/resources"
)

// Outcome is how a step ended, and what it saw on the way. A step that failed
// may still have seen something.
type Outcome struct {
	Step    Step
	Failure *Failure

	Containers []ContainerInstance
	Sandboxes  []Sandbox
	// Cgroups has the cgroups that were read, by ID; the pod's under "".
	Cgroups map[string]resources.CgroupValues
	// OOM has the counters of the running containers that were read, by ID.
	OOM map[string]OOMCounter
	// Unreclaimed is the part of a Failure's Usage that a reclaim was expected to free.
	Unreclaimed int64

	// Warnings are for the pod's owner, whether or not the step has failed.
	Warnings []Warning

	Node      NodeState  // from Admit
	Rejection *Rejection // from Admit
	Prepared  Prepared   // from Prepare
	Image     Image      // from FindImage and Pull
	Reached   StartStage // from Start
	InService bool       // from CheckStart: a Service selects the pod, or may
}

// OOMCounter is how often the kernel has killed in a cgroup, and the most memory that
// it has used; 0 if there is no record.
type OOMCounter struct {
	Kills uint64
	Peak  int64
}

// Warning is something that only the executor could notice.
type Warning struct {
	Container       string // empty if it is about the whole pod
	Reason, Message string
}

// NodeState is how much the admission checks could know of the node.
type NodeState uint8

const (
	NodeRegistered   NodeState = iota
	NodeUnregistered           // the API's Node has not been seen
	NodeStarting               // the runtime has not been asked what it supports
)

// Rejection is an admission check's reason not to run a pod.
type Rejection struct {
	Reason, Message string
	// Recheck says that it may rest on a Node object that is out of date.
	Recheck bool
}

// Prepared is where a Prepare has left things.
type Prepared struct {
	Ready bool      // containers can start; beside a failure, only a refresh has failed
	Again time.Time // when to prepare again, if ever
}

// Image is one that the node has. Only a Pull knows more than its Ref.
type Image struct {
	Ref               string
	Size              uint64
	Took, WithWaiting time.Duration
}

// StartStage is how far a Start is known to have come.
type StartStage uint8

const (
	NothingCreated StartStage = iota
	ContainerCreated
	ContainerStarted
)

// Failure is why a step did not succeed.
type Failure struct {
	Class   Class
	Reason  string // as a waiting container shows it, if one does
	Message string
	Usage   int64 // with InUse, the bytes that cannot be reclaimed; 0 if nobody can say
}

// Class says what a Failure leaves behind.
type Class uint8

const (
	Failed      Class = iota // it is over, and may have done a part
	Unreachable              // the runtime was never asked
	Unknown                  // no answer came, and it may yet take effect
	Gone                     // what it was about does not exist
	Unverified               // a lower memory limit needs a SampleMemory first; nothing changed
	InUse                    // too much memory is in use; nothing changed
)

// Loggable is the failure's message as the node's log may have it; empty if there is
// none. A hook's quotes its command or URL, which may hold a password.
func (o Outcome) Loggable() string {
	if o.Failure == nil {
		return ""
	}
	switch o.Step.(type) {
	case PostStart, PreStop, ResizeHook:
		return "the hook failed; the pod's events say why"
	}
	return o.Failure.Message
}

// Is reports whether the step has failed with this class.
func (o Outcome) Is(class Class) bool { return o.Failure != nil && o.Failure.Class == class }

// ProbeReport is what a Probe says while it runs: a Warning about one try of the
// named probe, or else a Result.
type ProbeReport struct {
	Result  ProbeResult
	Warning *Warning
	Probe   string
}

// ProbeResult is a change in what the probes say about a running container.
type ProbeResult uint8

const (
	Started ProbeResult = iota
	Ready
	NotReady
	Unhealthy // its startup or liveness probe has failed for good
)
