package launch

import (
	"cmp"
	"context"
	"errors"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/actors/pod/probe"
	"github.com/resizelet/resizelet/cri"
	"github.com/resizelet/resizelet/cri/podspec"
)

// PreStop runs a container's preStop hook, if it has one, until ctx ends. The hook's
// own failure is an event, and no reason not to stop the container. The error says
// that the runtime was not there to run it to its end.
func (l *Launcher) PreStop(ctx context.Context, pod *v1.Pod, c *v1.Container, id, podIP string) error {
	if c == nil || c.Lifecycle == nil || c.Lifecycle.PreStop == nil {
		return nil
	}
	err := l.opts.Hooks.Hook(ctx, probe.Target{Pod: pod, Container: c, ID: id, PodIP: podIP}, c.Lifecycle.PreStop)
	if err == nil || errors.Is(err, cri.ErrUnreachable) {
		return err
	}
	l.warn(ctx, podutil.Reference(pod, c.Name), "FailedPreStopHook", "PreStopHook failed: %v", err)
	if errors.Is(err, cri.ErrUnknownOutcome) && ctx.Err() == nil {
		return err
	}
	return nil
}

// StopContainer signals a container, kills it after the grace period and returns
// when it has exited. why, if set, is the message of the Killing event. An orphan
// has no c, and gets no event.
func (l *Launcher) StopContainer(ctx context.Context, pod *v1.Pod, c *v1.Container, id string, grace time.Duration, why string) error {
	if c != nil {
		l.tell(podutil.Reference(pod, c.Name), "Killing", "%s", cmp.Or(why, "Stopping container "+c.Name))
	}
	return l.opts.Runtime.StopContainer(ctx, id, grace)
}

// RemoveContainer removes a container with its logs, their link and its
// termination message. The files go first, since only its record names them.
func (l *Launcher) RemoveContainer(ctx context.Context, pod *v1.Pod, name, id string) error {
	status, err := l.opts.Runtime.ContainerStatus(ctx, id)
	if errors.Is(err, cri.ErrNotFound) {
		return nil
	} else if err != nil {
		return err
	}
	owner := podspec.Owner{UID: pod.UID, Namespace: pod.Namespace, Name: pod.Name, Container: name}
	if err := errors.Join(l.removeLogs(owner, status), remove(l.messageFile(pod, status))); err != nil {
		return err
	}
	return l.opts.Runtime.RemoveContainer(ctx, id)
}
