package server

import (
	"fmt"
	"strings"

	v1 "k8s.io/api/core/v1"
)

// RemoveAnnotation deletes an annotation that exists.
func RemoveAnnotation(key string) Patch {
	return Patch{{Op: "remove", Path: "/metadata/annotations/" + strings.ReplaceAll(key, "/", "~1")}} // no key has a ~
}

// ResourceLists gives every container the lists of requests and limits that it lacks,
// empty, so that Resize can follow whatever the pod has.
func ResourceLists(pod *v1.Pod) (p Patch) {
	add := func(field string, containers []v1.Container) {
		for i, c := range containers {
			path := fmt.Sprintf("/spec/%s/%d/resources", field, i)
			if len(c.Resources.Requests) == 0 {
				p = append(p, operationOf("add", path+"/requests", map[string]string{}))
			}
			if len(c.Resources.Limits) == 0 {
				p = append(p, operationOf("add", path+"/limits", map[string]string{}))
			}
		}
	}
	add("initContainers", pod.Spec.InitContainers)
	add("containers", pod.Spec.Containers)
	return p
}
