package eviction

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/resizelet/resizelet/actors/stats"
)

// hasStorageLimit says whether the pod's disk use needs watching. A volume in
// memory does not: the size of its tmpfs holds it.
func hasStorageLimit(pod *v1.Pod) bool {
	limited := func(c v1.Container) bool { return positive(c.Resources.Limits.StorageEphemeral()) }
	return slices.ContainsFunc(pod.Spec.Containers, limited) ||
		slices.ContainsFunc(pod.Spec.InitContainers, limited) ||
		slices.ContainsFunc(pod.Spec.Volumes, limitedOnDisk)
}

func limitedOnDisk(v v1.Volume) bool {
	return v.EmptyDir != nil && v.EmptyDir.Medium == v1.StorageMediumDefault && positive(v.EmptyDir.SizeLimit)
}

// The kubelet's names for a pod's own limits, where it counts evictions by signal.
const (
	emptyDirLimit  = "emptydirfs.limit"
	podLimit       = "ephemeralpodfs.limit"
	containerLimit = "ephemeralcontainerfs.limit"
)

// overLimit names the first of its own storage limits that the pod has passed, if any.
func overLimit(pod *v1.Pod, storage stats.Storage, separateImageFS bool) (message, limit string) {
	for _, v := range pod.Spec.Volumes {
		if limitedOnDisk(v) && exceeds(storage.Volumes[v.Name].Bytes, v.EmptyDir.SizeLimit) {
			return fmt.Sprintf("Usage of EmptyDir volume %q exceeds the limit %q. ", v.Name, format(v.EmptyDir.SizeLimit)), emptyDirLimit
		}
	}
	limits := resourcehelper.PodLimits(pod, resourcehelper.PodResourcesOptions{})
	if limit := limits.StorageEphemeral(); exceeds(storage.Ephemeral().Bytes, limit) {
		return fmt.Sprintf("Pod ephemeral local storage usage exceeds the total limit of containers %s. ", format(limit)), podLimit
	}
	onNodeFS := onDisk(pod, nodeFSBytes, storage, separateImageFS).usedBy
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		if limit := c.Resources.Limits.StorageEphemeral(); exceeds(onNodeFS[c.Name], limit) {
			return fmt.Sprintf("Container %s exceeded its local ephemeral storage limit %q. ", c.Name, format(limit)), containerLimit
		}
	}
	return "", ""
}

func positive(q *resource.Quantity) bool { return q != nil && q.Sign() > 0 }

func exceeds(used int64, limit *resource.Quantity) bool {
	return positive(limit) && used > limit.Value()
}

// format prints a copy, since String caches its result in the shared snapshot.
func format(q *resource.Quantity) string {
	own := q.DeepCopy()
	return own.String()
}
