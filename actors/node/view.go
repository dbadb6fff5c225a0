package node

import (
	"time"

	v1 "k8s.io/api/core/v1"
)

// View is a snapshot of the node. Nothing in it may be changed.
type View struct {
	// Node is the apiserver's copy as last seen if Registered is true. Until
	// then it is the Node that would be registered: it has no UID, and lacks the
	// labels and taints that others have given it.
	Node       *v1.Node
	Registered bool

	// Capacity and Allocatable come from the machine and the settings, not from
	// the apiserver, except for extended resources.
	Capacity, Allocatable v1.ResourceList
	// PodsLimit is what the cgroup of all pods is limited to: cpu, memory, huge
	// pages and PIDs. It exceeds Allocatable by the eviction margin, so that
	// eviction comes before the kernel's OOM killer.
	PodsLimit v1.ResourceList
	// HostIPs has the primary address, then one of the other family if any.
	HostIPs []string

	Runtime RuntimeState
	// VolumesInUse is the Node's list when last no write was in flight, with the revision
	// that had been contributed by then. It is nil until the Node has been read.
	VolumesInUse *VolumesInUse
}

// RuntimeState is what the container runtime last said about itself.
type RuntimeState struct {
	// Name is the scheme of container IDs, such as "containerd". It is empty
	// until the runtime has answered.
	Name, Version string
	Handlers      []Handler
	// SupplementalGroupsPolicy is true if the runtime enforces that pod field.
	SupplementalGroupsPolicy bool

	// Health is the runtime's own, and Network that of pod networking.
	Health, Network Readiness

	// SilentSince is when the runtime stopped answering; zero while it answers.
	SilentSince time.Time
	// Checked is false until the runtime has been asked once.
	Checked bool
}

// Readiness is a yes, or a no with its reason.
type Readiness struct {
	Ready  bool
	Reason string
}

// Handler is one of the runtime's handlers. The default one has no name.
type Handler struct {
	Name                    string
	RecursiveReadOnlyMounts bool
	UserNamespaces          bool
}

// facts is all that the actor knows without the apiserver.
type facts struct {
	Settings
	version  string
	features []string
	machine  machine
	runtime  RuntimeState
	images   []v1.ContainerImage // nil until they have been listed

	contributions  map[Source]Contribution
	settledVolumes *VolumesInUse
}

func (f *facts) view(seen *v1.Node) *View {
	node := seen
	if node == nil {
		node = f.newNode(time.Time{})
	}
	capacity, allocatable := f.resources(&node.Status)
	return &View{
		Node:         node,
		Registered:   seen != nil,
		Capacity:     capacity,
		Allocatable:  allocatable,
		PodsLimit:    f.Reserved.podsLimit(capacity, f.machine.maxPIDs),
		HostIPs:      hostIPs(f.addresses(node.Status.Addresses)),
		Runtime:      f.runtime,
		VolumesInUse: f.settledVolumes,
	}
}
