package main

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/resizelet/resizelet/actors/core/backoff"
)

// pollInterval is the pause between reads of what is not being watched.
const pollInterval = 250 * time.Millisecond

// causeNodeCapacity marks the apiserver's own refusal, from 1.36, of a size above allocatable.
const causeNodeCapacity metav1.CauseType = "NodeCapacity"

var deleted = answer{gone, "the pod was deleted"}

// apply makes one pod's change, and waits for the outcome. Volumes go last, since
// nothing can shrink them again.
func (c *client) apply(ctx context.Context, o *options, ch *change) answer {
	if o.dryRun == dryClient {
		return answer{outcome: possible}
	}
	ctx, cancel := o.withTimeout(ctx)
	defer cancel()
	a := answer{outcome: done}
	if len(ch.containers) > 0 {
		a = c.resize(ctx, o, ch)
	}
	switch {
	case len(ch.claims) == 0:
	case a.outcome.exitStatus() == exitOK:
		a = c.expand(ctx, o, ch.pod, ch.claims)
	default:
		a.reason += " (no volume was expanded)"
	}
	return a
}

func (c *client) resize(ctx context.Context, o *options, ch *change) answer {
	patch, err := ch.patch()
	if err != nil {
		return answer{refused, err.Error()}
	}
	asked, err := c.pods.Patch(ctx, ch.pod.Name, types.StrategicMergePatchType, patch, o.patchOptions(), "resize")
	switch {
	case err != nil:
		return c.explain(ctx, ch.pod, err)
	case o.dryRun == dryServer:
		return answer{outcome: possible}
	case !o.wait:
		return answer{outcome: patched}
	}
	return c.await(ctx, newQuestion(ch, asked))
}

// explain says why a patch failed.
func (c *client) explain(ctx context.Context, pod *v1.Pod, failure error) answer {
	if ctx.Err() != nil {
		return answer{timedOut, "the apiserver has not answered the patch, which may still take effect"}
	}
	now, err := c.pods.Get(ctx, pod.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err) || err == nil && now.UID != pod.UID:
		return deleted
	case apierrors.IsNotFound(failure):
		return answer{refused, "this cluster has no pods/resize, which came with Kubernetes 1.33"}
	case apierrors.HasStatusCause(failure, causeNodeCapacity):
		return answer{infeasible, failure.Error()}
	}
	return answer{refused, failure.Error()}
}

// await follows the pod until there is an answer. It outlasts a broken watch and
// a restart of the apiserver, and polls for a user who may not watch.
func (c *client) await(ctx context.Context, q question) answer {
	last := q.evaluate(q.asked)
	for last.outcome == waiting {
		if last = c.follow(ctx, q, last); last.outcome == waiting && !backoff.Sleep(ctx, pollInterval) {
			last.outcome = timedOut
		}
	}
	return last
}

// follow evaluates the pod's versions for as long as one watch lasts.
func (c *client) follow(ctx context.Context, q question, last answer) answer {
	// Watching before reading leaves no gap for a deletion.
	events, err := c.pods.Watch(ctx, metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", q.asked.Name).String()})
	if err != nil {
		events = watch.NewEmptyWatch()
	}
	defer events.Stop()
	switch pod, err := c.pods.Get(ctx, q.asked.Name, metav1.GetOptions{}); {
	case err == nil:
		last = q.evaluate(pod)
	case apierrors.IsNotFound(err):
		return deleted
	case ctx.Err() == nil:
		return answer{waiting, "the pod cannot be read: " + err.Error()}
	}
	for last.outcome == waiting {
		event := <-events.ResultChan()
		pod, ok := event.Object.(*v1.Pod)
		if !ok {
			break
		}
		if event.Type == watch.Deleted {
			return deleted
		}
		last = q.evaluate(pod)
	}
	return last
}
