// Package op is the vocabulary between a pod's planner and its executor: the steps,
// their outcomes, and the record of which are in flight or waiting for a retry.
package op

import (
	"time"

	"k8s.io/utils/cpuset"

	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/store/record"
)

// Step is one blocking piece of work. Any step may be cut short and taken again.
type Step interface {
	Key() Key
}

// Relist reads all that the runtime has of the pod, and whether its cgroup exists.
type Relist struct{}

// Inspect reads one container or sandbox.
type Inspect struct {
	ID      string
	Sandbox bool
}

// Admit runs the node's admission checks on a new pod, once.
type Admit struct{}

// Save stores the pod's progress.
type Save struct{ Progress record.Progress }

// CreateCgroup creates the pod's cgroup. One that exists keeps its values.
type CreateCgroup struct{ Size resources.Size }

// Prepare has one preparer set up or refresh what the pod needs.
type Prepare struct {
	Preparer string
	VolumeSizes
	// Refresh says that it has been ready since the node booted, perhaps under another agent.
	Refresh bool
}

// Volumes is the name of the preparer that every node has.
const Volumes = "Volumes"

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

// FindImage looks on the node for a container's image, or for that of a volume which it
// mounts. It fails as Gone if that is not there, or if the pod has no right to it.
type FindImage struct {
	Container, Volume, Image string
	ID                       string // if set, it is looked for in place of the name
	Ran                      string // the one that the container ran with last, if any
}

// Pull fetches such an image from its registry.
type Pull struct {
	Container, Volume, Image string
	Sandbox                  Sandbox
}

// Start creates and starts an instance of a container, and reads it.
type Start struct {
	Container, ImageRef string
	VolumeImages        map[string]string // the references of its image volumes, by their names
	Attempt             uint32
	Size                resources.Size
	Sandbox             Sandbox
	// CPUs and MemoryNodes are its cpuset. Empty means all.
	CPUs, MemoryNodes cpuset.CPUSet
}

// CheckStart finds out whether a Start would get as far as the runtime, while the instance
// with this ID still runs. It fails as Gone if the image is.
type CheckStart struct {
	ID    string
	Start Start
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
}

// Probe runs a container's probes until it is cancelled, from the results given.
type Probe struct {
	Target
	Since          time.Time
	Started, Ready bool
}

// Remove removes an instance that has exited, with its log.
type Remove struct {
	Container, ID string
	Unstarted     bool // it fails if the instance has started after all
}

// Release takes down the volumes and the cgroup of a pod in which nothing runs.
type Release struct{}

// Purge removes the directories and logs of a pod of which the runtime has nothing.
type Purge struct{}
