package admit

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"
)

// CanRun says why the node would not run a pod even if it had no other.
func (p Policy) CanRun(pod *v1.Pod, node *v1.Node, allocatable v1.ResourceList) error {
	if fields := Unsupported(pod); len(fields) > 0 {
		return errors.New("resizelet does not support " + strings.Join(fields, ", "))
	}
	if r := p.Check(pod, node); r != nil {
		return errors.New(r.Message)
	}
	requests := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})
	for _, name := range slices.Sorted(maps.Keys(requests)) {
		if room, counted := allocatable[name]; counted && room.Cmp(requests[name]) < 0 {
			return fmt.Errorf("the pod requests %s of %s, and the node has %s", new(requests[name]), name, &room)
		}
	}
	return nil
}
