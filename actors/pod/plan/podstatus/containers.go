package podstatus

import (
	"cmp"
	"maps"
	"math"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/pod/plan/lifecycle"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
)

func (v View) addContainers(s *v1.PodStatus) {
	for _, c := range v.Life.Containers {
		list := &s.InitContainerStatuses
		switch c.Role {
		case resources.Regular:
			list = &s.ContainerStatuses
		case resources.Ephemeral:
			list = &s.EphemeralContainerStatuses
		case resources.Init, resources.Sidecar:
		}
		*list = append(*list, v.containerStatus(c))
	}
	for _, list := range [][]v1.ContainerStatus{s.ContainerStatuses, s.EphemeralContainerStatuses} {
		slices.SortFunc(list, func(a, b v1.ContainerStatus) int { return cmp.Compare(a.Name, b.Name) }) // as the kubelet lists them
	}
}

// shownInstance is the newest, unless that still waits for its postStart hook. One
// that has been shown stays so, though a restarted daemon runs its hook again.
func (v View) shownInstance(c *lifecycle.Container) *lifecycle.Instance {
	isNewest := func(s v1.ContainerStatus) bool { return s.ContainerID == v.containerID(c.Newest()) }
	if c.Running != nil && c.Running.InPostStart() &&
		!slices.ContainsFunc(v.Published.ContainerStatuses, isNewest) && !slices.ContainsFunc(v.Published.InitContainerStatuses, isNewest) {
		return c.Previous()
	}
	return c.Newest()
}

func (v View) containerStatus(c *lifecycle.Container) v1.ContainerStatus {
	s := v1.ContainerStatus{Name: c.Spec.Name, Image: c.Spec.Image, Started: new(false)}
	i, before := v.shownInstance(c), c.Previous()
	if i != nil {
		s.ContainerID, s.ImageID, s.User, s.VolumeMounts = v.containerID(i), i.ImageID, i.User, i.Mounts
		s.StopSignal = i.StopSignal
		s.RestartCount, s.Image = int32(min(c.RestartCount(i), math.MaxInt32)), cmp.Or(i.Image, s.Image)
	}
	switch waiting := v.waiting(c, i); {
	case v.Life.RanUnseen(c):
		s.State.Terminated, s.Ready = unseenExit(), true
	case waiting != nil:
		s.State.Waiting, before = waiting, i
	case i == nil:
		s.State.Terminated = &v1.ContainerStateTerminated{
			ExitCode: lifecycle.ExitKilled, Reason: lifecycle.ReasonStatusUnknown, Message: "The pod ended before the container could start",
		}
	case c.Running != nil:
		s.State.Running = &v1.ContainerStateRunning{StartedAt: timestamp(i.Started)}
		s.Started, s.Ready = new(c.Running.Started), c.Running.Serving() && (c.Role == resources.Regular || c.Role == resources.Sidecar)
	default:
		s.State.Terminated = v.terminated(i)
		s.Ready = c.Role == resources.Init && c.Succeeded()
	}
	if before != nil && before.State == op.Exited {
		s.LastTerminationState.Terminated = v.terminated(before)
	}
	if s.State.Terminated == nil && v.mustStayTerminated(c) {
		s.State = v1.ContainerState{Terminated: cmp.Or(s.LastTerminationState.Terminated, unseenExit())}
		s.LastTerminationState, s.Started = v1.ContainerState{}, new(false)
	}

	s.Resources = c.Spec.Resources.DeepCopy()
	s.Resources.Claims = nil
	if c.Role == resources.Ephemeral {
		s.Started = nil // it has no probes to say so
	} else if v.Grant != nil {
		s.AllocatedResources, s.AllocatedResourcesStatus = maps.Clone(c.Spec.Resources.Requests), v.deviceHealth(c.Spec.Name)
		if c.Running != nil {
			*s.Resources = v.Sizes.InForce(c).Onto(*s.Resources)
		}
	}
	return s
}

// unseenExit stands for that of an init container of which no trace is left.
func unseenExit() *v1.ContainerStateTerminated {
	return &v1.ContainerStateTerminated{Reason: "Completed", Message: "The runtime no longer has the container. A later one has started, so it had succeeded"}
}

// finalExit reports whether the apiserver takes an exit with this code for the
// container's last, and then refuses every status in which it is not terminated.
// For an init container, 1.34 goes by the pod's policy and later releases by its own.
// No exit is final in a pod that can start over.
func (v View) finalExit(c *lifecycle.Container, code int32) bool {
	if c.Role != resources.Ephemeral && podutil.MayRestartAll(v.Spec) {
		return false
	}
	return c.Role == resources.Ephemeral || !v.Life.RestartsAfter(c, code) ||
		c.Role == resources.Init && !lifecycle.PolicyRestarts(v.Spec.Spec.RestartPolicy, code)
}

// mustStayTerminated reports whether the API has a final exit of an init container
// that a new sandbox runs again.
func (v View) mustStayTerminated(c *lifecycle.Container) bool {
	hasFinalExit := func(s *v1.PodStatus) bool {
		return s != nil && slices.ContainsFunc(s.InitContainerStatuses, func(s v1.ContainerStatus) bool {
			return s.Name == c.Spec.Name && s.State.Terminated != nil && v.finalExit(c, s.State.Terminated.ExitCode)
		})
	}
	return hasFinalExit(&v.Published) || hasFinalExit(v.Desired.Reported)
}

// waiting says why the container does not run, or is nil if it is to be shown as
// running or terminated.
func (v View) waiting(c *lifecycle.Container, shown *lifecycle.Instance) *v1.ContainerStateWaiting {
	if shown != nil && shown == c.Newest() {
		// An exit that the apiserver would take for the last never shows if a restart follows.
		begun := c.Unstarted() != nil // by an earlier daemon, whose reasons may be lost
		hidden := c.Running == nil && (v.finalExit(c, shown.ExitCode) || c.RestartsWithPod()) && (begun || v.Life.WillRestart(c))
		ending := v.stopped() || v.Life.Phase > lifecycle.Admitted && !hidden // until then a start may yet take effect
		if c.Running != nil || c.Waiting == nil && !hidden || ending || !begun && !v.Life.ShouldStart(c) {
			return nil
		}
	}
	switch {
	// A container whose turn had not come stays waiting in a pod that has stopped: a
	// Job's failure policy would take an exit code for the program's own.
	case v.stopped() && v.Life.WasNext(c):
		return nil
	case c.Waiting != nil && c.Running == nil:
		return c.Waiting
	case len(v.Desired.Unsupported) > 0:
		return &v1.ContainerStateWaiting{Reason: lifecycle.ReasonUnsupported, Message: v.Life.UnsupportedMessage()}
	case c.RestartsWithPod():
		return &v1.ContainerStateWaiting{Reason: lifecycle.ReasonRestartingAll}
	case len(v.Spec.Spec.InitContainers) > 0:
		return &v1.ContainerStateWaiting{Reason: "PodInitializing"}
	}
	return &v1.ContainerStateWaiting{Reason: "ContainerCreating"}
}

func (v View) terminated(i *lifecycle.Instance) *v1.ContainerStateTerminated {
	return &v1.ContainerStateTerminated{
		ContainerID: v.containerID(i), ExitCode: i.ExitCode, Reason: i.Reason, Message: i.Message,
		StartedAt: timestamp(i.Started), FinishedAt: timestamp(i.Finished),
	}
}

func (v View) containerID(i *lifecycle.Instance) string { return v.Node.Runtime + "://" + i.ID }
