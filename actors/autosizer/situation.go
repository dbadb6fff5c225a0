package autosizer

import (
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/autosizer/policy"
	"github.com/resizelet/resizelet/actors/core/api/autosizeapi"
	"github.com/resizelet/resizelet/actors/core/api/report"
	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/podcache"
)

// situation puts the pod's snapshot in the policy's terms.
func (s *sizer) situation(sizes podcache.ContainerSizes, state policy.State, room resources.Requests) policy.Situation {
	pod, settings := s.snapshot, s.settings
	now := policy.Situation{
		Settings: settings.Containers[sizes.Name], Recommend: settings.Mode == autosizeapi.Recommend, Refused: settings.Refused,
		Desired: sizes.Desired, Allocated: sizes.Allocated, Actuated: sizes.Actuated,
		Guaranteed: pod.Status.QOSClass == v1.PodQOSGuaranteed, State: state, Room: room,
	}
	if now.Guaranteed {
		now.CPUStep = s.opts.CPUStep
	}
	spec := podutil.FindContainer(pod.Pod, sizes.Name)
	for _, r := range resources.All {
		*now.Restarts.Of(r) = slices.Contains(spec.ResizePolicy, v1.ContainerResizePolicy{ResourceName: r.Name(), RestartPolicy: v1.RestartContainer})
	}
	switch {
	case pod.Sizing.State == report.Deferred || pod.Sizing.State == report.Infeasible:
		now.Progress = policy.Deferred
	case slices.ContainsFunc(pod.Sizing.BlockedShrinks, func(b podcache.BlockedShrink) bool { return b.Container == sizes.Name }):
		now.Progress = policy.Held
	}
	return now
}

// rewritesCgroups reports whether systemd or the runtime is applying a resize. Either takes the
// brake off as it does, and the kernel then wakes nobody before the limit.
func rewritesCgroups(pod *podcache.Pod) bool {
	return slices.ContainsFunc(pod.Sizing.Tasks, func(t podcache.Task) bool { return t.Kind == podcache.Writing || t.Kind == podcache.Updating })
}

func statusOf(pod *v1.PodStatus, name string) v1.ContainerStatus {
	for _, list := range [][]v1.ContainerStatus{pod.ContainerStatuses, pod.InitContainerStatuses} {
		if i := slices.IndexFunc(list, func(c v1.ContainerStatus) bool { return c.Name == name }); i >= 0 {
			return list[i]
		}
	}
	return v1.ContainerStatus{}
}
