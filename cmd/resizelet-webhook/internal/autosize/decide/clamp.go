package decide

import (
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/api/autosizeapi"
	"github.com/resizelet/resizelet/actors/core/resources"
)

// unit is the least step of each resource, and the precision of a status.
var unit = [...]int64{resources.CPU: 1, resources.Memory: 1 << 20}

// clamp is as much of the node's needs as the settings allow.
func clamp(pod *Pod, settings autosizeapi.Settings) (resize Resize) {
	if settings.Mode != autosizeapi.Auto {
		return nil
	}
	for i, c := range pod.containers {
		name := pod.Sizes.Containers[i].Name
		allowed, sized := settings.Containers[name]
		if !sized || !c.current {
			continue
		}
		for _, r := range resources.All {
			report, from := c.report.Of(r), pod.size(i, r)
			bounds := boundsFor(allowed, r, report.Cause, c.ready)
			if bounds.Max == 0 {
				continue
			}
			to := size{Request: toward(from.Request, report.Need.Request, bounds), Limit: toward(from.Limit, report.Need.Limit, bounds)}
			if step := c.report.CPUStep; r == resources.CPU && step != 0 {
				to = size{Request: inSteps(from.Request, to.Request, step), Limit: inSteps(from.Limit, to.Limit, step)}
			}
			resize = append(resize, Change{
				index: i, bounds: bounds, Container: name, Resource: r,
				From: from, To: consistent(from, to, bounds, pod.class), Cause: report.Cause, Usage: report.Usage,
			})
		}
	}
	return resize.only(pod, func(c Change) bool { return c.mayRestart(pod) })
}

// boundsFor widens the bounds of CPU for a boost, and for its end.
func boundsFor(settings autosizeapi.ContainerSettings, r resources.Resource, cause autosizeapi.Cause, ready bool) autosizeapi.Bounds {
	bounds := *settings.Of(r)
	switch {
	case r != resources.CPU || settings.StartupCPU == 0:
	case cause == autosizeapi.Startup && !ready:
		bounds.Max = max(bounds.Max, settings.StartupCPU)
	case cause == autosizeapi.StartupOver && bounds.Max == 0:
		bounds.Max = 1 // so it can only come down
	}
	return bounds
}

// toward moves a figure to what is wanted, but not out of bounds, nor further out than it
// is. A figure that the container lacks is not added.
func toward(from, wanted int64, bounds autosizeapi.Bounds) int64 {
	if from == 0 || wanted == 0 {
		return from
	}
	return min(max(wanted, min(bounds.Min, from)), max(bounds.Max, from))
}

// inSteps goes as far towards a figure as whole steps do. A fraction would cost a container
// its exclusive CPUs.
func inSteps(from, to, step int64) int64 { return from + (to-from)/step*step }

// consistent keeps a request that must stay, no request above its limit, and the two
// equal in a Guaranteed pod.
func consistent(from, to size, bounds autosizeapi.Bounds, class v1.PodQOSClass) size {
	switch {
	case class == v1.PodQOSGuaranteed && bounds.KeepRequest:
		return from
	case class == v1.PodQOSGuaranteed:
		to.Request = to.Limit
	case bounds.KeepRequest:
		if to.Request = from.Request; to.Limit != 0 {
			to.Limit = max(to.Limit, to.Request)
		}
	case to.Limit != 0:
		to.Request = min(to.Request, to.Limit)
	}
	return to
}

// mayRestart reports whether a change restarts no container, or one that was just killed
// for lack of memory. It may also take back a part of such growth that has not happened.
func (c Change) mayRestart(pod *Pod) bool {
	container := &pod.containers[c.index]
	if !*container.restarts.Of(c.Resource) {
		return true
	}
	actuated := *container.actuated.Of(c.Resource)
	switch {
	case c.Resource != resources.Memory:
		return false
	case c.Cause == autosizeapi.OOMKilled:
		return !below(c.To, c.From)
	default:
		return c.Cause == autosizeapi.Withdrawn && actuated != size{} && !below(c.To, actuated) && !c.grows()
	}
}

// below reports whether a's request or limit is under b's.
func below(a, b size) bool { return a.Request < b.Request || a.Limit < b.Limit }

// keepingClass keeps a Burstable pod from turning Guaranteed, as it would if bounds
// pressed its last unequal request and limit together.
func (resize Resize) keepingClass(pod *Pod) Resize {
	if pod.class != v1.PodQOSBurstable || len(resize) == 0 {
		return resize
	}
	for _, c := range resize.Onto(pod).Containers {
		for _, pair := range c.Size {
			if pair.Limit.Value() == 0 || pair.Request.Value() != pair.Limit.Value() {
				return resize
			}
		}
	}
	i := slices.IndexFunc(resize, func(c Change) bool { return c.From.Request != c.From.Limit })
	if i < 0 {
		return resize // the status has the wrong class, and the apiserver will say so
	}
	resize = slices.Clone(resize)
	switch c, step := &resize[i], unit[resize[i].Resource]; {
	case c.To.Limit+step <= c.bounds.Max:
		c.To.Limit += step
	case !c.bounds.KeepRequest && c.To.Request > step && (c.To.Request-step >= c.From.Request || c.To.Limit < c.From.Limit):
		c.To.Request -= step // under the minimum, if that equals the maximum
	default:
		c.To = c.From
	}
	return slices.DeleteFunc(resize, func(c Change) bool { return c.From == c.To })
}
