package main

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"github.com/resizelet/resizelet/actors/core/backoff"
)

// removeNextAnnotation tells resizelet-webhook which pods a scale-down is to take.
const removeNextAnnotation = "resizelet.io/remove-next"

// scaling is a new number of replicas, and the pods that should go first.
type scaling struct {
	replicas int32
	remove   []string
}

// check holds a scaling against the workload and its active pods.
func (s scaling) check(w workload, pods []v1.Pod) error {
	if owner := metav1.GetControllerOfNoCopy(&w.meta); owner != nil && w.kind == kindReplicaSet {
		return fmt.Errorf("%s belongs to %s/%s, which would undo the change: scale that", w.target, strings.ToLower(owner.Kind), owner.Name)
	}
	remaining := s.remaining(pods)
	for _, name := range s.remove {
		if !slices.Contains(remaining, name) {
			return fmt.Errorf("%s is not a running pod of %s", name, w.target)
		}
	}
	if fewer := max(int(*w.replicas)-int(s.replicas), 0); len(s.remove) > fewer {
		return fmt.Errorf("going from %d to %d replicas removes %s, but --remove names %d", *w.replicas, s.replicas, count(fewer, "pod"), len(s.remove))
	}
	return nil
}

// remaining lists the pods to remove that are among the given ones.
func (s scaling) remaining(pods []v1.Pod) []string {
	return slices.DeleteFunc(slices.Clone(s.remove), func(name string) bool {
		return !slices.ContainsFunc(pods, func(pod v1.Pod) bool { return pod.Name == name })
	})
}

// patch sets the names with the count, so that they cannot steer another
// scale-down, and only on the version that was checked. With no names it clears earlier ones.
func (s scaling) patch(w workload) ([]byte, error) {
	var patch struct {
		Metadata struct {
			ResourceVersion string             `json:"resourceVersion"`
			Annotations     map[string]*string `json:"annotations"`
		} `json:"metadata"`
		Spec struct {
			Replicas int32 `json:"replicas"`
		} `json:"spec"`
	}
	var names *string
	if len(s.remove) > 0 {
		names = new(strings.Join(s.remove, ","))
	}
	patch.Metadata.ResourceVersion = w.meta.ResourceVersion
	patch.Metadata.Annotations = map[string]*string{removeNextAnnotation: names}
	patch.Spec.Replicas = s.replicas
	return json.Marshal(patch)
}

func (c *client) scale(ctx context.Context, o *options, out *output) (int, error) {
	ctx, cancel := o.withTimeout(ctx)
	defer cancel()
	start, s := time.Now(), o.scale
	var w workload
	err := retry.RetryOnConflict(retry.DefaultBackoff, func() (err error) {
		if w, err = c.workload(ctx, o.targets[0]); err != nil {
			return err
		}
		return c.patchScale(ctx, o, w)
	})
	if err != nil {
		return exitFailed, err
	}
	a, what := answer{outcome: patched}, fmt.Sprintf("replicas %d -> %d", *w.replicas, s.replicas)
	if len(s.remove) > 0 {
		what += ", removing " + strings.Join(s.remove, ", ")
	}
	if o.dryRun != forReal {
		a.outcome = possible
	} else if o.wait && len(s.remove) > 0 {
		a = c.awaitRemoval(ctx, w, *s)
	}
	out.result("", result{answer: a, target: w.target, took: since(start), what: what})
	return a.outcome.exitStatus(), nil
}

func (c *client) patchScale(ctx context.Context, o *options, w workload) error {
	pods, err := c.podsOf(ctx, w)
	if err != nil {
		return err
	}
	if err := o.scale.check(w, pods); err != nil {
		return fmt.Errorf("%w (nothing was changed)", err)
	}
	patch, err := o.scale.patch(w)
	if err == nil && o.dryRun != dryClient {
		_, err = c.patchWorkload(ctx, w.target, patch, o.patchOptions())
	}
	return err
}

// awaitRemoval sees whether the named pods are the ones that go: steering is best effort.
func (c *client) awaitRemoval(ctx context.Context, w workload, s scaling) answer {
	late := answer{timedOut, "the controller has not removed them yet"}
	for {
		pods, err := c.podsOf(ctx, w)
		switch left := s.remaining(pods); {
		case err != nil && ctx.Err() == nil:
			late.reason = "the pods cannot be listed: " + err.Error()
		case err != nil:
		case len(left) == 0:
			return answer{outcome: done}
		case len(pods) <= int(s.replicas):
			return answer{failed, fmt.Sprintf("other pods were removed in place of %s. Pods that are not ready go first; "+
				"otherwise check that resizelet-webhook is installed, and see its events", strings.Join(left, ", "))}
		}
		if !backoff.Sleep(ctx, pollInterval) {
			return late
		}
	}
}
