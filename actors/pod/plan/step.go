package plan

import (
	"time"

	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/store/record"
)

// Step is one blocking piece of work. Any step may be cut short and taken again.
type Step interface {
	// Key names what the step works on. A lane has one step at a time.
	Key() Key
	done(p *Pod, o Outcome)
}

// Relist reads all that the runtime has of the pod, and whether its cgroup exists.
type Relist struct {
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

// CreateCgroup creates the pod's cgroup. One that exists keeps its values.
type CreateCgroup struct{ Size resources.Size }

// SyncVolumes sets up or refreshes every volume.
type SyncVolumes struct{ VolumeSizes }

// ResizeVolumes updates only the volumes that follow the pod's size.
type ResizeVolumes struct{ VolumeSizes }

// VolumeSizes are the sizes that volumes are to show and to have.
type VolumeSizes struct {
	Sizes       resources.Pod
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
	Size                resources.Size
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

// Key is a line of work in which steps follow one another.
type Key struct {
	Kind Kind
	Of   string // a container's name or a runtime ID; empty for the pod
}

// Kind is the sort of work in a Lane.
type Kind uint8

// The kinds of lane.
const (
	surveyLane Kind = iota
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

// Key implements Step.
func (Relist) Key() Key { return Key{Kind: surveyLane} }

// Key implements Step.
func (s Inspect) Key() Key { return Key{inspectLane, s.ID} }

// Key implements Step.
func (Admit) Key() Key { return Key{Kind: admitLane} }

// Key implements Step.
func (Save) Key() Key { return Key{Kind: saveLane} }

// Key implements Step.
func (CreateCgroup) Key() Key { return Key{Kind: setUpLane} }

// Key implements Step.
func (VolumeSizes) Key() Key { return Key{Kind: volumeLane} }

// Key implements Step.
func (RunSandbox) Key() Key { return Key{Kind: sandboxLane} }

// Key implements Step.
func (s StopSandbox) Key() Key { return Key{stopLane, s.ID} }

// Key implements Step.
func (s RemoveSandbox) Key() Key { return Key{removeLane, s.ID} }

// Key implements Step.
func (s Pull) Key() Key { return Key{pullLane, s.Container} }

// Key implements Step.
func (s Start) Key() Key { return Key{startLane, s.Container} }

// Key implements Step.
func (s PostStart) Key() Key { return Key{hookLane, s.ID} }

// Key implements Step.
func (s PreStop) Key() Key { return Key{stopLane, s.ID} }

// Key implements Step.
func (s Stop) Key() Key { return Key{stopLane, s.ID} }

// Key implements Step.
func (s Probe) Key() Key { return Key{probeLane, s.ID} }

// Key implements Step.
func (s Remove) Key() Key { return Key{removeLane, s.ID} }

// Key implements Step.
func (Release) Key() Key { return Key{Kind: setUpLane} }

// Key implements Step.
func (Purge) Key() Key { return Key{Kind: setUpLane} }
