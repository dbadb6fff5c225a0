package topology

import (
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/cpuset"

	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/store/record"
)

const reasonSMT = "SMTAlignmentError"

func cpusOf(all []record.Assignment) cpuset.CPUSet {
	var ids []int
	for _, a := range all {
		ids = append(ids, a.CPUs...)
	}
	return cpuset.New(ids...)
}

func (p *picker) pickCPUs(c container, nodes cpuset.CPUSet, a *record.Assignment) *Refusal {
	if len(a.CPUs) == c.cpus {
		return nil
	}
	beside, reusable := p.siblings(c)
	free := p.allocatable.Difference(cpusOf(p.request.Taken)).Difference(cpusOf(beside))
	if !nodes.IsEmpty() {
		free = p.onNodes(free, nodes)
	}
	// CPUs that the pod has already need nobody to leave them.
	for _, from := range []cpuset.CPUSet{cpusOf(reusable), p.request.Held, free} {
		if from = from.Intersection(free); p.CPU.FullCores {
			from = p.fullCores(from)
		}
		a.CPUs = p.pack(a.CPUs, from, c.cpus)
	}
	if len(a.CPUs) == c.cpus {
		return nil
	}
	refusal := shortage("container %s needs %d exclusive CPUs, and can have %d", c.Name, c.cpus, len(a.CPUs))
	if p.CPU.FullCores {
		refusal.Reason = reasonSMT
	}
	return refusal
}

func (p *picker) pickMemory(c container, nodes cpuset.CPUSet, a *record.Assignment) *Refusal {
	if len(c.memory) == 0 {
		return nil
	}
	sets := p.nodeSets
	switch {
	case a.MemoryNodes != nil:
		sets = []cpuset.CPUSet{cpuset.New(a.MemoryNodes...)}
	case !nodes.IsEmpty():
		sets = []cpuset.CPUSet{nodes}
	case len(a.CPUs) > 0: // no policy asks for it, but near memory costs nothing
		sets = append([]cpuset.CPUSet{p.nodesOf(a.CPUs[:1])}, sets...)
	}
	for _, set := range sets {
		if bytes, ok := p.memoryFrom(c, set, a.MemoryNodes != nil); ok {
			a.MemoryNodes, a.Memory = set.List(), bytes
			return nil
		}
	}
	if a.MemoryNodes != nil {
		return shortage("NUMA nodes %s, which container %s is on, have too little free memory", sets[0], c.Name)
	}
	return shortage("no NUMA nodes have enough free memory for container %s", c.Name)
}

// memoryFrom returns what the container would take of a set of nodes, if that has room.
func (p *picker) memoryFrom(c container, nodes cpuset.CPUSet, has bool) (Bytes, bool) {
	beside, reusable := p.siblings(c)
	siblings := slices.Concat(beside, reusable)
	if !has && (overlaps(p.request.Taken, nodes) || overlaps(siblings, nodes)) {
		return nil, false
	}
	bytes := Bytes{}
	for name, need := range c.memory {
		if c.Role == resources.Init {
			need = max(need-memoryOn(reusable, nodes, name), 0)
		}
		bytes[name] = need
		pod, before := need+memoryOn(siblings, nodes, name), memoryOn(slices.Collect(maps.Values(p.request.Has)), nodes, name)
		if pod > before && pod+memoryOn(p.request.Taken, nodes, name) > p.memoryOf(nodes, name) {
			return nil, false
		}
	}
	return bytes, true
}

// Device is one that a plugin lists.
type Device struct {
	ID string
	// Nodes are its NUMA nodes. With none it is near to all.
	Nodes   []int
	Healthy bool
}

// Choice is a question for a device plugin: which Size of Available, with all of MustInclude?
type Choice struct {
	Container              string
	Resource               v1.ResourceName
	Available, MustInclude []string
	Size                   int
}

func devicesOn(all []Device, nodes cpuset.CPUSet) []Device {
	return slices.DeleteFunc(slices.Clone(all), func(d Device) bool {
		return !nodes.IsEmpty() && len(d.Nodes) > 0 && !slices.ContainsFunc(d.Nodes, nodes.Contains)
	})
}

func hasDevice(all []record.Assignment, name v1.ResourceName, id string) bool {
	return slices.ContainsFunc(all, func(a record.Assignment) bool { return slices.Contains(a.Devices[name], id) })
}

func (p *picker) pickDevices(c container, nodes cpuset.CPUSet, a *record.Assignment) *Refusal {
	beside, reusable := p.siblings(c)
	for _, name := range names(c.devices) {
		if len(a.Devices[name]) > 0 {
			continue
		}
		choice := Choice{Container: c.Name, Resource: name, Size: int(c.devices[name])}
		for _, d := range devicesOn(p.request.Devices[name], nodes) {
			if !d.Healthy || hasDevice(p.request.Taken, name, d.ID) || hasDevice(beside, name, d.ID) {
				continue
			}
			if choice.Available = append(choice.Available, d.ID); hasDevice(reusable, name, d.ID) && len(choice.MustInclude) < choice.Size {
				choice.MustInclude = append(choice.MustInclude, d.ID)
			}
		}
		if len(choice.Available) < choice.Size {
			return shortage("container %s needs %d of %s, and %d are healthy and free", c.Name, choice.Size, name, len(choice.Available))
		}
		devices := map[v1.ResourceName][]string{name: p.choose(choice)}
		maps.Copy(devices, a.Devices)
		a.Devices = devices
	}
	return nil
}

// choose takes of the plugin's answer only what was on offer.
func (p *picker) choose(choice Choice) (ids []string) {
	var preferred []string
	if p.request.Prefer != nil && len(choice.MustInclude) < choice.Size && choice.Size < len(choice.Available) {
		preferred = p.request.Prefer(choice)
	}
	for _, id := range slices.Concat(choice.MustInclude, preferred, choice.Available) {
		if len(ids) < choice.Size && slices.Contains(choice.Available, id) && !slices.Contains(ids, id) {
			ids = append(ids, id)
		}
	}
	return ids
}
