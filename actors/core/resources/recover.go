package resources

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/resizelet/resizelet/store/record"
)

// Record is the size in the store's format.
func (s Size) Record() record.Size {
	stored := func(r Resource, a Amount) *resource.Quantity {
		if !a.Present() {
			return nil
		}
		return new(r.Quantity(a))
	}
	return record.Size{
		CPURequest: stored(CPU, s[CPU].Request), CPULimit: stored(CPU, s[CPU].Limit),
		MemoryRequest: stored(Memory, s[Memory].Request), MemoryLimit: stored(Memory, s[Memory].Limit),
	}
}

// StoredSize is the inverse of Size.Record.
func StoredSize(rec record.Size) Size {
	amount := func(r Resource, q *resource.Quantity) Amount {
		if q == nil {
			return Amount{}
		}
		return r.AmountOf(*q)
	}
	return Size{
		CPU:    {amount(CPU, rec.CPURequest), amount(CPU, rec.CPULimit)},
		Memory: {amount(Memory, rec.MemoryRequest), amount(Memory, rec.MemoryLimit)},
	}
}

// Record is the pod's sizes in the store's format.
func (p Pod) Record() record.Sizes {
	rec := record.Sizes{Containers: make(map[string]record.Size, len(p.Containers)), Pod: p.PodLevel.Record()}
	for _, c := range p.Containers {
		rec.Containers[c.Name] = c.Size.Record()
	}
	if len(p.Volumes) > 0 {
		rec.Volumes = map[string]resource.Quantity{}
		for name, limit := range p.Volumes {
			rec.Volumes[name] = Memory.Quantity(limit)
		}
	}
	return rec
}

// Stored is the inverse of Pod.Record. The spec supplies the containers' order
// and roles, and the size of any that the record lacks.
func Stored(pod *v1.Pod, rec record.Sizes) Pod {
	p := Of(pod)
	for i, c := range p.Containers {
		if size, ok := rec.Containers[c.Name]; ok {
			p.Containers[i].Size = StoredSize(size)
		}
	}
	p.PodLevel = StoredSize(rec.Pod)
	for name := range p.Volumes {
		if limit, ok := rec.Volumes[name]; ok {
			p.Volumes[name] = Memory.AmountOf(limit)
		}
	}
	return p
}

// Reported recovers a pod's allocation, and the requests reserved for it, from its
// status in the API. It is the last resort for a pod that has no record, and
// gives false if nothing shows that it was admitted: one that waits has a status too.
//
// Status has no allocated limits. While a resize waits they are taken to be the
// ones in force; otherwise the spec is what was granted, or is about to be.
func Reported(pod *v1.Pod) (allocated Pod, reserved Requests, ok bool) {
	statuses := slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
	allocated, inForce := Of(pod), Of(pod)
	for i, c := range allocated.Containers {
		at := slices.IndexFunc(statuses, func(s v1.ContainerStatus) bool { return s.Name == c.Name })
		if at < 0 || statuses[at].Resources == nil {
			continue
		}
		inForce.Containers[i].Size = SizeOf(*statuses[at].Resources)
		granted := SizeOf(v1.ResourceRequirements{Requests: statuses[at].AllocatedResources})
		for _, r := range All {
			granted[r].Limit = inForce.Containers[i].Size[r].Limit
			if granted[r].Bound() < granted[r].Request.value {
				granted[r].Limit = granted[r].Request // granted, and not yet in force
			}
		}
		allocated.Containers[i].Size = granted
	}
	admitted := slices.ContainsFunc(statuses, func(s v1.ContainerStatus) bool { return s.ContainerID != "" || len(s.AllocatedResources) > 0 })
	waiting := slices.ContainsFunc(pod.Status.Conditions, func(c v1.PodCondition) bool { return c.Type == v1.PodResizePending })
	if spec := Of(pod); !waiting && spec.Total().Requests() == allocated.Total().Requests() {
		allocated = spec
	}
	return allocated, allocated.Total().Requests().Max(inForce.Total().Requests()), admitted
}
