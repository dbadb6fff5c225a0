package topology

import (
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/resources"
)

// demand is what one container must be assigned, or several together.
type demand struct {
	cpus    int
	memory  Bytes
	devices map[v1.ResourceName]int64
}

// container is one of the pod's, with its place in the spec.
type container struct {
	resources.Container
	index int
	demand
}

func (d demand) empty() bool { return d.cpus+len(d.memory)+len(d.devices) == 0 }

func (a *Assigner) containersOf(r Request) (all []container) {
	pinned := resources.Pinnable(r.Spec)
	for i, c := range r.Sizes.Containers {
		d := demand{memory: Bytes{}, devices: map[v1.ResourceName]int64{}}
		if pinned && a.CPU != nil {
			d.cpus = c.Size.WholeCPUs()
		}
		if pinned && a.Memory != nil {
			d.memory[v1.ResourceMemory] = c.Size[resources.Memory].Request.Value()
		}
		for name, amount := range resources.Spec(r.Spec, i).Resources.Limits {
			switch _, plugin := r.Devices[name]; {
			case amount.IsZero():
			case plugin || len(r.Has[c.Name].Devices[name]) > 0:
				d.devices[name] = amount.Value()
			case pinned && a.Memory != nil && strings.HasPrefix(string(name), v1.ResourceHugePagesPrefix):
				d.memory[name] = amount.Value()
			}
		}
		if !d.empty() {
			all = append(all, container{c, i, d})
		}
	}
	return all
}

// peak is the most that the containers need at one time.
func peak(all []container) demand {
	lasting := demand{memory: Bytes{}, devices: map[v1.ResourceName]int64{}}
	most := demand{memory: Bytes{}, devices: map[v1.ResourceName]int64{}}
	for _, c := range slices.SortedFunc(slices.Values(all), func(a, b container) int { return a.index - b.index }) {
		now := demand{lasting.cpus + c.cpus, plus(lasting.memory, c.memory), plus(lasting.devices, c.devices)}
		if c.Role != resources.Init {
			lasting = now
		}
		most.cpus = max(most.cpus, now.cpus)
		raise(most.memory, now.memory)
		raise(most.devices, now.devices)
	}
	return most
}

func plus(a, b map[v1.ResourceName]int64) map[v1.ResourceName]int64 {
	sum := maps.Clone(a)
	for name, n := range b {
		sum[name] += n
	}
	return sum
}

func raise(most, to map[v1.ResourceName]int64) {
	for name, n := range to {
		most[name] = max(most[name], n)
	}
}

func names(amounts map[v1.ResourceName]int64) []v1.ResourceName {
	return slices.Sorted(maps.Keys(amounts))
}
