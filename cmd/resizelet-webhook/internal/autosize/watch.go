package autosize

import (
	"context"
	"fmt"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	batchv1 "k8s.io/api/batch/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/actors/core/backoff"
	"github.com/resizelet/resizelet/actors/source/listwatch"
	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/autosize/api"
	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/autosize/decide"
)

var (
	vpaResource = schema.GroupVersionResource{Group: "autoscaling.k8s.io", Version: "v1", Resource: "verticalpodautoscalers"}
	// workloads can stand between a pod and what a targetRef names.
	workloads = map[string]schema.GroupVersionResource{
		"ReplicaSet":  appsv1.SchemeGroupVersion.WithResource("replicasets"),
		"Deployment":  appsv1.SchemeGroupVersion.WithResource("deployments"),
		"StatefulSet": appsv1.SchemeGroupVersion.WithResource("statefulsets"),
		"DaemonSet":   appsv1.SchemeGroupVersion.WithResource("daemonsets"),
		"Job":         batchv1.SchemeGroupVersion.WithResource("jobs"),
	}
)

// startWatches returns once all has been listed, or with false if ctx ends first. Pods
// come last, so that each is selected once.
func (c *controller) startWatches(ctx context.Context, running *sync.WaitGroup) bool {
	first := []loop{
		follow(c, api.Resource.Resource, "", c.api.custom.Resource(api.Resource), c.autosizerOf, (*decide.Cluster).SetAutosizer),
		follow(c, vpaResource.Resource, "", c.api.custom.Resource(vpaResource), vpaOf, setScaler("VerticalPodAutoscaler")),
		follow(c, "horizontalpodautoscalers", "", c.api.hpas.HorizontalPodAutoscalers(""), hpaOf, setScaler("HorizontalPodAutoscaler")),
	}
	for kind, resource := range workloads {
		first = append(first, follow(c, resource.Resource, "", c.api.metadata.Resource(resource),
			func(workload *metav1.PartialObjectMetadata) *decide.Ref { return new(decide.ControllerOf(workload)) },
			func(cluster *decide.Cluster, now time.Time, key types.NamespacedName, owner *decide.Ref) {
				cluster.SetOwner(now, key.Namespace, decide.Ref{Kind: kind, Name: key.Name}, owner)
			}))
	}
	unfinished := fmt.Sprintf("status.phase!=%s,status.phase!=%s", v1.PodSucceeded, v1.PodFailed)
	for _, loops := range [][]loop{first, {follow(c, "pods", unfinished, c.api.core.Pods(""), decide.PodOf, (*decide.Cluster).SetPod)}} {
		var listing sync.WaitGroup
		for _, run := range loops {
			listing.Add(1)
			running.Go(func() {
				listed := sync.OnceFunc(listing.Done)
				defer listed()
				run(ctx, listed)
			})
		}
		listing.Wait()
	}
	return ctx.Err() == nil
}

// loop follows one kind of object until ctx ends, and calls listed after each list.
type loop func(ctx context.Context, listed func())

// follow tells the cluster of each object, reduced to a T, and with nil of each that has gone.
func follow[L listwatch.List, O listwatch.Object, T any](c *controller, name, fields string, client listwatch.Client[L],
	reduce func(O) *T, set func(*decide.Cluster, time.Time, types.NamespacedName, *T),
) loop {
	type item struct {
		key   types.NamespacedName
		value *T
	}
	present := map[types.NamespacedName]struct{}{}
	tell := func(it item) {
		if present[it.key] = struct{}{}; it.value == nil {
			delete(present, it.key)
		}
		c.change(func(cluster *decide.Cluster) { set(cluster, time.Now(), it.key, it.value) })
	}
	keyOf := func(object O) types.NamespacedName {
		return types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}
	}
	return func(ctx context.Context, listed func()) {
		replace := func(all []item, _ string) {
			gone := present
			present = make(map[types.NamespacedName]struct{}, len(all))
			for _, it := range all {
				tell(it)
				delete(gone, it.key)
			}
			for key := range gone {
				tell(item{key: key})
			}
			listed()
		}
		listwatch.Run(ctx, client, listwatch.Options[O, item]{
			Name: name, FieldSelector: fields, PageSize: 500, Log: c.log,
			Delay:   backoff.Exponential{First: 100 * time.Millisecond, Max: 3 * time.Second}.Delay,
			Reduce:  func(object O) (item, bool) { return item{keyOf(object), reduce(object)}, true },
			Replace: replace,
			Update:  func(object O) { tell(item{keyOf(object), reduce(object)}) },
			Delete:  func(object O) { tell(item{key: keyOf(object)}) },
			ListFailed: func(err error) {
				if apierrors.IsNotFound(err) { // no such CRD, so far
					replace(nil, "")
					return
				}
				c.unlisted.Store(new(fmt.Errorf("list %s: %w", name, err)))
				c.log.Warn("Listing failed; retrying", "objects", name, "err", err)
			},
		})
	}
}

func (c *controller) autosizerOf(object *unstructured.Unstructured) *api.Autosizer {
	var a api.Autosizer
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &a); err != nil {
		c.log.Warn("Ignoring an Autosizer that cannot be read", "autosizer", object.GetNamespace()+"/"+object.GetName(), "err", err)
		return nil
	}
	a.ManagedFields = nil
	return &a
}

func setScaler(kind string) func(*decide.Cluster, time.Time, types.NamespacedName, *decide.Scaler) {
	return func(cluster *decide.Cluster, now time.Time, key types.NamespacedName, scaler *decide.Scaler) {
		cluster.SetScaler(now, key.Namespace, decide.Ref{Kind: kind, Name: key.Name}, scaler)
	}
}

func vpaOf(vpa *unstructured.Unstructured) *decide.Scaler {
	field := func(object, name string) string {
		value, _, _ := unstructured.NestedString(vpa.Object, "spec", object, name)
		return value
	}
	return &decide.Scaler{
		Target: decide.Ref{Kind: field("targetRef", "kind"), Name: field("targetRef", "name")},
		Sizes:  field("updatePolicy", "updateMode") != "Off",
	}
}

func hpaOf(hpa *autoscalingv2.HorizontalPodAutoscaler) *decide.Scaler {
	target := hpa.Spec.ScaleTargetRef
	scaler := &decide.Scaler{Target: decide.Ref{Kind: target.Kind, Name: target.Name}}
	for _, metric := range hpa.Spec.Metrics {
		if m := metric.Resource; m != nil && m.Target.AverageUtilization != nil {
			scaler.Reads = append(scaler.Reads, decide.Request{Container: api.AnyContainer, Resource: m.Name})
		}
		if m := metric.ContainerResource; m != nil && m.Target.AverageUtilization != nil {
			scaler.Reads = append(scaler.Reads, decide.Request{Container: m.Container, Resource: m.Name})
		}
	}
	return scaler
}
