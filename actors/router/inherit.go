package router

import (
	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/sizes"
)

// recoverSizes works out what a pod with no stored spec was granted, and the room
// that it holds. A record, such as one made from the kubelet's checkpoints, goes
// before the pod's status, which lags and has no allocated limits.
func (r *Router) recoverSizes(pod *v1.Pod) (allocated sizes.Pod, held sizes.Room, ok bool) {
	rec := r.opts.Records[pod.UID]
	if rec.Allocation == nil {
		return sizes.Reported(pod)
	}
	allocated = sizes.Stored(pod, rec.Allocation.Sizes)
	if allocated.Level == (sizes.Size{}) {
		allocated.Level = sizes.Of(pod).Level // the kubelet does not record it
	}
	inForce := allocated.Record()
	if rec.Progress != nil {
		for name, c := range rec.Progress.Containers {
			inForce.Containers[name] = c.Actuated
		}
	}
	return allocated, allocated.Total().Requests().Max(sizes.Stored(pod, inForce).Total().Requests()), true
}
