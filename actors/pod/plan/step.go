package plan

import (
	"time"

	"github.com/resizelet/resizelet/actors/sizes"
	"github.com/resizelet/resizelet/store/record"
)

// Step is one blocking piece of work. Any step may be cut short and taken again.
type Step interface {
	// Lane names what the step works on. A lane has one step at a time.
	Lane() Lane
	done(p *Pod, o Outcome)
}

// Survey reads all that the runtime has of the pod, and whether its cgroup exists.
type Survey struct {
	known []string // the IDs that were known when it began
}

// Inspect reads one container or sandbox.
type Inspect struct {
	ID      string
	Sandbox bool
}

// Admit holds a new pod against the node's labels, taints, policy and pressure.
type Admit struct{}

// Save stores the pod's progress.
type Save struct{ Progress record.Progress }

// MakeGroup creates the pod's cgroup. One that exists keeps its values.
type MakeGroup struct{ Size sizes.Size }

// SyncVolumes sets up or refreshes every volume.
type SyncVolumes struct{ VolumeSizes }

// ResizeVolumes updates only the volumes that follow the pod's size.
type ResizeVolumes struct{ VolumeSizes }

// VolumeSizes are the sizes that volumes are to show and to have.
type VolumeSizes struct {
	Sizes       sizes.Pod
	MemoryLimit int64 // the pod's; 0 if it has none
}

// RunSandbox creates a sandbox, and reads it.
type RunSandbox struct{ Attempt uint32 }

// StopSandbox kills what is left in a sandbox and frees its network.
type StopSandbox struct{ ID string }

// RemoveSandbox removes a stopped sandbox.
type RemoveSandbox struct{ ID string }

// Pull makes sure that the node has a container's image.
type Pull struct {
	Container, Image string
	// Reuse, if set, is the ID of an image to take without a pull, if the node still has it.
	Reuse   string
	Sandbox Sandbox
}

// Start creates and starts a run of a container, and reads it.
type Start struct {
	Container, ImageRef string
	Attempt             uint32
	Size                sizes.Size
	Sandbox             Sandbox
}

// Target is the running container that a step is about.
type Target struct {
	Container, ID, PodIP string
}

// PostStart runs a container's postStart hook.
type PostStart struct{ Target }

// PreStop runs a container's preStop hook, for at most Grace.
type PreStop struct {
	Target
	Grace time.Duration
}

// Stop signals a container, kills it after Grace, and reads it.
type Stop struct {
	Target
	Grace time.Duration
	Why   string
}

// Probe runs a container's probes until it is cancelled, from the verdicts given.
type Probe struct {
	Target
	Since          time.Time
	Started, Ready bool
}

// Remove removes a run that is over, with its log.
type Remove struct {
	Container, ID string
	Unstarted     bool // it fails if the run has started after all
}

// Release takes down the volumes and the cgroup of a pod in which nothing runs.
type Release struct{}

// Purge removes the folders and logs of a pod of which the runtime has nothing.
type Purge struct{}

// Lane is a line of work in which steps follow one another.
type Lane struct {
	Kind LaneKind
	Of   string // a container's name or a runtime ID; empty for the pod
}

// LaneKind is the sort of work in a Lane.
type LaneKind uint8

// The kinds of lane.
const (
	surveyLane LaneKind = iota
	inspectLane
	admitLane
	saveLane
	setUpLane
	volumeLane
	sandboxLane
	pullLane
	startLane
	hookLane
	stopLane
	probeLane
	removeLane
	cpuLane
	memoryLane
	updateLane
	watchLane
	auditLane
)

// Lane implements Step.
func (Survey) Lane() Lane { return Lane{Kind: surveyLane} }

// Lane implements Step.
func (s Inspect) Lane() Lane { return Lane{inspectLane, s.ID} }

// Lane implements Step.
func (Admit) Lane() Lane { return Lane{Kind: admitLane} }

// Lane implements Step.
func (Save) Lane() Lane { return Lane{Kind: saveLane} }

// Lane implements Step.
func (MakeGroup) Lane() Lane { return Lane{Kind: setUpLane} }

// Lane implements Step.
func (VolumeSizes) Lane() Lane { return Lane{Kind: volumeLane} }

// Lane implements Step.
func (RunSandbox) Lane() Lane { return Lane{Kind: sandboxLane} }

// Lane implements Step.
func (s StopSandbox) Lane() Lane { return Lane{stopLane, s.ID} }

// Lane implements Step.
func (s RemoveSandbox) Lane() Lane { return Lane{removeLane, s.ID} }

// Lane implements Step.
func (s Pull) Lane() Lane { return Lane{pullLane, s.Container} }

// Lane implements Step.
func (s Start) Lane() Lane { return Lane{startLane, s.Container} }

// Lane implements Step.
func (s PostStart) Lane() Lane { return Lane{hookLane, s.ID} }

// Lane implements Step.
func (s PreStop) Lane() Lane { return Lane{stopLane, s.ID} }

// Lane implements Step.
func (s Stop) Lane() Lane { return Lane{stopLane, s.ID} }

// Lane implements Step.
func (s Probe) Lane() Lane { return Lane{probeLane, s.ID} }

// Lane implements Step.
func (s Remove) Lane() Lane { return Lane{removeLane, s.ID} }

// Lane implements Step.
func (Release) Lane() Lane { return Lane{Kind: setUpLane} }

// Lane implements Step.
func (Purge) Lane() Lane { return Lane{Kind: setUpLane} }
