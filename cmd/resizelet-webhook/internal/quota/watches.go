package quota

import (
	"context"
	"time"

	v1 "k8s.io/api/core/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/quota/usagecache"
)

// watches returns the loops that fill the view, for just the checks that are on.
func (h *hook) watches() (loops []func(context.Context)) {
	add := func(k kind, loop func(context.Context)) {
		h.view.listed[k] = false
		loops = append(loops, loop)
	}
	b := h.view.cache
	if h.options.Validate || h.options.MaxUpsizes > 0 {
		add(pods, feed[*v1.Pod, *v1.PodList, *usagecache.Pod]{
			kind: pods, client: h.api.core.Pods(""), fields: h.podSelector(), known: b.KnownPod, view: h.view, log: h.log,
			reduce: func(pod *v1.Pod) (*usagecache.Pod, error) { return usagecache.PodOf(pod, h.options.Scheduler), nil },
			set:    func(pod *usagecache.Pod) { b.SetPod(pod, time.Now()) },
			remove: func(pod *usagecache.Pod) { b.RemovePod(pod.UID, pod.Version) },
			replace: func(all []*usagecache.Pod, version string) {
				b.ReplacePods(all, usagecache.ParseVersion(version), time.Now())
			},
		}.run)
	}
	if !h.options.Validate {
		return loops
	}
	add(groups, feed[*unstructured.Unstructured, *unstructured.UnstructuredList, usagecache.Group]{
		kind: groups, client: h.api.groups, view: h.view, log: h.log, reduce: groupOf, known: b.KnownGroup,
		set: b.SetGroup, remove: b.RemoveGroup, replace: func(all []usagecache.Group, _ string) { b.ReplaceGroups(all) },
	}.run)
	add(queues, feed[*unstructured.Unstructured, *unstructured.UnstructuredList, usagecache.Queue]{
		kind: queues, client: h.api.queues, view: h.view, log: h.log, reduce: queueOf,
		set: b.SetQueue, remove: b.RemoveQueue, replace: func(all []usagecache.Queue, _ string) { b.ReplaceQueues(all) },
	}.run)
	add(classes, feed[*schedulingv1.PriorityClass, *schedulingv1.PriorityClassList, usagecache.Class]{
		kind: classes, client: h.api.classes, view: h.view, log: h.log,
		reduce: func(c *schedulingv1.PriorityClass) (usagecache.Class, error) {
			return usagecache.Class{Name: c.Name, Value: c.Value, Default: c.GlobalDefault}, nil
		},
		set: b.SetClass, remove: b.RemoveClass, replace: func(all []usagecache.Class, _ string) { b.ReplaceClasses(all) },
	}.run)
	return loops
}

// podSelector matches the pods for which charge.Counts, and which a check can concern.
func (h *hook) podSelector() string {
	terms := []fields.Selector{
		fields.OneTermNotEqualSelector("spec.nodeName", ""),
		fields.OneTermNotEqualSelector("status.phase", string(v1.PodSucceeded)),
		fields.OneTermNotEqualSelector("status.phase", string(v1.PodFailed)),
	}
	if h.options.MaxUpsizes == 0 {
		terms = append(terms, fields.OneTermEqualSelector("spec.schedulerName", h.options.Scheduler))
	}
	return fields.AndSelectors(terms...).String()
}
