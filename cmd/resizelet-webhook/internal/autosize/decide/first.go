package decide

import (
	"cmp"
	"slices"

	"github.com/resizelet/resizelet/actors/core/api/autosizeapi"
	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/autosize/api"
)

// FirstSize is what a pod that is being created gets: its annotations, and the sizes that
// its workload has learned, within bounds. It gives the same when it is asked again.
//
// There is no boost in it. The scheduler and quota then judge the size that lasts, and
// the node asks for the boost while it makes the sandbox.
func (c *Cluster) FirstSize(pod *Pod) (Annotations, Resize) {
	n := c.namespaces[pod.Namespace]
	if n == nil {
		return pod.Annotations, nil
	}
	s := n.selectionOf(pod)
	if !s.sized() {
		return pod.Annotations, nil
	}
	annotations := s.annotationsFor(pod, autosizeapi.ByResource[string]{})
	if s.settings.Mode != autosizeapi.Auto {
		return annotations, nil
	}
	var resize Resize
	history, workload := s.by[0].Status.Containers, workloadOf(s.owners)
	for i, container := range pod.Sizes.Containers {
		var learned api.ContainerStatus
		if j := slices.IndexFunc(history, func(h api.ContainerStatus) bool { return h.Workload == workload && h.Name == container.Name }); j >= 0 {
			learned = history[j]
		}
		settings := s.settings.Containers[container.Name]
		for _, r := range resources.All {
			if bounds, from := *settings.Of(r), pod.size(i, r); bounds.Max != 0 {
				to := consistent(from, fit(from, sizeOf(r, *learned.Of(r)), bounds), bounds, pod.class)
				resize = append(resize, Change{index: i, bounds: bounds, Container: container.Name, Resource: r, From: from, To: to})
			}
		}
	}
	return annotations, resize.only(pod, func(Change) bool { return true })
}

// fit gives a container's own figures the learned values, and brings them within bounds.
func fit(from, learned size, bounds autosizeapi.Bounds) (to size) {
	if from.Request != 0 {
		to.Request = min(max(cmp.Or(learned.Request, from.Request), bounds.Min), bounds.Max)
	}
	if from.Limit != 0 {
		to.Limit = min(max(cmp.Or(learned.Limit, from.Limit), to.Request, bounds.Min), bounds.Max)
	}
	return to
}
