package downscale

import (
	"context"
	"math"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/actors/core/backoff"
)

const (
	sweepPeriod  = time.Second
	sweepTimeout = 30 * time.Second
)

func (h *hook) sweepUntil(ctx context.Context) {
	for backoff.Sleep(ctx, sweepPeriod) {
		h.sweep(ctx)
	}
}

// sweep takes the spent marks off. Every replica does: each write is for the very
// version that was read, so it undoes neither another's sweep nor a new mark.
func (h *hook) sweep(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, sweepTimeout)
	defer cancel()
	done := map[types.NamespacedName]int64{}
	for _, pod := range h.watch.markedPods() {
		if m, live := liveMark(pod, time.Now()); live {
			set := types.NamespacedName{Namespace: pod.Namespace, Name: m.ReplicaSet}
			if _, known := done[set]; !known {
				done[set] = h.doneUpTo(ctx, set)
			}
			if m.Generation > done[set] {
				continue
			}
		}
		_, err := unmark(pod).Apply(ctx, h.core.Pods(pod.Namespace), &v1.Pod{ObjectMeta: *pod})
		if err != nil && !apierrors.IsConflict(err) && !apierrors.IsNotFound(err) && ctx.Err() == nil {
			h.log.Warn("Removing a mark failed; retrying", "pod", pod.Namespace+"/"+pod.Name, "err", err)
		}
	}
}

// doneUpTo returns a generation up to which the ReplicaSet's scale-downs are
// done, or 0 if it has pods too many or cannot be read. Marks expire regardless.
func (h *hook) doneUpTo(ctx context.Context, name types.NamespacedName) int64 {
	set, err := h.apps.ReplicaSets(name.Namespace).Get(ctx, name.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return math.MaxInt64
	} else if err != nil {
		return 0
	}
	if active, err := h.activePods(ctx, set); err != nil || len(active) > int(replicasOf(set)) {
		return 0
	}
	return set.Generation
}
