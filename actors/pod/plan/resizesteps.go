package plan

import (
	"time"

	"github.com/resizelet/resizelet/actors/sizes"
)

// Write puts one resource of a size into a cgroup: a container's, or the pod's
// if ID is empty. It changes the OOM score from that of Was, and reads the group.
//
// Whether a memory limit goes up or down is judged by the kernel's value. One
// that goes down fails with Unproven unless it is Calm or usage has never been
// as high, and with InUse if usage cannot be made to fit.
type Write struct {
	Container, ID string
	Resource      sizes.Resource
	Size, Was     sizes.Size
	Calm          bool
}

// Update gives a container's whole size to the runtime, which writes all of it.
// It would kill to meet a lower memory limit, so that is written first, as by Write.
// It reads the group.
type Update struct {
	Container, ID string
	Size, Was     sizes.Size
	Calm          bool
	weight        sizes.Amount // the run's before the call
}

// Watch fails with InUse as soon as usage leaves no headroom under Limit, and
// succeeds if that has not happened For so long, or longer while usage closes in.
type Watch struct {
	ID    string
	Limit int64
	For   time.Duration
	// Vouches is false for the single sample that is taken while a shrink is held.
	Vouches bool
	// Probes must each run once during the watch.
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

// Audit reads the cgroups with these IDs, the empty one being the pod's.
type Audit struct {
	IDs    []string
	writes uint64 // how many had been begun before it
}

func writeLane(r sizes.Resource, id string) Lane {
	if r == sizes.CPU {
		return Lane{cpuLane, id}
	}
	return Lane{memoryLane, id}
}

// Lane implements Step.
func (s Write) Lane() Lane { return writeLane(s.Resource, s.ID) }

// Lane implements Step.
func (s Update) Lane() Lane { return Lane{updateLane, s.ID} }

// Lane implements Step.
func (s Watch) Lane() Lane { return Lane{watchLane, s.ID} }

// Lane implements Step.
func (Audit) Lane() Lane { return Lane{Kind: auditLane} }
