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
	// Unreclaimed is the part of a Failure's Usage that a reclaim was expected to free.
	Unreclaimed int64

	ImageRef     string    // from Pull
	VolumesReady bool      // from SyncVolumes
	VolumesDue   time.Time // from SyncVolumes: when to sync again, if ever
}

// Failure is why a step did not succeed.
type Failure struct {
	Class   Class
	Reason  string // as a waiting container or a refused pod shows it, if any does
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

// Is reports whether the step has failed with this class.
func (o Outcome) Is(class Class) bool { return o.Failure != nil && o.Failure.Class == class }

// ProbeResult is a change in what the probes say about a running container.
type ProbeResult uint8

const (
	Started ProbeResult = iota
	Ready
	NotReady
	Unhealthy // its startup or liveness probe has failed for good
)
