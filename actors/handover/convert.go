package handover

import (
	v1 "k8s.io/api/core/v1"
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
		granted := record.Sizes{Containers: map[string]record.Size{}}
		for name, size := range entry.ContainerResources {
			granted.Containers[name] = resources.SizeOf(size).Record()
		}
		changes = append(changes, record.Change{UID: uid, Pod: record.Pod{Allocation: &record.Allocation{Sizes: granted}, Progress: progress[uid]}})
	}
	return changes
}

// toEntries is the other way. The kubelet puts an entry in the place of all of a
// container's resources, so each is the spec's with its cpu and memory replaced.
func toEntries(records map[types.UID]record.Pod) (allocated, actuated checkpoint.Entries) {
	allocated, actuated = checkpoint.Entries{}, checkpoint.Entries{}
	for uid, rec := range records {
		if rec.Spec != nil && rec.Allocation != nil {
			allocated[uid], actuated[uid] = entriesOf(rec)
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
func entriesOf(rec record.Pod) (allocated, actuated checkpoint.Entry) {
	allocated.ContainerResources, actuated.ContainerResources = map[string]v1.ResourceRequirements{}, map[string]v1.ResourceRequirements{}
	for i, c := range resources.Stored(rec.Spec, rec.Allocation.Sizes).Containers {
		written, inForce := resources.Spec(rec.Spec, i).Resources, c.Size
		if rec.Progress != nil {
			if instance, ok := rec.Progress.Containers[c.Name]; ok {
				inForce = resources.StoredSize(instance.Actuated).Only(c.Size)
			}
		}
		allocated.ContainerResources[c.Name], actuated.ContainerResources[c.Name] = c.Size.Onto(written), inForce.Onto(written)
	}
	return allocated, actuated
}
