// Package podspec turns a Pod into what the runtime is asked for: the CRI
// configuration of its sandbox and containers. The result is the kubelet's, field
// for field, because tools read it and either agent must be able to take over
// the other's containers. Nothing here does I/O.
package podspec

import (
	"iter"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/resizelet/resizelet/actors/core/paths"
)

// Containers yields a pod's init, regular and ephemeral containers, in that
// order. They must not be changed.
func Containers(pod *v1.Pod) iter.Seq[*v1.Container] {
	return func(yield func(*v1.Container) bool) {
		for _, list := range [][]v1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
			for i := range list {
				if !yield(&list[i]) {
					return
				}
			}
		}
		for i := range pod.Spec.EphemeralContainers {
			if !yield((*v1.Container)(&pod.Spec.EphemeralContainers[i].EphemeralContainerCommon)) {
				return
			}
		}
	}
}

// Find returns the container of any kind with this name, or nil.
func Find(pod *v1.Pod, name string) *v1.Container {
	for c := range Containers(pod) {
		if c.Name == name {
			return c
		}
	}
	return nil
}

// Reference is the subject of an event about one of a pod's containers.
func Reference(pod *v1.Pod, container string) *v1.ObjectReference {
	list := "containers"
	for i := range pod.Spec.InitContainers {
		if pod.Spec.InitContainers[i].Name == container {
			list = "initContainers"
		}
	}
	for i := range pod.Spec.EphemeralContainers {
		if pod.Spec.EphemeralContainers[i].Name == container {
			list = "ephemeralContainers"
		}
	}
	return &v1.ObjectReference{
		APIVersion: "v1", Kind: "Pod",
		Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, ResourceVersion: pod.ResourceVersion,
		FieldPath: "spec." + list + "{" + container + "}",
	}
}

// Node is what the configs depend on beside the pod.
type Node struct {
	Layout paths.Layout

	// From the node's configuration.
	ClusterDNS           []string
	ClusterDomain        string
	NoCPUQuota           bool  // cpuCFSQuota is false
	CPUPeriod            int64 // microseconds; zero for the kernel's
	SeccompDefault       bool
	SingleProcessOOMKill bool

	// From the machine.
	Memory         int64 // capacity, in bytes
	CgroupV2       bool
	SwapAccounting bool     // cgroups have a file that limits swap
	HugePageSizes  []int64  // in bytes, whether or not any pages are reserved
	AlsoMasked     []string // paths of this machine to hide, beside the usual ones
}

// Static reports whether a pod comes from somewhere other than the API.
func Static(pod *v1.Pod) bool {
	source, ok := pod.Annotations["kubernetes.io/config.source"]
	return ok && source != "api"
}

// Critical reports whether a pod may displace others and is never evicted.
func Critical(pod *v1.Pod) bool {
	const systemCritical = 2_000_000_000
	_, mirror := pod.Annotations[v1.MirrorPodAnnotationKey]
	return Static(pod) || mirror || ptr.Deref(pod.Spec.Priority, 0) >= systemCritical
}

func sidecar(c *v1.Container) bool {
	return ptr.Deref(c.RestartPolicy, "") == v1.ContainerRestartPolicyAlways
}
