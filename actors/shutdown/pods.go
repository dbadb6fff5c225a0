package shutdown

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/actors/core/backoff"
	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/actors/pod/plan/lifecycle"
	"github.com/resizelet/resizelet/actors/pod/plan/podstatus"
	"github.com/resizelet/resizelet/store/record"
)

const pollPeriod = 50 * time.Millisecond

// The kubelet's words, which people's clean-up jobs match.
const message = "Pod was terminated in response to imminent node shutdown."

var terminated = record.Termination{Reason: "Terminated", Message: message, Disruption: message}

// stopPods stops one group after another, by ctx's deadline.
func (a *Actor) stopPods(ctx context.Context) {
	began := time.Now()
	deadline, _ := ctx.Deadline()
	// A pod is in the cache before it is checked, so any that is not here will be rejected.
	var pods []*v1.Pod
	for _, p := range a.opts.PodCache.All() {
		if p.Phase < lifecycle.Released {
			pods = append(pods, p.Pod)
		}
	}
	for groups := groupPods(a.opts.Periods, pods, a.opts.IsDriver); len(groups) > 0; groups = groups[1:] {
		grace, limit := allot(groups, time.Until(deadline))
		err := a.stopGroup(ctx, groups[0].pods, grace, limit)
		if errors.Is(ctx.Err(), context.Canceled) {
			return
		}
		if err != nil {
			a.opts.Log.Warn("The time for a group of pods is up; going on with the shutdown", "grace", grace, "err", err)
		}
	}
	if err := a.flush(ctx); err != nil {
		a.opts.Log.Warn("Shutting down with some status unwritten", "err", err)
	}
	a.opts.Log.Info("The shutdown can go on", "pods", len(pods), "after", time.Since(began))
}

func (a *Actor) stopGroup(ctx context.Context, pods []*v1.Pod, grace, limit time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	var uids []types.UID
	for _, pod := range pods {
		// No controller would replace a static pod, so it must not fail.
		if uids = append(uids, pod.UID); podutil.IsStatic(pod) {
			a.opts.Router.Suspend(pod.UID, grace)
		} else {
			a.opts.Router.Terminate(pod.UID, terminated, grace)
		}
	}
	for pods = slices.Clone(pods); ; {
		if pods = slices.DeleteFunc(pods, func(pod *v1.Pod) bool { return a.stopped(pod) && a.suspendVolumes(pod) }); len(pods) == 0 {
			break
		}
		if !backoff.Sleep(ctx, pollPeriod) {
			return fmt.Errorf("%d have not stopped or still have volumes, such as %s", len(pods), podutil.Name(pods[0]))
		}
	}
	if err := a.opts.AwaitUnstaged(ctx, uids); err != nil {
		return fmt.Errorf("unstage their volumes: %w", err)
	}
	// The next group may have the apiserver, or the way to it.
	return a.flush(ctx)
}

// stopped reports whether a pod has left nothing that a power cut could harm.
func (a *Actor) stopped(pod *v1.Pod) bool {
	p, ok := a.opts.PodCache.ByUID(pod.UID)
	switch {
	case !ok:
		return true
	case podutil.IsStatic(pod) && p.Phase <= lifecycle.Admitted:
		// A suspended pod's sandbox is the last of it to stop.
		sandbox := podstatus.Condition(&p.Status, v1.PodReadyToStartContainers)
		return !p.AnyRunning() && (sandbox == nil || sandbox.Status != v1.ConditionTrue)
	case p.DeletionTimestamp != nil:
		return p.Phase == lifecycle.Purged // its last status waits for that
	}
	return p.Phase >= lifecycle.Released
}

// suspendVolumes does for a stopped static pod what any other pod's end has done, and reports whether it could.
func (a *Actor) suspendVolumes(pod *v1.Pod) bool {
	if !podutil.IsStatic(pod) {
		return true
	}
	if a.opts.Volumes.Suspend(pod.UID) != nil {
		return false
	}
	a.suspended = append(a.suspended, pod.UID)
	return true
}

// flush gives up soon on an apiserver that hangs, since pods may be waiting for their signal.
func (a *Actor) flush(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, teardown)
	defer cancel()
	if err := errors.Join(a.opts.Node.Flush(ctx), a.opts.FlushStatus(ctx)); err != nil {
		return fmt.Errorf("write the status: %w", err)
	}
	return nil
}
