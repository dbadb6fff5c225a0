// Package record is the store's format: plain data, written as JSON. It has no
// I/O, so the pure parts of the agent can say what must be stored.
//
// A change to these types is a change of format. Add fields freely; anything
// else needs a new schema version and a migration.
package record

import (
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
)

// Pod is everything stored about one pod. Any part may be absent.
type Pod struct {
	Spec       *v1.Pod
	Allocation *Allocation
	Progress   *Progress
}

// Allocation is what the allocator has granted to a pod.
type Allocation struct {
	Generation int64 `json:"generation"`
	Sizes      Sizes `json:"sizes"`
	// ReservedCPU, in millicores, and ReservedMemory, in bytes, exceed the granted
	// requests while a shrink is not yet in force.
	ReservedCPU    int64 `json:"heldCPU"`
	ReservedMemory int64 `json:"heldMemory"`
	// DeferredSince is when the resize that is waiting was first deferred.
	DeferredSince time.Time `json:"deferredSince,omitzero"`
	// CostProbe is the pod's cost probe as it was annotated at admission.
	CostProbe string      `json:"costProbe,omitempty"`
	Assigned  Assignments `json:"assigned,omitempty"`
	// HeldCPUs are its exclusive CPUs, with those that it has yet to leave. Of those,
	// other pods have yet to leave BusyCPUs.
	HeldCPUs      []int     `json:"heldCPUs,omitempty"`
	BusyCPUs      []int     `json:"busyCPUs,omitempty"`
	EarlierLimits CPULimits `json:"earlierCPULimits,omitempty"`
}

// CPULimits are the millicores of earlier grants that systemd would have rounded, by container and
// newest first. One may still be in the kernel, from which it could not be read back.
type CPULimits map[string][]int64

// Sizes is all of a pod that a resize can change.
type Sizes struct {
	Containers map[string]Size              `json:"containers"`
	Pod        Size                         `json:"pod,omitzero"`
	Volumes    map[string]resource.Quantity `json:"volumes,omitempty"`
}

// Size is the requests and limits of a container or a pod.
type Size struct {
	CPURequest    *resource.Quantity `json:"cpuRequest,omitempty"`
	CPULimit      *resource.Quantity `json:"cpuLimit,omitempty"`
	MemoryRequest *resource.Quantity `json:"memoryRequest,omitempty"`
	MemoryLimit   *resource.Quantity `json:"memoryLimit,omitempty"`
}

// Progress is what a pod's actor knows that neither the runtime nor the kernel
// could tell it again.
type Progress struct {
	Containers map[string]Container `json:"containers,omitempty"`
	// Short has the size of each container that is about to start at less than
	// its allocation. The runtime will have no record of its memory request.
	Short map[string]Size `json:"short,omitempty"`
	// PostStart has, for each container with a postStart hook, the attempt that has
	// yet to finish it. It is stored before that attempt starts.
	PostStart map[string]uint32 `json:"postStart,omitempty"`
	// OOMKills is how many OOM kills in the pod's cgroup have been accounted for.
	OOMKills uint64 `json:"oomKills,omitempty"`
	// OOM has the OOM kills of each container that has had one.
	OOM map[string]OOMKills `json:"oom,omitempty"`
	// ResizeHooks is by container ID.
	ResizeHooks map[string]ResizeHook `json:"resizeHooks,omitempty"`
	// BlockedSince is when a memory shrink was first blocked by usage.
	BlockedSince time.Time `json:"heldSince,omitzero"`
	// Bursts is how often usage has risen during a blocked shrink, by container ID.
	// The pod's own cgroup has the empty ID.
	Bursts      map[string]int `json:"bursts,omitempty"`
	Termination *Termination   `json:"ending,omitempty"`
	// History has the last resizes that ended, oldest first.
	History []Resize `json:"history,omitempty"`
}

// Container is the progress of one instance of a container.
type Container struct {
	ID       string `json:"id"`
	Actuated Size   `json:"actuated"`
	// Restart, if set, is why this instance is to be replaced however it exits.
	Restart Restart `json:"restart,omitempty"`
	// Started is true once the instance has passed its startup probe.
	Started bool `json:"started,omitempty"`
}

// ResizeHook is the last allocation that was both in force and told to a container's resize hook.
type ResizeHook struct {
	Generation int64 `json:"generation"`
	Size       Size  `json:"size"`
}

// Restart is the reason for which the node replaces a running container.
type Restart string

const (
	NoRestart        Restart = ""
	RestartToResize  Restart = "resize"
	RestartToUpdate  Restart = "update"
	RestartUnhealthy Restart = "unhealthy"
	RestartWithPod   Restart = "pod" // for the action RestartAllContainers
)

// Termination is the node's decision that a pod is over.
type Termination struct {
	Phase   v1.PodPhase `json:"phase"`
	Reason  string      `json:"reason,omitempty"`
	Message string      `json:"message,omitempty"`
	// Disruption is the message of the DisruptionTarget condition, if one is due.
	Disruption string `json:"disruption,omitempty"`
	// Rejected marks a pod that was never admitted.
	Rejected bool `json:"refused,omitempty"`
}

// Change is one pod's share of a commit. Nil parts stay as they are.
type Change struct {
	UID types.UID
	Pod
	Drop Drop
}

// Drop says what a Change deletes.
type Drop uint8

const (
	DropNothing Drop = iota
	DropAllocation
	DropAll
)
