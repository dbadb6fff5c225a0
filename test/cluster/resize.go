package cluster

import (
	"encoding/json"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Sizes maps container names to sizes as Resources reads them.
type Sizes map[string]string

// TryResize patches pods/resize, for containers and sidecars alike. What a size
// leaves out stays as it is.
func (e *Env) TryResize(pod *v1.Pod, sizes Sizes) (*v1.Pod, error) {
	spec := map[string][]v1.Container{}
	// The patch's order becomes the pod's, and the apiserver refuses a new one.
	for list, containers := range map[string][]v1.Container{"initContainers": pod.Spec.InitContainers, "containers": pod.Spec.Containers} {
		for _, c := range containers {
			spec[list] = append(spec[list], v1.Container{Name: c.Name, Resources: Resources(sizes[c.Name])})
		}
	}
	patch := must(json.Marshal(map[string]map[string][]v1.Container{"spec": spec}))
	return e.podsOf(pod).Patch(e.waitContext(), pod.Name, types.StrategicMergePatchType, patch, metav1.PatchOptions{}, "resize")
}

// Resize is TryResize for a patch that the apiserver must accept. It does not wait for the node.
func (e *Env) Resize(pod *v1.Pod, sizes Sizes) *v1.Pod {
	e.t.Helper()
	pod, err := e.TryResize(pod, sizes)
	e.Must(err)
	return pod
}

// Settled reports whether the node has judged the pod's spec, no resize
// condition stands, and the status of every container and sidecar shows the
// spec's cpu and memory as allocated and in force.
func Settled(pod *v1.Pod) bool {
	if pod.Status.ObservedGeneration != pod.Generation ||
		Condition(pod, v1.PodResizePending).Type != "" || Condition(pod, v1.PodResizeInProgress).Type != "" {
		return false
	}
	sidecars := slices.DeleteFunc(slices.Clone(pod.Spec.InitContainers), func(c v1.Container) bool { return c.RestartPolicy == nil })
	for _, container := range append(sidecars, pod.Spec.Containers...) {
		want, status := container.Resources, Status(pod, container.Name)
		if status.Resources == nil || !sameSize(want.Requests, status.AllocatedResources) ||
			!sameSize(want.Requests, status.Resources.Requests) || !sameSize(want.Limits, status.Resources.Limits) {
			return false
		}
	}
	return true
}

func sameSize(a, b v1.ResourceList) bool {
	return equality.Semantic.DeepEqual(a.Cpu(), b.Cpu()) && equality.Semantic.DeepEqual(a.Memory(), b.Memory())
}

// WaitSettled waits until the pod is Settled, at its generation or a later one.
func (e *Env) WaitSettled(pod *v1.Pod) *v1.Pod {
	e.t.Helper()
	return e.waitUnfinished(pod, "its size to settle", func(p *v1.Pod) bool { return p.Generation >= pod.Generation && Settled(p) })
}

// WaitResizePending waits until the pod's generation is answered with the
// reason v1.PodReasonDeferred or v1.PodReasonInfeasible.
func (e *Env) WaitResizePending(pod *v1.Pod, reason string) *v1.Pod {
	e.t.Helper()
	return e.waitUnfinished(pod, "its resize to be "+reason, func(p *v1.Pod) bool {
		condition := Condition(p, v1.PodResizePending)
		return condition.Reason == reason && condition.ObservedGeneration >= pod.Generation
	})
}
