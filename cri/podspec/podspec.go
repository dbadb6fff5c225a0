// Package podspec turns a Pod into what the runtime is asked for: the CRI
// configuration of its sandbox and containers. The result is the kubelet's, field
// for field, because tools read it and either agent must be able to take over
// the other's containers. Nothing here does I/O.
package podspec

import (
	"iter"

	v1 "k8s.io/api/core/v1"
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
