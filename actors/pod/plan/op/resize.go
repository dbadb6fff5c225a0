package op

import (
	"time"

	"k8s.io/utils/cpuset"

	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/cri/podspec"
)

// Write puts one resource of a size into a cgroup: a container's, or the pod's
// if ID is empty. It changes the OOM score from that of Was, and reads the group.
//
// Whether a memory limit goes up or down is judged by the kernel's value. One
// that goes down fails with Unverified unless it is Verified or usage has never been
// as high, and with InUse if usage cannot be made to fit.
type Write struct {
	Container, ID string
	Resource      resources.Resource
	Size, Was     resources.Size
	Tried         Tried
	Verified      bool
	Record        Record
}

// Tried are the memory sizes of the steps that have failed since Was. Each may have
// left its OOM score and its memory controls behind.
type Tried []resources.RequestLimit

// Record is what a Write tells systemd, where that keeps a copy of the cgroup's values.
type Record uint8

const (
	RecordAll         Record = iota
	RecordNothing            // for CPU; the Write is repeated later
	RecordMemoryLimit        // for a raise; systemd has the other values, and each that is sent costs it a file
)

// Update gives a container's whole size to the runtime, which writes all of it.
// It would kill to meet a lower memory limit, so that is written first, as by Write.
// It reads the group.
type Update struct {
	Container, ID string
	Size, Was     resources.Size
	Tried         Tried
	Verified      bool
	CPUs          cpuset.CPUSet // if it is empty, the container stays where it is
}

// SetCPUs has the runtime move an ephemeral container, which has no size.
type SetCPUs struct {
	ID   string
	CPUs cpuset.CPUSet
}

// SampleMemory fails with InUse as soon as usage leaves no headroom under Limit, and
// succeeds if that has not happened For so long, or longer while usage closes in.
type SampleMemory struct {
	ID    string
	Limit int64
	For   time.Duration
	// Verifies is false for the single sample that is taken while a shrink is blocked.
	Verifies bool
	// Probes must each run once meanwhile.
	Probes []ExecProbe
	// TrustPeak lets it succeed at once if usage has never been as high.
	TrustPeak bool
	// Unreclaimed bytes of page cache count as in use.
	Unreclaimed int64
}

// ExecProbe is a probe that runs inside a container, and so in its memory.
type ExecProbe struct {
	ID   string
	Kind string // Startup, Liveness or Readiness
}

// ReadCgroups reads the cgroups with these IDs, the empty one being the pod's.
type ReadCgroups struct{ IDs []string }

// ResizeHook tells a container's program a size, through its hook.
type ResizeHook struct {
	Target
	Hook *podspec.ResizeHook
	Size resources.Size
}
