package resources

import (
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/podutil"
)

// Role is a container's part in its pod's life, and so in its pod's sum.
type Role uint8

// The roles. An ephemeral container has no size.
const (
	Regular Role = iota
	Init
	Sidecar
	Ephemeral
)

// Container is one container's part of a Pod.
type Container struct {
	Name string
	Role Role
	Size Size
}

// Pod is all of a pod that a resize can change. It is a value: nothing changes
// a Pod's slice or map once it is built.
type Pod struct {
	Containers []Container       // init containers and sidecars in order, then the rest
	PodLevel   Size              // spec.resources
	Overhead   Requests          // never changes, but is part of every sum
	Volumes    map[string]Amount // the sizeLimit of each memory emptyDir that has one
}

// Of reads the sizes out of a pod's spec.
func Of(pod *v1.Pod) Pod {
	spec := &pod.Spec
	p := Pod{Overhead: RequestsOf(spec.Overhead), Containers: make([]Container, 0, len(spec.InitContainers)+len(spec.Containers))}
	for i := range spec.InitContainers {
		c, role := &spec.InitContainers[i], Init
		if podutil.IsSidecar(c) {
			role = Sidecar
		}
		p.Containers = append(p.Containers, Container{c.Name, role, SizeOf(c.Resources)})
	}
	for i := range spec.Containers {
		c := &spec.Containers[i]
		p.Containers = append(p.Containers, Container{c.Name, Regular, SizeOf(c.Resources)})
	}
	if spec.Resources != nil {
		p.PodLevel = SizeOf(*spec.Resources)
	}
	for i := range spec.Volumes {
		if dir := spec.Volumes[i].EmptyDir; dir != nil && dir.Medium == v1.StorageMediumMemory && dir.SizeLimit != nil {
			if p.Volumes == nil {
				p.Volumes = map[string]Amount{}
			}
			p.Volumes[spec.Volumes[i].Name] = Memory.AmountOf(*dir.SizeLimit)
		}
	}
	return p
}

// Onto returns the pod with these sizes in its spec. The result shares all that
// it does not change with pod.
func (p Pod) Onto(pod *v1.Pod) *v1.Pod {
	out := *pod
	spec := &out.Spec
	spec.InitContainers, spec.Containers = slices.Clone(spec.InitContainers), slices.Clone(spec.Containers)
	for i, c := range p.Containers {
		target := Spec(&out, i)
		target.Resources = c.Size.Onto(target.Resources)
	}
	if spec.Resources != nil {
		spec.Resources = new(p.PodLevel.Onto(*spec.Resources))
	}
	spec.Volumes = slices.Clone(spec.Volumes)
	for i := range spec.Volumes {
		if limit, ok := p.Volumes[spec.Volumes[i].Name]; ok && spec.Volumes[i].EmptyDir != nil {
			dir := *spec.Volumes[i].EmptyDir
			dir.SizeLimit = new(Memory.Quantity(limit))
			spec.Volumes[i].EmptyDir = &dir
		}
	}
	return &out
}

// Spec returns a pod's i'th container, counting as Pod.Containers does and then
// on through the ephemeral ones.
func Spec(pod *v1.Pod, i int) *v1.Container {
	if i < len(pod.Spec.InitContainers) {
		return &pod.Spec.InitContainers[i]
	}
	if i -= len(pod.Spec.InitContainers); i < len(pod.Spec.Containers) {
		return &pod.Spec.Containers[i]
	}
	return (*v1.Container)(&pod.Spec.EphemeralContainers[i-len(pod.Spec.Containers)].EphemeralContainerCommon)
}

// Equal reports whether two pods' sizes are written alike.
func (p Pod) Equal(q Pod) bool {
	return slices.Equal(p.Containers, q.Containers) && p.PodLevel == q.PodLevel && maps.Equal(p.Volumes, q.Volumes)
}

// Effective is the size of the i'th container's cgroup: a container with no
// limit of its own runs under its pod's.
func (p Pod) Effective(i int) Size {
	s := p.Containers[i].Size
	for _, r := range All {
		if s[r].Limit.value == 0 && p.PodLevel[r].Limit.value != 0 {
			s[r].Limit = p.PodLevel[r].Limit
		}
	}
	return s
}

// Total is the size of the pod's cgroup, and its requests are what the pod
// takes of the node.
func (p Pod) Total() Size {
	var total Size
	for _, r := range All {
		total[r] = p.TotalWith(r, func(i int) RequestLimit { return p.Containers[i].Size[r] })
	}
	return total
}

// TotalWith is one resource of Total, were the containers of other sizes. A
// resize passes through mixtures of old and new that no spec describes.
func (p Pod) TotalWith(r Resource, pair func(i int) RequestLimit) RequestLimit {
	var request, limit peak
	unlimited := false
	for i, c := range p.Containers {
		size := pair(i)
		request.add(c.Role, size.Request.value)
		limit.add(c.Role, size.Limit.value)
		unlimited = unlimited || size.Limit.value == 0
	}
	total := RequestLimit{Request: Exactly(request.value() + p.Overhead[r])}
	if level := p.PodLevel[r].Request; level.Present() {
		total.Request = Exactly(level.value + p.Overhead[r])
	}
	if level := p.PodLevel[r].Limit; level.value != 0 {
		total.Limit = Exactly(level.value + p.Overhead[r])
	} else if !unlimited {
		total.Limit = Exactly(limit.value() + p.Overhead[r])
	}
	return total
}

// peak is the most that a pod's containers take at one time: all that stay
// running, or an init container with the sidecars started before it.
type peak struct{ lasting, initialising int64 }

func (p *peak) add(role Role, n int64) {
	if role == Init {
		p.initialising = max(p.initialising, p.lasting+n)
	} else {
		p.lasting += n
	}
}

func (p *peak) value() int64 { return max(p.lasting, p.initialising) }

// QOS is the pod's class: the apiserver's word for it, or for a static pod what
// the apiserver would say.
func QOS(pod *v1.Pod) v1.PodQOSClass {
	if pod.Status.QOSClass != "" {
		return pod.Status.QOSClass
	}
	p := Of(pod)
	judged := p.Containers
	if p.PodLevel != (Size{}) {
		judged = []Container{{Size: p.PodLevel}}
	}
	sized, guaranteed := false, true
	for _, c := range judged {
		for _, pair := range c.Size {
			sized = sized || !pair.Same(RequestLimit{})
			guaranteed = guaranteed && pair.Limit.value != 0 && pair.Limit.value == pair.Request.value
		}
	}
	switch {
	case !sized:
		return v1.PodQOSBestEffort
	case guaranteed:
		return v1.PodQOSGuaranteed
	default:
		return v1.PodQOSBurstable
	}
}

// Pinnable reports whether the static CPU and memory policies apply to a pod.
func Pinnable(pod *v1.Pod) bool {
	return QOS(pod) == v1.PodQOSGuaranteed && (pod.Spec.Resources == nil || SizeOf(*pod.Spec.Resources) == Size{})
}
