package usagecache

import (
	"fmt"

	"k8s.io/apimachinery/pkg/types"
)

// The labels of a pod from which KAI Scheduler fills in its group.
const (
	queueLabel          = "kai.scheduler/queue"
	preemptibilityLabel = "kai.scheduler/preemptibility"
	classLabel          = "priorityClassName"
)

// Warnings names the values in a pod's labels and in its group that mean nothing. The
// scheduler passes over them, so the pod may be held to other bounds than its owner thinks.
func (c *Cache) Warnings(name types.NamespacedName, labels map[string]string) (warnings []string) {
	group, ok := c.groups[name]
	if !ok {
		return nil
	}
	warn := func(field, value, cause string) {
		kind := NonPreemptible
		if c.preemptible(group) {
			kind = Preemptible
		}
		warnings = append(warnings, fmt.Sprintf("%s is ignored: %.253q %s; the pod counts as %s in queue %.253q", field, value, cause, kind, group.Queue))
	}
	preemptibility := func(field string, value Preemptibility) {
		if value != "" && value != Preemptible && value != NonPreemptible {
			warn(field, string(value), fmt.Sprintf("is neither %q nor %q", Preemptible, NonPreemptible))
		}
	}
	class := func(field, value string) {
		if _, exists := c.classes[value]; value != "" && !exists {
			warn(field, value, "names no PriorityClass")
		}
	}
	preemptibility("the PodGroup's spec.preemptibility", group.Preemptibility)
	class("the PodGroup's spec.priorityClassName", group.Class)
	preemptibility("the pod's label "+preemptibilityLabel, Preemptibility(labels[preemptibilityLabel]))
	class("the pod's label "+classLabel, labels[classLabel])
	if _, exists := c.queues[labels[queueLabel]]; labels[queueLabel] != "" && !exists {
		warn("the pod's label "+queueLabel, labels[queueLabel], "names no queue")
	}
	return warnings
}
