package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/resizelet/resizelet/actors/core/podutil"
)

// kind is a type of object that is a pod or has pods.
type kind string

const (
	kindPod         kind = "pod"
	kindDeployment  kind = "deployment"
	kindReplicaSet  kind = "replicaset"
	kindStatefulSet kind = "statefulset"
	kindDaemonSet   kind = "daemonset"
	kindJob         kind = "job"
)

var spellings = map[kind]struct{ short, group string }{
	kindPod: {"po", ""}, kindDeployment: {"deploy", "apps"}, kindReplicaSet: {"rs", "apps"},
	kindStatefulSet: {"sts", "apps"}, kindDaemonSet: {"ds", "apps"}, kindJob: {"job", "batch"},
}

// parseKind takes what kubectl takes and prints: deploy, Deployments, deployment.apps.
func parseKind(text string) (kind, error) {
	name, group, _ := strings.Cut(strings.ToLower(text), ".")
	for k, s := range spellings {
		if slices.Contains([]string{string(k), string(k) + "s", s.short}, name) && slices.Contains([]string{"", s.group, "v1." + s.group}, group) {
			return k, nil
		}
	}
	return "", fmt.Errorf("%q is not pod, deployment, replicaset, statefulset, daemonset or job", text)
}

// target is an object named on the command line.
type target struct {
	kind kind
	name string
}

func (t target) String() string { return string(t.kind) + "/" + t.name }

// parseTarget reads TYPE/NAME, or a pod's bare name.
func parseTarget(text string) (target, error) {
	typed, name, ok := strings.Cut(text, "/")
	if !ok {
		typed, name = string(kindPod), text
	}
	k, err := parseKind(typed)
	if err != nil {
		return target{}, err
	}
	if len(validation.IsDNS1123Subdomain(name)) > 0 {
		return target{}, fmt.Errorf("%q is not a valid name for a %s", name, k)
	}
	return target{k, name}, nil
}

func parseTargets(args []string) (targets []target, err error) {
	prefix := ""
	if len(args) > 1 && !strings.Contains(args[0], "/") {
		prefix, args = args[0]+"/", args[1:]
	}
	for _, arg := range args {
		t, err := parseTarget(prefix + arg)
		if err != nil {
			return nil, err
		}
		targets = append(targets, t)
	}
	return targets, nil
}

// workload is what the plugin needs of a controller's object.
type workload struct {
	target
	meta     metav1.ObjectMeta
	selector *metav1.LabelSelector
	replicas *int32 // of the kinds that the plugin scales
}

func (c *client) workload(ctx context.Context, t target) (workload, error) {
	// A typed client returns an empty object with its error, never nil.
	switch t.kind {
	case kindDeployment:
		o, err := c.apps.Deployments(c.namespace).Get(ctx, t.name, metav1.GetOptions{})
		return workload{t, o.ObjectMeta, o.Spec.Selector, o.Spec.Replicas}, err
	case kindReplicaSet:
		o, err := c.apps.ReplicaSets(c.namespace).Get(ctx, t.name, metav1.GetOptions{})
		return workload{t, o.ObjectMeta, o.Spec.Selector, o.Spec.Replicas}, err
	case kindStatefulSet:
		o, err := c.apps.StatefulSets(c.namespace).Get(ctx, t.name, metav1.GetOptions{})
		return workload{t, o.ObjectMeta, o.Spec.Selector, nil}, err
	case kindDaemonSet:
		o, err := c.apps.DaemonSets(c.namespace).Get(ctx, t.name, metav1.GetOptions{})
		return workload{t, o.ObjectMeta, o.Spec.Selector, nil}, err
	case kindJob:
		o, err := c.batch.Jobs(c.namespace).Get(ctx, t.name, metav1.GetOptions{})
		return workload{t, o.ObjectMeta, o.Spec.Selector, nil}, err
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

// find returns the pods that a target stands for: at least one.
func (c *client) find(ctx context.Context, t target) ([]v1.Pod, error) {
	if t.kind == kindPod {
		pod, err := c.pods.Get(ctx, t.name, metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		return []v1.Pod{*pod}, nil
	}
	w, err := c.workload(ctx, t)
	if err != nil {
		return nil, err
	}
	pods, err := c.podsOf(ctx, w)
	if err == nil && len(pods) == 0 {
		err = fmt.Errorf("%s has no running pods", t)
	}
	return pods, err
}
