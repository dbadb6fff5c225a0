package admit

import (
	"errors"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/actors/pod/volume"
)

// Unsupported names the fields of a pod that resizelet cannot honour. Such a pod
// must not be started, since it would run without what it asked for.
func Unsupported(pod *v1.Pod) (fields []string) {
	if !ptr.Deref(pod.Spec.HostUsers, true) {
		fields = append(fields, "spec.hostUsers")
	}
	if len(pod.Spec.ResourceClaims) > 0 {
		fields = append(fields, "spec.resourceClaims")
	}
	if unsupported, ok := errors.AsType[*volume.UnsupportedError](volume.Check(pod)); ok {
		fields = append(fields, unsupported.Field)
	}
	for c := range podutil.Containers(pod) {
		for _, field := range unsupportedIn(c) {
			path := strings.NewReplacer("{", "[", "}", "]").Replace(podutil.Reference(pod, c.Name).FieldPath)
			fields = append(fields, path+"."+field)
		}
	}
	return fields
}

func unsupportedIn(c *v1.Container) (fields []string) {
	for _, v := range c.Env {
		if v.ValueFrom != nil && v.ValueFrom.FileKeyRef != nil {
			fields = append(fields, "env["+v.Name+"].valueFrom.fileKeyRef")
		}
	}
	if c.Lifecycle != nil && c.Lifecycle.StopSignal != nil {
		fields = append(fields, "lifecycle.stopSignal")
	}
	// The API demands a limit for an extended resource. Nothing in a pod tells one
	// that is merely counted from one that a device plugin must hand over.
	for _, name := range slices.Sorted(maps.Keys(c.Resources.Limits)) {
		if amount := c.Resources.Limits[name]; strings.Contains(string(name), "/") && !amount.IsZero() {
			fields = append(fields, "resources.limits["+string(name)+"]")
		}
	}
	return fields
}
