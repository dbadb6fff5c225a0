// Package podspec turns a Pod into what the runtime is asked for: the CRI
// configuration of its sandbox and containers. The result is the kubelet's, field
// for field, because tools read it and either agent must be able to take over
// the other's containers. Nothing here does I/O.
package podspec

import (
	"github.com/resizelet/resizelet/actors/core/paths"
)

// Node is what the configs depend on beside the pod.
type Node struct {
	Layout paths.Layout

	// From the node's configuration.
	ClusterDNS           []string
	ClusterDomain        string
	DefaultSysctls       map[string]string
	NoCPUQuota           bool  // cpuCFSQuota is false
	CPUPeriod            int64 // microseconds; zero for the kernel's
	SeccompDefault       bool
	SingleProcessOOMKill bool
	ReportStopSignals    bool // also of containers that name none
	MemoryPolicy         MemoryPolicy
	AllocatableMemory    int64

	// From the machine.
	Memory         int64 // capacity, in bytes
	Swap           int64 // capacity, in bytes
	CgroupV2       bool
	SwapAccounting bool     // cgroups have a file that limits swap
	HugePageSizes  []int64  // in bytes, whether or not any pages are reserved
	AlsoMasked     []string // paths of this machine to hide, beside the usual ones
}
