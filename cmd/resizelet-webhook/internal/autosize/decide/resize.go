package decide

import (
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/api/autosizeapi"
	"github.com/resizelet/resizelet/actors/core/resources"
)

// Change is a new size for one resource of a container.
type Change struct {
	Container string
	Resource  resources.Resource
	From, To  autosizeapi.Size
	Cause     autosizeapi.Cause
	Usage     int64

	index  int // of the container in Pod.Sizes
	bounds autosizeapi.Bounds
}

func (c Change) grows() bool { return below(c.From, c.To) }

// String reads "memory of container db from 256Mi to 384Mi".
func (c Change) String() string {
	return fmt.Sprintf("%s of container %s from %s to %s", c.Resource, c.Container, describe(c.Resource, c.From), describe(c.Resource, c.To))
}

// Explain is the message of the change's event.
func (c Change) Explain() string {
	verb := "Lowered"
	if c.grows() {
		verb = "Raised"
	}
	text := fmt.Sprintf("%s %s. Cause: %s", verb, c, c.Cause)
	if c.Usage > 0 {
		text += fmt.Sprintf(", with %s in use", rounded(c.Resource, c.Usage))
	}
	return text
}

func describe(r resources.Resource, s size) string {
	request, limit := quantity(r, s.Request), quantity(r, s.Limit)
	switch {
	case s.Limit == 0:
		return "request " + request.String()
	case s.Request == s.Limit:
		return limit.String()
	case s.Request == 0:
		return "limit " + limit.String()
	}
	return fmt.Sprintf("request %s, limit %s", request, limit)
}

// Resize is one patch of pods/resize.
type Resize []Change

// Onto returns the pod's sizes after the resize.
func (resize Resize) Onto(pod *Pod) resources.Pod {
	sizes := pod.Sizes
	sizes.Containers = slices.Clone(sizes.Containers)
	for _, c := range resize {
		pair := &sizes.Containers[c.index].Size[c.Resource]
		*pair = c.To.Onto(*pair)
	}
	return sizes
}

func (resize Resize) same(other Resize) bool {
	return slices.EqualFunc(resize, other, func(a, b Change) bool {
		return a.index == b.index && a.Resource == b.Resource && a.From == b.From && a.To == b.To
	})
}

func (resize Resize) has(r resources.Resource) bool {
	return slices.ContainsFunc(resize, func(c Change) bool { return c.Resource == r })
}

// after is what is left of the resize once a part of it has been stored.
func (resize Resize) after(stored Resize) Resize {
	resize = slices.Clone(resize)
	for i, c := range resize {
		if j := slices.IndexFunc(stored, func(s Change) bool { return s.index == c.index && s.Resource == c.Resource }); j >= 0 {
			resize[i].From = stored[j].To
		}
	}
	return slices.DeleteFunc(resize, func(c Change) bool { return c.From == c.To })
}

// only returns a part of the resize, which like the whole keeps the pod's class.
func (resize Resize) only(pod *Pod, keep func(Change) bool) Resize {
	return slices.DeleteFunc(slices.Clone(resize), func(c Change) bool { return c.From == c.To || !keep(c) }).keepingClass(pod)
}

// attempts are the resize and then its parts, to be tried until one is admitted. A quota
// of CPU must not keep memory from growing, nor a quota of requests a limit.
func (resize Resize) attempts(pod *Pod) []Resize {
	memory := resize.only(pod, func(c Change) bool { return c.Resource == resources.Memory })
	var limits Resize
	for _, c := range memory {
		if c.To.Request = c.From.Request; c.To.Limit > c.From.Limit && pod.class == v1.PodQOSBurstable {
			limits = append(limits, c)
		}
	}
	var attempts []Resize
	for _, part := range []Resize{resize, memory, limits, resize.only(pod, func(c Change) bool { return c.Resource == resources.CPU })} {
		if len(part) > 0 && !slices.ContainsFunc(attempts, part.same) {
			attempts = append(attempts, part)
		}
	}
	return attempts
}

func (resize Resize) priority() Priority {
	priority := Shrink
	for _, c := range resize {
		switch {
		case c.Resource == resources.Memory && (c.grows() || c.Cause.Urgent()):
			return MemoryGrowth
		case c.grows() || c.Cause.Urgent() || c.Cause == autosizeapi.StartupOver:
			priority = CPUGrowth
		}
	}
	return priority
}
