package eviction

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/utils/ptr"

	"github.com/resizelet/resizelet/actors/stats"
)

// shortestGrace is what a pod gets when the node cannot wait.
const shortestGrace = time.Second

// candidate is a pod that may be evicted, with its allocated sizes.
type candidate struct {
	*v1.Pod
	// used is how much it has of the resource that is short.
	used int64
	// usedBy is the containers' part of that, where it can be told.
	usedBy    map[string]int64
	freshness stats.Freshness
}

// victim is the decision to evict one pod.
type victim struct {
	pod         *v1.Pod
	signal      string // or the name of its own limit
	message     string
	annotations map[string]string
	grace       time.Duration
	overLimit   bool // its own, as opposed to the node being under pressure
}

// choose picks the pod to give way: first those that use more than they asked
// for, then by rising priority, then the one that is furthest over. A pod
// without fresh figures is taken to be over by at least what the node lacks.
func choose(s shortage, candidates []candidate) (candidate, bool) {
	if len(candidates) == 0 {
		return candidate{}, false
	}
	name := s.signal.resource()
	excess := make(map[*v1.Pod]int64, len(candidates))
	for _, c := range candidates {
		request := resourcehelper.PodRequests(c.Pod, resourcehelper.PodResourcesOptions{})[name]
		excess[c.Pod] = c.used - request.Value()
		if c.freshness != stats.Fresh {
			excess[c.Pod] = max(excess[c.Pod], s.shortfall)
		}
	}
	// Nobody can ask for process IDs, so there priority comes first.
	within := func(c candidate) bool { return name != resourcePIDs && excess[c.Pod] <= 0 }
	return slices.MinFunc(candidates, func(a, b candidate) int {
		return cmp.Or(
			falseFirst(within(a), within(b)),
			cmp.Compare(ptr.Deref(a.Spec.Priority, 0), ptr.Deref(b.Spec.Priority, 0)),
			cmp.Compare(excess[b.Pod], excess[a.Pod]),
			cmp.Compare(a.UID, b.UID),
		)
	}), true
}

// graceFor is how long the pod may take to stop. A negative maxGrace leaves a
// soft eviction's grace period to the pod.
func (t Threshold) graceFor(pod *v1.Pod, maxGrace time.Duration) time.Duration {
	if !t.soft {
		return shortestGrace
	}
	grace := time.Duration(ptr.Deref(pod.Spec.TerminationGracePeriodSeconds, v1.DefaultTerminationGracePeriodSeconds)) * time.Second
	if maxGrace >= 0 {
		grace = min(grace, maxGrace)
	}
	return max(grace, shortestGrace)
}

func explain(s shortage, c candidate) victim {
	name := s.signal.resource()
	message := s.message()
	var offenders, usages []string
	for _, container := range slices.Concat(c.Spec.InitContainers, c.Spec.Containers) {
		request := container.Resources.Requests[name]
		used := resource.NewQuantity(c.usedBy[container.Name], resource.BinarySI)
		if used.Cmp(request) > 0 {
			message += fmt.Sprintf("Container %s was using %s, request is %s, has larger consumption of %v. ",
				container.Name, used, &request, name)
			offenders, usages = append(offenders, container.Name), append(usages, used.String())
		}
	}
	return victim{pod: c.Pod, signal: s.signal.String(), message: message, annotations: map[string]string{
		"starved_resource":           string(name),
		"offending_containers":       strings.Join(offenders, ","),
		"offending_containers_usage": strings.Join(usages, ","),
	}}
}

// onDisk weighs a pod by what it keeps on the filesystem that is short.
func onDisk(pod *v1.Pod, s signal, storage stats.Storage, separateImageFS bool) candidate {
	c := candidate{Pod: pod, usedBy: map[string]int64{}}
	layers, rest := s.holdsLayers(separateImageFS), s.holdsPodFiles(separateImageFS)
	count := func(u stats.DiskUsage, counts bool) int64 {
		switch {
		case !counts:
			return 0
		case s.resource() == resourceInodes:
			return u.Inodes
		default:
			return u.Bytes
		}
	}
	for name, container := range storage.Containers {
		used := count(container.Layer, layers) + count(container.Logs, rest)
		c.used += used + count(container.PreviousLayer, layers)
		if s.resource() != resourceInodes {
			c.usedBy[name] = used
		}
	}
	c.used += count(storage.Files, rest)
	for _, volume := range storage.Volumes {
		c.used += count(volume.DiskUsage, rest && volume.Ephemeral)
	}
	return c
}
