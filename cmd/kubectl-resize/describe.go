package main

import (
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/api/report"
	"github.com/resizelet/resizelet/actors/core/resources"
)

func (c *change) String() string {
	var parts []string
	for _, cc := range c.containers {
		parts = append(parts, cc.String())
	}
	for _, claim := range c.claims {
		parts = append(parts, claim.String())
	}
	if parts == nil {
		return "nothing to undo: the spec has the size in force"
	}
	return strings.Join(parts, "; ")
}

// String goes from the size in force, so that the old size is one to return to.
func (c *containerChange) String() string {
	var parts []string
	for _, r := range resources.All {
		was, asked, after := resources.SizeOf(c.inForce)[r], resources.SizeOf(c.spec.Resources)[r], resources.SizeOf(c.after)[r]
		switch {
		case !was.Same(after):
			parts = append(parts, fmt.Sprintf("%s %s -> %s", r, spell(r, was), spell(r, after)))
		case !asked.Same(after):
			parts = append(parts, fmt.Sprintf("%s stays %s, and %s is withdrawn", r, spell(r, was), spell(r, asked)))
		}
	}
	if len(differing(c.spec.Resources, c.after)) == 0 {
		parts = append(parts, "the spec has that size already")
	}
	if c.restarts() {
		parts = append(parts, "with a restart")
	}
	return c.spec.Name + ": " + strings.Join(parts, ", ")
}

// spell writes one resource as REQUEST:LIMIT.
func spell(r resources.Resource, pair resources.RequestLimit) string {
	figure := func(a resources.Amount) string {
		if !a.Present() {
			return "none"
		}
		return new(r.Quantity(a)).String()
	}
	return figure(pair.Request) + ":" + figure(pair.Limit)
}

// ungranted is a resource of a container whose spec the node has not granted.
type ungranted struct {
	container          string
	resource           resources.Resource
	allocated, desired resources.RequestLimit
}

func (u ungranted) String() string {
	return fmt.Sprintf("%s %s %s -> %s", u.container, u.resource, spell(u.resource, u.allocated), spell(u.resource, u.desired))
}

func ungrantedOf(pod *v1.Pod) (all []ungranted) {
	if condition(pod, v1.PodResizePending) == nil {
		return nil
	}
	allocated, _, _ := resources.Reported(pod)
	for i, c := range resources.Of(pod).Containers {
		for _, r := range resources.All {
			if has := allocated.Containers[i].Size.Only(c.Size)[r]; !has.Same(c.Size[r]) {
				all = append(all, ungranted{c.Name, r, has, c.Size[r]})
			}
		}
	}
	return all
}

// advice goes with an outcome that leaves the spec ahead of the node.
func (c *change) advice(o outcome) (lines []string) {
	if o != deferred && o != infeasible {
		return nil
	}
	earlier := slices.DeleteFunc(ungrantedOf(c.pod), func(u ungranted) bool {
		return c.touches(u.container, u.resource.Name()) || u.desired.Request.Value() <= u.allocated.Request.Value()
	})
	if len(earlier) > 0 {
		lines = append(lines, "A pod's size is granted whole, so this waits behind an earlier resize: "+join(earlier)+".")
	}
	if o == deferred {
		return append(lines, "The new size stays in the pod's spec, and the node applies it once there is room. --undo withdraws it.")
	}
	return append(lines, "The new size stays in the pod's spec. --undo withdraws it.")
}

func join[T fmt.Stringer](all []T) string {
	parts := make([]string, len(all))
	for i, one := range all {
		parts[i] = one.String()
	}
	return strings.Join(parts, ", ")
}

// Conditions keep the kubelet's wording, in bare millicores and bytes, since programs match it.
var (
	shortageMessage = regexp.MustCompile(`^Node didn't have enough (?:resource|capacity): (cpu|memory), requested: (\d{1,18}),(?: used: (\d{1,18}),)? capacity: (\d{1,18})$`)
	bytesInMessage  = regexp.MustCompile(`(limit|usage|headroom) \((\d{1,18})\)`)
)

// withUnits rewrites the message of a resize condition for people.
func withUnits(message string) string {
	number := func(digits string) int64 {
		n, _ := strconv.ParseInt(digits, 10, 64) // none is 0
		return n
	}
	m := shortageMessage.FindStringSubmatch(message)
	if m == nil {
		return bytesInMessage.ReplaceAllStringFunc(message, func(found string) string {
			m := bytesInMessage.FindStringSubmatch(found)
			return fmt.Sprintf("%s (%s)", m[1], report.Memory(number(m[2])))
		})
	}
	name, unit := "memory", report.Memory
	if m[1] == string(v1.ResourceCPU) {
		name, unit = "CPU", report.CPU
	}
	requested, used, capacity := number(m[2]), number(m[3]), number(m[4])
	if m[3] == "" {
		return fmt.Sprintf("The node is too small: the pod would request %s %s, and the whole node has %s.", unit(requested), name, unit(capacity))
	}
	return fmt.Sprintf("The node is %s %s short: the pod would request %s, and other pods hold %s of %s.",
		unit(requested+used-capacity), name, unit(requested), unit(used), unit(capacity))
}
