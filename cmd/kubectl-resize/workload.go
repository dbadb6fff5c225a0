package main

import (
	"context"
	"fmt"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/resizelet/resizelet/actors/core/podutil"
)

// workload is what the plugin needs of a controller's object.
type workload struct {
	target
	meta     metav1.ObjectMeta
	selector *metav1.LabelSelector
	template *v1.PodTemplateSpec
	replicas *int32 // of the kinds that the plugin scales
}

func (c *client) workload(ctx context.Context, t target) (workload, error) {
	// A typed client returns an empty object with its error, never nil.
	switch t.kind {
	case kindDeployment:
		o, err := c.apps.Deployments(c.namespace).Get(ctx, t.name, metav1.GetOptions{})
		return workload{t, o.ObjectMeta, o.Spec.Selector, &o.Spec.Template, o.Spec.Replicas}, err
	case kindReplicaSet:
		o, err := c.apps.ReplicaSets(c.namespace).Get(ctx, t.name, metav1.GetOptions{})
		return workload{t, o.ObjectMeta, o.Spec.Selector, &o.Spec.Template, o.Spec.Replicas}, err
	case kindStatefulSet:
		o, err := c.apps.StatefulSets(c.namespace).Get(ctx, t.name, metav1.GetOptions{})
		return workload{t, o.ObjectMeta, o.Spec.Selector, &o.Spec.Template, nil}, err
	case kindDaemonSet:
		o, err := c.apps.DaemonSets(c.namespace).Get(ctx, t.name, metav1.GetOptions{})
		return workload{t, o.ObjectMeta, o.Spec.Selector, &o.Spec.Template, nil}, err
	case kindJob:
		o, err := c.batch.Jobs(c.namespace).Get(ctx, t.name, metav1.GetOptions{})
		return workload{t, o.ObjectMeta, o.Spec.Selector, &o.Spec.Template, nil}, err
	case kindPod:
	}
	return workload{}, fmt.Errorf("%s is not a workload", t)
}

// podsOf lists a workload's active pods. Labels alone would take in strangers.
func (c *client) podsOf(ctx context.Context, w workload) ([]v1.Pod, error) {
	selector, err := metav1.LabelSelectorAsSelector(w.selector)
	if err != nil {
		return nil, fmt.Errorf("read the selector of %s: %w", w.target, err)
	}
	owners := map[types.UID]bool{w.meta.UID: true}
	if w.kind == kindDeployment {
		sets, err := c.apps.ReplicaSets(c.namespace).List(ctx, metav1.ListOptions{LabelSelector: selector.String()})
		if err != nil {
			return nil, err
		}
		for _, set := range sets.Items {
			owners[set.UID] = metav1.IsControlledBy(&set, &w.meta)
		}
	}
	pods, err := c.activePods(ctx, selector.String())
	return slices.DeleteFunc(pods, func(pod v1.Pod) bool {
		owner := metav1.GetControllerOfNoCopy(&pod)
		return owner == nil || !owners[owner.UID]
	}), err
}

func (c *client) activePods(ctx context.Context, selector string) ([]v1.Pod, error) {
	list, err := c.pods.List(ctx, metav1.ListOptions{LabelSelector: selector})
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(list.Items, func(pod v1.Pod) bool { return podutil.IsTerminal(pod.Status.Phase) || pod.DeletionTimestamp != nil }), nil
}

// patchWorkload sends a merge patch, and returns the annotations that result.
func (c *client) patchWorkload(ctx context.Context, t target, patch []byte, options metav1.PatchOptions) (map[string]string, error) {
	api := c.apps.RESTClient()
	if t.kind == kindJob {
		api = c.batch.RESTClient()
	}
	object, err := api.Patch(types.MergePatchType).Namespace(c.namespace).Resource(string(t.kind)+"s").Name(t.name).
		VersionedParams(&options, scheme.ParameterCodec).Body(patch).Do(ctx).Get()
	if err != nil {
		return nil, err
	}
	return meta.NewAccessor().Annotations(object)
}

// selection is what a command line stands for.
type selection struct {
	pods      []v1.Pod // each once
	workloads []owned
}

// owned is a workload with its active pods.
type owned struct {
	workload
	pods []v1.Pod
}

func (c *client) find(ctx context.Context, o *options) (s selection, err error) {
	if o.selector != "" {
		if s.pods, err = c.activePods(ctx, o.selector); err == nil && len(s.pods) == 0 {
			err = fmt.Errorf("no running pod in namespace %s matches %s", c.namespace, o.selector)
		}
		return s, err
	}
	for _, t := range o.targets {
		if t.kind == kindPod {
			pod, err := c.pods.Get(ctx, t.name, metav1.GetOptions{})
			if err != nil {
				return s, err
			}
			s.pods = append(s.pods, *pod)
			continue
		}
		var w owned
		if w.workload, err = c.workload(ctx, t); err != nil {
			return s, err
		}
		if w.pods, err = c.podsOf(ctx, w.workload); err != nil {
			return s, err
		}
		s.workloads, s.pods = append(s.workloads, w), append(s.pods, w.pods...)
	}
	seen := map[types.UID]bool{}
	s.pods = slices.DeleteFunc(s.pods, func(pod v1.Pod) bool {
		again := seen[pod.UID]
		seen[pod.UID] = true
		return again
	})
	return s, nil
}
