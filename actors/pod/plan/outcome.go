package plan

import (
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/sizes"
	"github.com/resizelet/resizelet/cri/cgroup/units"
)

// Outcome is how a step ended, and what it saw on the way. A step that failed
// may still have seen something.
type Outcome struct {
	Step    Step
	Failure *Failure

	Runs      []Run
	Sandboxes []Sandbox
	// Readings has the cgroups that were read, by ID; the pod's under "".
	Readings map[string]sizes.Reading

	ImageRef     string    // from Pull
	VolumesReady bool      // from SyncVolumes
	VolumesDue   time.Time // from SyncVolumes: when to sync again, if ever
}

// Failure is why a step did not succeed.
type Failure struct {
	Class   Class
	Reason  string // as a waiting container or a refused pod shows it, if any does
	Message string
	Usage   int64 // with InUse, the bytes that cannot be reclaimed
}

// Class says what a Failure leaves behind.
type Class uint8

// The classes of failure.
const (
	Failed      Class = iota // it is over, and may have done a part
	Unreachable              // the runtime was never asked
	Unknown                  // no answer came, and it may yet take effect
	Gone                     // what it was about does not exist
	Unproven                 // a lower memory limit needs a Watch first; nothing changed
	InUse                    // too much memory is in use; nothing changed
)

func (o Outcome) is(class Class) bool { return o.Failure != nil && o.Failure.Class == class }

// RunState only ever moves on, in this order.
type RunState uint8

// The states of a run.
const (
	Created RunState = iota // never started, or its start was abandoned
	Running
	Exited
)

// Run is one container in the runtime.
type Run struct {
	ID, Container, SandboxID string
	Attempt                  uint32
	State                    RunState
	Started, Finished        time.Time
	ExitCode                 int32
	Reason, Message          string
	Image, ImageID           string
	Hash                     uint64 // of the spec that it was made from; 0 if unknown
	LogPath                  string
	User                     *v1.ContainerUser
	Mounts                   []v1.VolumeMountStatus
	// Limits is the runtime's record of its size, if the runtime gives one.
	Limits *units.Limits
}

// Sandbox is one sandbox in the runtime.
type Sandbox struct {
	ID      string
	Attempt uint32
	Ready   bool
	Created time.Time
	IPs     []string
}

// Done takes in the outcome of a step.
func (p *Pod) Done(o Outcome, now time.Time) {
	p.now = now
	p.leave(o)
	o.Step.done(p, o)
}
