package admit

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/nodedeclaredfeatures/features"
	"k8s.io/component-helpers/nodedeclaredfeatures/types"
)

// DeclaredFeatures is the Node's status.declaredFeatures. From 1.36 the scheduler sends a
// pod, and the apiserver accepts a resize, only if the node lists all that it needs.
func DeclaredFeatures() []string {
	return []string{
		"InPlacePodLevelResourcesVerticalScaling",
		"InPlacePodVerticalScalingInitContainers",
		"InPlacePodVerticalScalingMemoryBackedVolumes",
		"RestartAllContainersOnContainerExits",
	}
}

// Undeclared names the features that a pod needs and the Node does not declare. The Node in
// the API is no guide, since an apiserver before 1.36 drops the list.
func Undeclared(pod *v1.Pod) (names []string) {
	info := &types.PodInfo{Spec: &pod.Spec, Status: &pod.Status}
	for _, feature := range features.AllFeatures {
		if feature.InferForScheduling(info) && !slices.Contains(DeclaredFeatures(), feature.Name()) {
			names = append(names, feature.Name())
		}
	}
	return names
}
