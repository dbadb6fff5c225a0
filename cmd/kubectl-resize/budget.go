package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	v1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/actors/core/backoff"
)

func healthy(pod *v1.Pod) bool {
	return pod.DeletionTimestamp == nil && condition(pod, v1.PodReady) != nil
}

// restartOrder puts unready pods first, whose restart costs nothing, and goes down a
// StatefulSet's ordinals as its own rollout would.
func restartOrder(a, b *v1.Pod) int {
	rank := func(pod *v1.Pod) (ready int, set string, ordinal int) {
		if healthy(pod) {
			ready = 1
		}
		if owner := metav1.GetControllerOfNoCopy(pod); owner != nil && owner.Kind == "StatefulSet" {
			set = owner.Name
			ordinal, _ = strconv.Atoi(strings.TrimPrefix(pod.Name, set+"-")) // the controller makes no other name
		}
		return ready, set, ordinal
	}
	aReady, aSet, aOrdinal := rank(a)
	bReady, bSet, bOrdinal := rank(b)
	return cmp.Or(cmp.Compare(aReady, bReady), cmp.Compare(aSet, bSet), cmp.Compare(bOrdinal, aOrdinal))
}

// respectBudgets has each restart of a batch wait for its pod's disruption budgets.
// The apiserver checks them only for an eviction.
func (c *client) respectBudgets(ctx context.Context, o *options, b *batch) error {
	if !o.budgets || o.dryRun != forReal {
		return nil
	}
	list, err := c.budgets.List(ctx, metav1.ListOptions{})
	switch {
	case apierrors.IsForbidden(err):
		b.out.note("Containers restart with no regard to disruption budgets, since you may not list poddisruptionbudgets.")
	case err != nil:
		return fmt.Errorf("read the disruption budgets: %w", err)
	case !slices.ContainsFunc(b.changes, func(ch *change) bool { return len(covering(list.Items, ch.pod)) > 0 }):
	case !o.wait:
		b.out.note("Containers restart with no regard to disruption budgets, since --wait is false.")
	default:
		d, apply := &disruptions{client: c, options: o, restarting: map[types.UID]bool{}}, b.apply
		b.admit = d.admit
		b.apply = func(ctx context.Context, ch *change) answer {
			a := apply(ctx, ch)
			if a.outcome == done || a.outcome == gone { // otherwise its restart may still come
				d.setRestarting(ch.pod.UID, false)
			}
			return a
		}
	}
	return nil
}

func covering(budgets []policyv1.PodDisruptionBudget, pod *v1.Pod) []policyv1.PodDisruptionBudget {
	return slices.DeleteFunc(slices.Clone(budgets), func(budget policyv1.PodDisruptionBudget) bool {
		selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector)
		return err != nil || !selector.Matches(labels.Set(pod.Labels))
	})
}

// disruptions counts the restarts that have been asked for, which no status may show yet.
type disruptions struct {
	client  *client
	options *options

	mu         sync.Mutex
	restarting map[types.UID]bool
}

func (d *disruptions) setRestarting(uid types.UID, is bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.restarting[uid] = is
}

func (d *disruptions) admit(ctx context.Context, ch *change) *answer {
	if !ch.restarts() {
		return nil
	}
	ctx, cancel := d.options.withTimeout(ctx)
	defer cancel()
	late := answer{timedOut, "not patched: the apiserver has not answered"}
	for {
		obstacle, err := d.obstacle(ctx, ch.pod)
		switch {
		case apierrors.IsNotFound(err):
			return &deleted
		case apierrors.IsForbidden(err):
			return &answer{refused, "the disruption budget cannot be checked: " + err.Error()}
		case err != nil && ctx.Err() == nil:
			late.reason = "not patched: the disruption budget cannot be checked: " + err.Error()
		case err != nil:
		case obstacle == "":
			d.setRestarting(ch.pod.UID, true)
			return nil
		default:
			late.reason = "not patched: " + obstacle + ". --disruption-budgets=false restarts it all the same"
		}
		if !backoff.Sleep(ctx, 2*pollInterval) {
			return &late
		}
	}
}

// obstacle says which budget forbids a pod's restart now, if one does.
func (d *disruptions) obstacle(ctx context.Context, pod *v1.Pod) (string, error) {
	// Before the pods are read, or one could be missed that was Ready then and has restarted since.
	d.mu.Lock()
	restarting := maps.Clone(d.restarting)
	d.mu.Unlock()
	pod, err := d.client.pods.Get(ctx, pod.Name, metav1.GetOptions{})
	if err != nil || !healthy(pod) {
		return "", err
	}
	budgets, err := d.client.budgets.List(ctx, metav1.ListOptions{})
	if err != nil {
		return "", err
	}
	for _, budget := range covering(budgets.Items, pod) {
		selector, _ := metav1.LabelSelectorAsSelector(budget.Spec.Selector) // covering has parsed it
		pods, err := d.client.activePods(ctx, selector.String())
		if err != nil {
			return "", err
		}
		if text := forbids(&budget, pods, restarting); text != "" {
			return text, nil
		}
	}
	return "", nil
}

// forbids counts the healthy pods itself, since a budget's status lags behind them.
func forbids(budget *policyv1.PodDisruptionBudget, pods []v1.Pod, restarting map[types.UID]bool) string {
	var serving int32
	for i := range pods {
		if _, evicted := budget.Status.DisruptedPods[pods[i].Name]; healthy(&pods[i]) && !evicted && !restarting[pods[i].UID] {
			serving++
		}
	}
	switch status := budget.Status; {
	case status.ObservedGeneration < budget.Generation:
		return fmt.Sprintf("the disruption budget %s has not been processed by its controller", budget.Name)
	case serving <= status.DesiredHealthy || status.DisruptionsAllowed <= 0:
		return fmt.Sprintf("the disruption budget %s allows no restart: it needs %s, and has %d", budget.Name, count(int(status.DesiredHealthy), "healthy pod"), serving)
	}
	return ""
}
