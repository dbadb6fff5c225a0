package handover

import (
	"cmp"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/cri/podspec"
	"github.com/resizelet/resizelet/store/checkpoint"
	"github.com/resizelet/resizelet/store/record"
)

// toRecords turns the kubelet's entries into the store's. The kubelet knows an
// actuated size by the container's name, and the store by the instance that has it.
func toRecords(allocated, actuated checkpoint.Entries, running []*runtimeapi.Container) []record.Change {
	progress := map[types.UID]*record.Progress{}
	for _, c := range running {
		owner := podspec.OwnerOf(c.GetLabels())
		size, ok := actuated[owner.UID].ContainerResources[owner.Container]
		if !ok {
			continue
		}
		if progress[owner.UID] == nil {
			progress[owner.UID] = &record.Progress{Containers: map[string]record.Container{}}
		}
		progress[owner.UID].Containers[owner.Container] = record.Container{ID: c.GetId(), Actuated: resources.SizeOf(size).Record()}
	}
	var changes []record.Change
	for uid, entry := range allocated {
		changes = append(changes, record.Change{UID: uid, Pod: record.Pod{Allocation: &record.Allocation{Sizes: sizesOf(entry)}, Progress: progress[uid]}})
	}
	return changes
}

func sizesOf(entry checkpoint.Entry) record.Sizes {
	sizes := record.Sizes{Containers: map[string]record.Size{}, Volumes: map[string]resource.Quantity{}}
	for name, size := range entry.ContainerResources {
		sizes.Containers[name] = resources.SizeOf(size).Record()
	}
	if entry.PodLevelResources != nil {
		sizes.Pod = resources.SizeOf(*entry.PodLevelResources).Record()
	}
	for name, limit := range entry.EmptyDirVolumeLimits {
		if limit != nil {
			sizes.Volumes[name] = *limit
		}
	}
	return sizes
}

// toEntries is the other way. The kubelet puts an entry in the place of all of a
// container's resources, so each is the spec's with its cpu and memory replaced.
func toEntries(records map[types.UID]record.Pod, format checkpoint.Format) (allocated, actuated checkpoint.Entries) {
	allocated, actuated = checkpoint.Entries{}, checkpoint.Entries{}
	for uid, rec := range records {
		if rec.Spec != nil && rec.Allocation != nil {
			allocated[uid], actuated[uid] = entriesOf(rec, format)
		}
	}
	return allocated, actuated
}

func keep(into, from checkpoint.Entries, wanted func(types.UID) bool) {
	for uid, entry := range from {
		if wanted(uid) {
			into[uid] = entry
		}
	}
}

// entriesOf gives every container an actuated size: the kubelet would resize, and
// perhaps restart, a running one that has none.
func entriesOf(rec record.Pod, format checkpoint.Format) (allocated, actuated checkpoint.Entry) {
	allocated.ContainerResources, actuated.ContainerResources = map[string]v1.ResourceRequirements{}, map[string]v1.ResourceRequirements{}
	granted := resources.Stored(rec.Spec, rec.Allocation.Sizes)
	progress := cmp.Or(rec.Progress, &record.Progress{})
	settled := progress.BlockedSince.IsZero()
	for i, c := range granted.Containers {
		written, target := resources.Spec(rec.Spec, i).Resources, c.Size
		if format == checkpoint.PodLevel {
			target = granted.Effective(i)
		}
		inForce := target
		if instance, ok := progress.Containers[c.Name]; ok {
			inForce = resources.StoredSize(instance.Actuated).Only(target)
		}
		settled = settled && inForce.Same(target)
		allocated.ContainerResources[c.Name], actuated.ContainerResources[c.Name] = c.Size.Onto(written), inForce.Onto(written)
	}
	if format != checkpoint.PodLevel {
		return allocated, actuated
	}
	if written := rec.Spec.Spec.Resources; written != nil {
		allocated.PodLevelResources = new(granted.PodLevel.Onto(*written))
		// Only the kernel knows how far the pod's cgroup has got. With no entry, the kubelet sets it.
		if settled {
			actuated.PodLevelResources = allocated.PodLevelResources
		}
	}
	allocated.EmptyDirVolumeLimits = map[string]*resource.Quantity{}
	for name, limit := range granted.Volumes {
		allocated.EmptyDirVolumeLimits[name] = new(resources.Memory.Quantity(limit))
	}
	actuated.EmptyDirVolumeLimits = allocated.EmptyDirVolumeLimits
	return allocated, actuated
}
