package op

import (
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/cpuset"

	"github.com/resizelet/resizelet/cri/cgroup/units"
)

// ContainerState only ever moves on, in this order.
type ContainerState uint8

const (
	Created ContainerState = iota // never started, or its start was abandoned
	Running
	Exited
)

// ContainerInstance is one container in the runtime.
type ContainerInstance struct {
	ID, Container, SandboxID string
	Attempt                  uint32
	State                    ContainerState
	Started, Finished        time.Time
	ExitCode                 int32
	Reason, Message          string
	Image, ImageID           string
	Hash                     uint64 // of the spec that it was made from; 0 if unknown
	LogPath                  string
	User                     *v1.ContainerUser
	Mounts                   []v1.VolumeMountStatus
	StopSignal               *v1.Signal
	// VolumeImages has the ID of each image that it has mounted, by the volume's name.
	VolumeImages map[string]string
	// Limits is the runtime's record of its size, if the runtime gives one.
	Limits *units.Limits
	// MemoryRequest is the one that it was created with, whatever it has now; nil if unknown.
	MemoryRequest *int64
	// CPUs is its record of the cpuset; empty for none.
	CPUs cpuset.CPUSet
	// KernelCPUs is the cpuset of one that runs and has such a record; empty if it is unknown.
	KernelCPUs cpuset.CPUSet
	// Unknown is true of a Running one that the runtime has lost track of. It will
	// report no exit and keep no log, and the process may be dead already.
	Unknown bool
	// OOMKills is, for one that has exited, the kernel's count of OOM kills in the
	// pod less those in containers that still run; nil if the kernel keeps none.
	OOMKills *uint64
	// PodPeak is, for one that has exited, the most memory that its pod had used; 0 if unknown.
	PodPeak int64
}

// Sandbox is one sandbox in the runtime.
type Sandbox struct {
	ID      string
	Attempt uint32
	Ready   bool
	Created time.Time
	IPs     []string
}
