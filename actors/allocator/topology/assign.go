package topology

import (
	"fmt"
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/cpuset"

	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/store/record"
)

// Request is a pod at the size that it asks for, and what it can choose from.
type Request struct {
	Spec  *v1.Pod
	Sizes resources.Pod
	// Has is the pod's assignments so far. Devices, memory nodes and first CPUs are kept.
	Has record.Assignments
	// Held is the pod's exclusive CPUs, with those that it is still leaving.
	Held cpuset.CPUSet
	// Taken is what all other pods have, or are still leaving.
	Taken []record.Assignment
	// Devices has those of each resource that is a device plugin's.
	Devices map[v1.ResourceName][]Device
	// Prefer, if set, may say which devices go best together.
	Prefer func(Choice) []string
}

// Refusal is why a pod cannot be assigned what it needs now.
type Refusal struct {
	// Reason and Message are the kubelet's for a new pod.
	Reason, Message string
	// Cause says the same in terms that suit a resize.
	Cause string
	// Infeasible means that the size is wrong for this node, whatever is free.
	Infeasible bool
}

func shortage(format string, args ...any) *Refusal {
	cause := fmt.Sprintf(format, args...)
	return &Refusal{Reason: "UnexpectedAdmissionError", Message: "Allocate failed: " + cause, Cause: "The node cannot assign it now: " + cause}
}

// Applies reports whether Assign could give the pod anything.
func (a *Assigner) Applies(r Request) bool {
	return (a.CPU != nil || a.Memory != nil || len(r.Devices) > 0 || len(r.Has) > 0) && len(a.containersOf(r)) > 0
}

// Assign returns all of a pod's assignments at its new size.
func (a *Assigner) Assign(r Request) (record.Assignments, *Refusal) {
	p := &picker{Assigner: a, request: r, containers: a.containersOf(r), given: record.Assignments{}}
	// Init containers go last and reuse what the rest have, so that the pod takes no
	// more than the scheduler has counted.
	slices.SortStableFunc(p.containers, func(x, y container) int { return first(x.Role != resources.Init, y.Role != resources.Init) })
	for _, c := range p.containers {
		if a.CPU != nil && a.CPU.FullCores && c.cpus%a.threadsPerCore() != 0 {
			cause := fmt.Sprintf("container %s asks for %d CPUs, and only whole cores of %d are given", c.Name, c.cpus, a.threadsPerCore())
			return nil, &Refusal{Reason: reasonSMT, Message: "SMT Alignment Error: " + cause, Cause: "The size is not aligned: " + cause, Infeasible: true}
		}
		p.given[c.Name] = p.kept(c)
	}
	groups := slices.Chunk(p.containers, 1)
	if a.Scope == PodScope {
		groups = slices.Chunk(p.containers, max(len(p.containers), 1))
	}
	for group := range groups {
		nodes, refusal := p.align(group)
		if refusal == nil {
			refusal = p.fill(group, nodes)
		}
		if refusal != nil {
			return nil, refusal
		}
	}
	return p.given, nil
}

// picker is an Assign under way.
type picker struct {
	*Assigner
	request    Request
	containers []container
	given      record.Assignments
}

// kept is what a container keeps whatever else happens. An init container's CPUs and
// bytes follow those that it reuses.
func (p *picker) kept(c container) record.Assignment {
	has := p.request.Has[c.Name]
	kept := record.Assignment{Devices: has.Devices}
	if c.Role != resources.Init {
		kept.CPUs = slices.Clone(has.CPUs[:min(len(has.CPUs), c.cpus)])
	}
	if len(c.memory) > 0 {
		kept.MemoryNodes = has.MemoryNodes
	}
	return kept
}

// align chooses the NUMA nodes for a group of containers; none means any.
func (p *picker) align(group []container) (cpuset.CPUSet, *Refusal) {
	if !p.Aligns() {
		return cpuset.New(), nil
	}
	// Containers may always stay on their nodes, or a shrink could be refused for being too wide.
	own := p.nodesInUse(group)
	if !own.IsEmpty() && p.fits(group, own) {
		return own, nil
	}
	widths := p.widths(peak(group))
	if len(widths) == 0 {
		return cpuset.New(), nil // devices that have no NUMA node
	}
	// Nodes that the pod is on go first, so that an init container finds something to reuse.
	sets, pods := slices.Clone(p.nodeSets), p.nodesInUse(p.containers)
	slices.SortStableFunc(sets, func(x, y cpuset.CPUSet) int {
		if x.Size() != y.Size() {
			return x.Size() - y.Size()
		}
		return y.Intersection(pods).Size() - x.Intersection(pods).Size()
	})
	for _, nodes := range sets {
		// The kubelet admits a pod again after a handback, and demands this of it.
		preferred := slices.Min(widths) == nodes.Size() && slices.Max(widths) == nodes.Size()
		allowed := p.Policy == BestEffort || preferred && (p.Policy == Restricted || nodes.Size() == 1)
		if allowed && own.IsSubsetOf(nodes) && p.fits(group, nodes) {
			return nodes, nil
		}
	}
	if p.Policy == BestEffort {
		return cpuset.New(), nil
	}
	return cpuset.New(), &Refusal{
		Reason: "TopologyAffinityError", Message: "Resources cannot be allocated with Topology locality",
		Cause: fmt.Sprintf("The node cannot assign it now: no NUMA nodes that the topology policy %s allows have enough free for container %s", p.Policy, group[0].Name),
	}
}

// widths has, for each resource that can be aligned, the fewest NUMA nodes that would be enough if all were free.
func (p *picker) widths(d demand) (widths []int) {
	if d.cpus > 0 {
		widths = append(widths, p.narrowest(func(nodes cpuset.CPUSet) bool { return p.onNodes(p.all, nodes).Size() >= d.cpus }))
	}
	if len(d.memory) > 0 {
		widths = append(widths, p.narrowest(func(nodes cpuset.CPUSet) bool {
			return !slices.ContainsFunc(names(d.memory), func(name v1.ResourceName) bool { return p.memoryOf(nodes, name) < d.memory[name] })
		}))
	}
	for name, n := range d.devices {
		if all := p.request.Devices[name]; slices.ContainsFunc(all, func(d Device) bool { return len(d.Nodes) > 0 }) {
			widths = append(widths, p.narrowest(func(nodes cpuset.CPUSet) bool { return int64(len(devicesOn(all, nodes))) >= n }))
		}
	}
	return widths
}

func (p *picker) nodesInUse(group []container) (nodes cpuset.CPUSet) {
	for _, c := range group {
		a := p.given[c.Name]
		nodes = nodes.Union(p.nodesOf(a.CPUs), cpuset.New(a.MemoryNodes...))
		for name, ids := range a.Devices {
			for _, d := range p.request.Devices[name] {
				// A device on several nodes is near enough on any one.
				if slices.Contains(ids, d.ID) && len(d.Nodes) > 0 && !slices.ContainsFunc(d.Nodes, nodes.Contains) {
					nodes = nodes.Union(cpuset.New(d.Nodes[0]))
				}
			}
		}
	}
	return nodes
}

func (p *picker) fits(group []container, nodes cpuset.CPUSet) bool {
	trial := *p
	trial.given, trial.request.Prefer = maps.Clone(p.given), nil
	return trial.fill(group, nodes) == nil
}

// fill gives each container what it lacks, from these NUMA nodes or, with none, from any.
func (p *picker) fill(group []container, nodes cpuset.CPUSet) *Refusal {
	for _, c := range group {
		a := p.given[c.Name]
		for _, pick := range []func(container, cpuset.CPUSet, *record.Assignment) *Refusal{p.pickCPUs, p.pickMemory, p.pickDevices} {
			if refusal := pick(c, nodes, &a); refusal != nil {
				return refusal
			}
		}
		p.given[c.Name] = a
	}
	return nil
}

// siblings splits the pod's other assignments into those of containers that may run
// beside c, and those that c can reuse.
func (p *picker) siblings(c container) (beside, reusable []record.Assignment) {
	for _, other := range p.containers {
		switch {
		case other.Name == c.Name:
		case c.Role == resources.Init && (other.Role != resources.Sidecar || other.index > c.index),
			other.Role == resources.Init && (c.Role != resources.Sidecar || c.index > other.index):
			reusable = append(reusable, p.given[other.Name])
		default:
			beside = append(beside, p.given[other.Name])
		}
	}
	return beside, reusable
}
