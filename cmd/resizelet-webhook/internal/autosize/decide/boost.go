package decide

import (
	"maps"
	"slices"

	"github.com/resizelet/resizelet/actors/core/api/autosizeapi"
	"github.com/resizelet/resizelet/actors/core/resources"
)

// boost is how to end a container's startupCPU. The node asks for that itself, unless the
// Autosizer has meanwhile been deleted or changed, so that the node's asking has no force.
type boost struct {
	unboosted size
	bounds    autosizeapi.Bounds
}

func (e *entry) mayBoost(i int) bool {
	return e.settings.Mode == autosizeapi.Auto && e.settings.Containers[e.pod.Sizes.Containers[i].Name].StartupCPU != 0
}

// noteBoosts believes the node only while it has the right to boost.
func (e *entry) noteBoosts() {
	for i, c := range e.pod.containers {
		switch {
		case c.report == nil || !e.mayBoost(i):
		case c.report.Unboosted == size{}:
			delete(e.boosts, i)
		default:
			if e.boosts == nil {
				e.boosts = map[int]boost{}
			}
			e.boosts[i] = boost{c.report.Unboosted, e.settings.Containers[e.pod.Sizes.Containers[i].Name].CPU}
		}
	}
}

// abandonedBoosts ends those whose node can no longer move the container's CPU.
func (e *entry) abandonedBoosts() (resize Resize) {
	for _, i := range slices.Sorted(maps.Keys(e.boosts)) {
		name, from, b := e.pod.Sizes.Containers[i].Name, e.pod.size(i, resources.CPU), e.boosts[i]
		if e.mayBoost(i) {
			continue
		}
		down := autosizeapi.Bounds{Min: b.bounds.Min, KeepRequest: b.bounds.KeepRequest}
		to := consistent(from, size{Request: toward(from.Request, b.unboosted.Request, down), Limit: toward(from.Limit, b.unboosted.Limit, down)}, down, e.pod.class)
		change := Change{index: i, bounds: down, Container: name, Resource: resources.CPU, From: from, To: to, Cause: autosizeapi.StartupOver}
		if nodeCan := e.settings.Mode == autosizeapi.Auto && e.settings.Containers[name].CPU.Max != 0; nodeCan || to == from || !change.mayRestart(e.pod) {
			delete(e.boosts, i)
		} else {
			resize = append(resize, change)
		}
	}
	return resize
}
