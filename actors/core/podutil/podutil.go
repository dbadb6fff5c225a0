// Package podutil answers plain questions about a Pod object.
package podutil

import (
	"iter"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
)

// SourceAnnotation says where a pod came from: "api", or one of the sources of static pods.
const (
	SourceAnnotation = "kubernetes.io/config.source"

	SourceFile = "file"
	SourceURL  = "http"
)

// Name is namespace/name, as logs show a pod.
func Name(pod *v1.Pod) string { return pod.Namespace + "/" + pod.Name }

// IsStatic reports whether the pod came from a manifest file or URL. Any pod in the API
// can carry the same annotation, but it also has a resource version.
func IsStatic(pod *v1.Pod) bool {
	source := pod.Annotations[SourceAnnotation]
	return pod.ResourceVersion == "" && (source == SourceFile || source == SourceURL)
}

// MirrorOf returns the UID of the static pod that a mirror pod claims to show, and
// false for any other pod. Whoever creates a pod can put any UID there.
func MirrorOf(pod *v1.Pod) (types.UID, bool) {
	hash, ok := pod.Annotations[v1.MirrorPodAnnotationKey]
	return types.UID(hash), ok
}

// IsCritical reports whether a pod may preempt others and is never evicted.
func IsCritical(pod *v1.Pod) bool {
	const systemCritical = 2_000_000_000
	_, mirror := MirrorOf(pod)
	return IsStatic(pod) || mirror || ptr.Deref(pod.Spec.Priority, 0) >= systemCritical
}

// IsTerminal reports whether a pod in this phase will never run again.
func IsTerminal(phase v1.PodPhase) bool { return phase == v1.PodSucceeded || phase == v1.PodFailed }

// IsSidecar reports whether an init container runs for as long as its pod.
func IsSidecar(c *v1.Container) bool {
	return ptr.Deref(c.RestartPolicy, "") == v1.ContainerRestartPolicyAlways
}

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

// FindContainer returns the container of any kind with this name, or nil.
func FindContainer(pod *v1.Pod, name string) *v1.Container {
	for c := range Containers(pod) {
		if c.Name == name {
			return c
		}
	}
	return nil
}

// Reference is the subject of an event about one of a pod's containers, or about
// the whole pod if container is empty.
func Reference(pod *v1.Pod, container string) *v1.ObjectReference {
	ref := &v1.ObjectReference{
		APIVersion: "v1", Kind: "Pod",
		Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, ResourceVersion: pod.ResourceVersion,
	}
	if container == "" {
		return ref
	}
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
	ref.FieldPath = "spec." + list + "{" + container + "}"
	return ref
}

// ImageMounts yields a container's mounts of image volumes, each with its volume's source.
func ImageMounts(pod *v1.Pod, c *v1.Container) iter.Seq2[*v1.VolumeMount, *v1.ImageVolumeSource] {
	return func(yield func(*v1.VolumeMount, *v1.ImageVolumeSource) bool) {
		for v := range pod.Spec.Volumes {
			volume := &pod.Spec.Volumes[v]
			for m := 0; volume.Image != nil && m < len(c.VolumeMounts); m++ {
				if mount := &c.VolumeMounts[m]; mount.Name == volume.Name && !yield(mount, volume.Image) {
					return
				}
			}
		}
	}
}
