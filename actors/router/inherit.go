package router

import (
	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/resources"
)

// recoverSizes works out what a pod with no stored spec was granted, and the room
// that it holds. A record, such as one made from the kubelet's checkpoints, goes
// before the pod's status, which lags and has no allocated limits.
func (r *Router) recoverSizes(pod *v1.Pod) (allocated resources.Pod, held resources.Requests, ok bool) {
	rec := r.opts.Records[pod.UID]
	if rec.Allocation == nil {
		return resources.Reported(pod)
	}
	allocated = resources.Stored(pod, rec.Allocation.Sizes)
	if allocated.PodLevel == (resources.Size{}) {
		allocated.PodLevel = resources.Of(pod).PodLevel // the kubelet does not record it
	}
	inForce := allocated.Record()
	if rec.Progress != nil {
		for name, c := range rec.Progress.Containers {
			inForce.Containers[name] = c.Actuated
		}
	}
	return allocated, allocated.Total().Requests().Max(resources.Stored(pod, inForce).Total().Requests()), true
}
