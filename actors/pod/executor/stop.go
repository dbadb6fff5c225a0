package executor

import (
	"context"
	"errors"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/pod/plan/op"
	"github.com/resizelet/resizelet/cri"
	"github.com/resizelet/resizelet/cri/podspec"
)

func (j *job) stop(ctx context.Context, s op.Stop) error {
	if err := j.Runtime.StopContainer(ctx, s.ID, s.Grace); err != nil {
		return err
	}
	return j.readContainer(ctx, s.ID, "")
}

// remove removes a container with its logs, their link and its termination message.
// The files go first, since only its record names them.
func (j *job) remove(ctx context.Context, s op.Remove) error {
	status, err := j.Runtime.ContainerStatus(ctx, s.ID)
	switch {
	case errors.Is(err, cri.ErrNotFound):
		return nil
	case err != nil:
		return err
	// Its record is all that keeps it from being run a second time.
	case s.Unstarted && stateOf(status) != op.Created:
		return errors.New("the container has started since it was last read")
	}
	owner := podspec.Owner{UID: j.pod.UID, Namespace: j.pod.Namespace, Name: j.pod.Name, Container: s.Container}
	if err := errors.Join(j.removeLogs(owner, status), remove(j.messageFile(j.pod, status))); err != nil {
		return err
	}
	return j.Runtime.RemoveContainer(ctx, s.ID)
}

func (j *job) release(ctx context.Context) error {
	for _, p := range slices.Backward(j.Preparers) {
		if err := p.Cleanup(ctx, j.pod.UID); err != nil {
			return err
		}
	}
	// An orphan's class is unknown, so its cgroup may be under any QoS cgroup.
	var err error
	for _, qos := range []v1.PodQOSClass{v1.PodQOSGuaranteed, v1.PodQOSBurstable, v1.PodQOSBestEffort} {
		if qos == j.pod.Status.QOSClass || j.pod.CreationTimestamp.IsZero() {
			err = errors.Join(err, j.Cgroups.Pod(j.pod.UID, qos).Remove(ctx))
		}
	}
	if err != nil {
		return err
	}
	return j.UserIDs.Release(j.pod.UID) // only now is no process left with those IDs
}
