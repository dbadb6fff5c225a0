package executor

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/backoff"
	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/actors/pod/admit"
	"github.com/resizelet/resizelet/actors/pod/launch"
	"github.com/resizelet/resizelet/actors/pod/plan/lifecycle"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
	"github.com/resizelet/resizelet/actors/pod/probe"
	"github.com/resizelet/resizelet/actors/pod/volume"
	"github.com/resizelet/resizelet/cri"
)

// A refusal is final, and the scheduler may have seen a change to the Node a
// moment before this node did. So a pod is judged again for a little while.
const (
	judgements     = 10
	judgementPause = 100 * time.Millisecond
)

func (j *job) admit(ctx context.Context) error {
	for judged := 0; ; {
		if view := j.View(); view.Runtime.Checked && (view.Registered || podutil.IsStatic(j.pod)) {
			reason, message, refused := admit.Reject(j.pod, view.Node, j.Policy)
			if !refused {
				break
			}
			if judged++; judged >= judgements && view.Registered {
				return &launch.Error{Reason: reason, Message: message}
			}
		}
		if !backoff.Sleep(ctx, judgementPause) {
			return ctx.Err()
		}
	}
	if message, ok := j.Relieved(j.pod); !ok {
		return &launch.Error{Reason: lifecycle.ReasonEvicted, Message: message}
	}
	return nil
}

func (j *job) container(name string) *v1.Container { return podutil.FindContainer(j.pod, name) }

func (j *job) volumeInput(s op.VolumeSizes) volume.Input {
	return volume.Input{Pod: s.Sizes.Onto(j.pod), MemoryLimit: s.MemoryLimit, Allocatable: j.View().Allocatable}
}

func (j *job) syncVolumes(ctx context.Context, s op.SyncVolumes) error {
	result, err := j.Volumes.Sync(ctx, j.volumeInput(s.VolumeSizes))
	j.outcome.VolumesReady, j.outcome.VolumesDue = result.Ready, result.Again
	return err
}

func (j *job) release(ctx context.Context) error {
	if err := j.Volumes.TearDown(ctx, j.pod.UID); err != nil {
		return err
	}
	// An orphan's class is unknown, so its cgroup may be in any tier.
	var err error
	for _, qos := range []v1.PodQOSClass{v1.PodQOSGuaranteed, v1.PodQOSBurstable, v1.PodQOSBestEffort} {
		if qos == j.pod.Status.QOSClass || j.pod.CreationTimestamp.IsZero() {
			err = errors.Join(err, j.Cgroups.Pod(j.pod.UID, qos).Remove(ctx))
		}
	}
	return err
}

func (j *job) sandbox(s op.Sandbox) launch.Sandbox {
	return launch.Sandbox{ID: s.ID, Attempt: s.Attempt, IPs: s.IPs, CgroupParent: j.podGroup().Parent()}
}

func (j *job) runSandbox(ctx context.Context, s op.RunSandbox) error {
	leave, err := j.sandboxes.enter(ctx)
	if err != nil {
		return err
	}
	defer leave()
	ctx, cancel := lingering(ctx)
	defer cancel()
	id, err := j.Launcher.RunSandbox(ctx, j.pod, s.Attempt, j.podGroup().Parent())
	if err != nil {
		return err
	}
	return j.readSandbox(ctx, id)
}

func (j *job) pull(ctx context.Context, s op.Pull) (err error) {
	j.outcome.ImageRef, err = j.Launcher.EnsureImage(ctx, j.pod, j.container(s.Container), s.Reuse, j.sandbox(s.Sandbox))
	return err
}

func (j *job) start(ctx context.Context, s op.Start) error {
	if err := j.checkEphemeral(s.Container); err != nil {
		return err
	}
	leave, err := j.starts.enter(ctx)
	if err != nil {
		return err
	}
	defer leave()
	ctx, cancel := lingering(ctx)
	defer cancel()
	pod, c := j.sized(s.Container, s.Size)
	id, err := j.Launcher.StartContainer(ctx, launch.Start{Pod: pod, Container: c, Sandbox: j.sandbox(s.Sandbox), ImageRef: s.ImageRef, Attempt: s.Attempt})
	if id == "" {
		return err
	}
	return errors.Join(err, j.readRun(ctx, id, s.Sandbox.ID))
}

// checkEphemeral keeps what one ephemeral container asks for from holding up the
// rest of its pod.
func (j *job) checkEphemeral(name string) error {
	i := slices.IndexFunc(j.pod.Spec.EphemeralContainers, func(c v1.EphemeralContainer) bool { return c.Name == name })
	if i < 0 {
		return nil
	}
	pod := *j.pod
	pod.Spec.EphemeralContainers = pod.Spec.EphemeralContainers[i : i+1]
	if fields := admit.Unsupported(&pod); len(fields) > 0 {
		return &launch.Error{Reason: lifecycle.ReasonUnsupported, Message: "resizelet does not support " + strings.Join(fields, ", ")}
	}
	return nil
}

func (j *job) preStop(ctx context.Context, s op.PreStop) error {
	ctx, cancel := context.WithTimeout(ctx, s.Grace)
	defer cancel()
	return j.Launcher.PreStop(ctx, j.pod, j.container(s.Container), s.ID, s.PodIP)
}

func (j *job) stop(ctx context.Context, s op.Stop) error {
	if err := j.Launcher.StopContainer(ctx, j.pod, j.container(s.Container), s.ID, s.Grace, s.Why); err != nil {
		return err
	}
	return j.readRun(ctx, s.ID, "")
}

// remove leaves alone a container that was taken for unstarted and has run after
// all. Its record is all that keeps it from being run a second time.
func (j *job) remove(ctx context.Context, s op.Remove) error {
	if s.Unstarted {
		status, err := j.Runtime.ContainerStatus(ctx, s.ID)
		if err == nil && stateOf(status) != op.Created {
			return errors.New("the container has started since it was last read")
		}
		if err != nil && !errors.Is(err, cri.ErrNotFound) {
			return err
		}
	}
	return j.Launcher.RemoveContainer(ctx, j.pod, s.Container, s.ID)
}

func (j *job) probe(ctx context.Context, s op.Probe, probed func(op.ProbeResult)) error {
	target := probe.Target{
		Pod: j.pod, Container: j.container(s.Container), ID: s.ID, PodIP: s.PodIP,
		StartedAt: s.Since, Started: s.Started, Ready: s.Ready,
	}
	j.Prober.Run(ctx, target, func(v probe.Verdict) {
		switch v {
		case probe.Started:
			probed(op.Started)
		case probe.Ready:
			probed(op.Ready)
		case probe.NotReady:
			probed(op.NotReady)
		case probe.StartupFailed, probe.LivenessFailed:
			probed(op.Unhealthy)
		}
	})
	return nil
}
