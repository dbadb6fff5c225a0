// Package input is what a pod's planner has been told: by the router, the allocator
// and the store. Package plan writes it, and the planner's parts only read it.
package input

import (
	"reflect"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/cpuset"

	"github.com/resizelet/resizelet/actors/allocator/ledger"
	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/store/record"
)

// Config is what stays the same while the daemon runs.
type Config struct {
	Kernel resources.Kernel
	// CPUs is all of the machine's under the static CPU policy, and otherwise empty.
	CPUs cpuset.CPUSet
	// DirectWrites lets containers' cgroups be written ahead of the runtime.
	DirectWrites bool
	// Systemd means that systemd keeps a copy of the cgroups' values, which it may write back.
	Systemd bool
	// MaxBackOff caps the wait before a crashed container starts again.
	MaxBackOff time.Duration
	// Preparers names those that the executor has. op.Volumes is implied.
	Preparers []string
}

// Node is what a pod needs to know of its node.
type Node struct {
	Runtime      string // the scheme of container IDs; empty until it is known
	HostIPs      []string
	NetworkReady bool
	NetworkError string // why it is not
	// ShrinkWatch is for how long memory usage is sampled before a limit is lowered.
	ShrinkWatch time.Duration
	// ShrinkPatience is how long a shrink that is blocked out of caution shows no Error.
	ShrinkPatience time.Duration
	// Paused keeps running containers at the size that they have.
	Paused bool
	// DeviceHealth is nil unless pods' status shows it.
	DeviceHealth DeviceHealth
}

// DeviceHealth says, by resource and ID, whether each device that a plugin lists is healthy.
type DeviceHealth map[v1.ResourceName]map[string]bool

func (n Node) Equal(m Node) bool { return reflect.DeepEqual(n, m) }

// Source says how far a pod's spec can be trusted.
type Source uint8

const (
	Stored  Source = iota // from the store: the pod may since have been deleted
	Live                  // from the apiserver or a static pod's file
	Removed               // the last that was seen of a pod that is gone
)

// Desired is the newest spec of a pod, and what follows from it.
type Desired struct {
	Pod    *v1.Pod
	Source Source
	// Reported is the pod's status in the API, or nil while that is unknown.
	Reported *v1.PodStatus
	// Unsupported names the fields that the node cannot honour.
	Unsupported []string
	// Undeclared names the features that the pod needs and the Node does not declare.
	Undeclared []string
	// UnsupportedEphemeral has those of each ephemeral container, which hold up only that one.
	UnsupportedEphemeral map[string][]string
	// SizedVolumes is true if a volume follows the pod's size.
	SizedVolumes bool
}

// State is all of a pod's inputs.
type State struct {
	Config  Config
	Node    Node
	Desired Desired

	// Request is the last that went to the allocator, at RequestedAt.
	Request     ledger.Request
	RequestedAt time.Time
	// RequestDue means that the spec has changed since.
	RequestDue bool
	Decision   ledger.Decision
	Grant      *ledger.Grant // nil until the pod is admitted
	// Assigned is the grant's assignments. The ledger adds them to that of an adopted pod.
	Assigned record.Assignments
	// Allocated is the grant's sizes, or the spec's while there is none.
	Allocated resources.Pod
	// Spec is the desired pod at its allocated sizes.
	Spec *v1.Pod

	// Saved is what the store has of the pod's progress.
	Saved record.Progress
	// Published is the last status that was published, or the API's before the first.
	Published v1.PodStatus
}

// Deleted reports whether the pod is being deleted, or has been.
func (s *State) Deleted() bool { return s.Desired.Source == Removed || s.Spec.DeletionTimestamp != nil }
