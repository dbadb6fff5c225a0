package quota

import (
	"fmt"
	"math"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/quota/charge"
	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/quota/usagecache"
)

var (
	queueResource = schema.GroupVersionResource{Group: "scheduling.run.ai", Version: "v2", Resource: "queues"}
	groupResource = schema.GroupVersionResource{Group: "scheduling.run.ai", Version: "v2alpha2", Resource: "podgroups"}
)

const megabyte = 1e6

type queueSpec struct {
	ParentQueue string `json:"parentQueue"`
	Resources   *struct {
		CPU    queueBounds `json:"cpu"`
		Memory queueBounds `json:"memory"`
	} `json:"resources"`
}

// queueBounds are in millicores or megabytes. One that is left out is 0, which is a bound.
type queueBounds struct {
	Quota float64 `json:"quota"`
	Limit float64 `json:"limit"`
}

type groupSpec struct {
	Queue             string                    `json:"queue"`
	PriorityClassName string                    `json:"priorityClassName"`
	Preemptibility    usagecache.Preemptibility `json:"preemptibility"`
}

func specOf[S any](object *unstructured.Unstructured) (S, error) {
	var typed struct {
		Spec S `json:"spec"`
	}
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, &typed); err != nil {
		return typed.Spec, fmt.Errorf("the spec of %s %q cannot be read: %w", object.GetKind(), object.GetName(), err)
	}
	return typed.Spec, nil
}

// queueOf gives at least the queue's name, even with an error.
func queueOf(object *unstructured.Unstructured) (usagecache.Queue, error) {
	spec, err := specOf[queueSpec](object)
	cpu, memory := queueBounds{usagecache.Unbounded, usagecache.Unbounded}, queueBounds{usagecache.Unbounded, usagecache.Unbounded}
	if spec.Resources != nil {
		cpu, memory = spec.Resources.CPU, spec.Resources.Memory
	}
	return usagecache.Queue{
		Name: object.GetName(), UID: object.GetUID(), Parent: spec.ParentQueue,
		Bounds: [len(usagecache.Bounds)][len(charge.Resources)]int64{
			usagecache.Limit: {charge.CPU: bound(cpu.Limit, 1), charge.Memory: bound(memory.Limit, megabyte)},
			usagecache.Quota: {charge.CPU: bound(cpu.Quota, 1), charge.Memory: bound(memory.Quota, megabyte)},
		},
	}, err
}

// bound is the whole millicores or bytes within a value.
func bound(value, unit float64) int64 {
	if value < 0 {
		return usagecache.Unbounded
	}
	// A product such as 1.001 × 10^6 falls a hair short of the whole number that it stands for.
	return int64(min(math.Floor(value*unit+1e-3), 1<<62))
}

// groupOf gives at least the group's name, even with an error.
func groupOf(object *unstructured.Unstructured) (usagecache.Group, error) {
	spec, err := specOf[groupSpec](object)
	return usagecache.Group{
		Name:  types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()},
		Queue: spec.Queue, Class: spec.PriorityClassName, Preemptibility: spec.Preemptibility,
	}, err
}
