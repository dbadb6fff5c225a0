// Package op is the vocabulary between a pod's planner and its executor: the steps,
// their outcomes, and the record of which are in flight or waiting for a retry.
package op

import (
	"time"

	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/store/record"
)

// Step is one blocking piece of work. Any step may be cut short and taken again.
type Step interface {
	// Key names what the step works on. A lane has one step at a time.
	Key() Key
}

// Relist reads all that the runtime has of the pod, and whether its cgroup exists.
type Relist struct {
	Known []string // the IDs that were known when it began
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
	RelistKind Kind = iota
	InspectKind
	AdmitKind
	SaveKind
	SetUpKind
	VolumeKind
	SandboxKind
	PullKind
	StartKind
	HookKind
	StopKind
	ProbeKind
	RemoveKind
	CPUKind
	MemoryKind
	UpdateKind
	SampleKind
	ReadCgroupsKind
)

func (Relist) Key() Key { return Key{Kind: RelistKind} }

func (s Inspect) Key() Key { return Key{InspectKind, s.ID} }

func (Admit) Key() Key { return Key{Kind: AdmitKind} }

func (Save) Key() Key { return Key{Kind: SaveKind} }

func (CreateCgroup) Key() Key { return Key{Kind: SetUpKind} }

func (VolumeSizes) Key() Key { return Key{Kind: VolumeKind} }

func (RunSandbox) Key() Key { return Key{Kind: SandboxKind} }

func (s StopSandbox) Key() Key { return Key{StopKind, s.ID} }

func (s RemoveSandbox) Key() Key { return Key{RemoveKind, s.ID} }

func (s Pull) Key() Key { return Key{PullKind, s.Container} }

func (s Start) Key() Key { return Key{StartKind, s.Container} }

func (s PostStart) Key() Key { return Key{HookKind, s.ID} }

func (s PreStop) Key() Key { return Key{StopKind, s.ID} }

func (s Stop) Key() Key { return Key{StopKind, s.ID} }

func (s Probe) Key() Key { return Key{ProbeKind, s.ID} }

func (s Remove) Key() Key { return Key{RemoveKind, s.ID} }

func (Release) Key() Key { return Key{Kind: SetUpKind} }

func (Purge) Key() Key { return Key{Kind: SetUpKind} }
