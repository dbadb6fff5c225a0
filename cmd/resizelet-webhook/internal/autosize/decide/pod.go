package decide

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/actors/core/api/autosizeapi"
	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/actors/core/resources"
)

type size = autosizeapi.Size

// Pod is all that decisions need of a pod. It is never changed.
type Pod struct {
	types.NamespacedName
	UID             types.UID
	Generation      int64
	ResourceVersion string
	Sizes           resources.Pod
	Annotations     Annotations

	labels     labels.Set
	controller Ref
	class      v1.PodQOSClass
	fixed      Exclusion   // why no Autosizer can size it, if that is so
	containers []container // in the order of Sizes
}

type container struct {
	restarts autosizeapi.ByResource[bool] // to be resized
	actuated autosizeapi.ByResource[size]
	original autosizeapi.ByResource[int64] // requests
	ready    bool
	report   *autosizeapi.ContainerReport // nil if the node has made none
	current  bool                         // the report is about this generation
}

// PodOf reduces a pod. A report that cannot be read counts as none.
func PodOf(pod *v1.Pod) *Pod {
	p := &Pod{
		NamespacedName: types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name},
		UID:            pod.UID, Generation: pod.Generation, ResourceVersion: pod.ResourceVersion, Sizes: resources.Of(pod),
		Annotations: Annotations{Settings: pod.Annotations[autosizeapi.Annotation], Original: pod.Annotations[OriginalAnnotation]},
		labels:      pod.Labels, controller: ControllerOf(pod), class: resources.QOS(pod),
	}
	p.fixed = p.whyFixed(pod)
	report, _ := autosizeapi.ReportOf(&pod.Status)
	statuses := slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
	p.containers = make([]container, len(p.Sizes.Containers))
	originals := parseOriginals(p.Annotations.Original)
	for i := range p.containers {
		c, spec := &p.containers[i], resources.Spec(pod, i)
		c.original = originals.of(p.Sizes.Containers[i])
		var actuated resources.Size
		for _, status := range statuses {
			if status.Name == spec.Name && status.Resources != nil {
				c.ready, actuated = status.Ready, resources.SizeOf(*status.Resources)
			}
		}
		for _, r := range resources.All {
			*c.actuated.Of(r) = autosizeapi.SizeOf(actuated[r])
			*c.restarts.Of(r) = slices.Contains(spec.ResizePolicy, v1.ContainerResizePolicy{ResourceName: r.Name(), RestartPolicy: v1.RestartContainer})
		}
		if reported, ok := report.Containers[spec.Name]; ok {
			c.report, c.current = new(knownWords(reported)), report.Generation == pod.Generation
		}
	}
	return p
}

func (p *Pod) whyFixed(pod *v1.Pod) Exclusion {
	_, mirror := podutil.MirrorOf(pod)
	switch {
	case mirror:
		return Exclusion{"StaticPod", "a static pod cannot be resized through the API"}
	case p.Sizes.PodLevel != resources.Size{}:
		return Exclusion{"PodLevelResources", "it has pod-level resources"}
	case len(pod.Spec.ResourceClaims) > 0:
		return Exclusion{"ResourceClaims", "a pod with resource claims cannot be resized"}
	case p.class == v1.PodQOSBestEffort:
		return Exclusion{"BestEffort", "it has no request or limit, and a resize cannot change its QoS class"}
	}
	return Exclusion{}
}

// knownWords replaces a cause or an obstacle that this release does not know. They
// come from a node, and go into events, statuses and the labels of series.
func knownWords(report autosizeapi.ContainerReport) autosizeapi.ContainerReport {
	const other = "Other"
	for _, r := range resources.All {
		of := report.Of(r)
		switch of.Cause {
		case autosizeapi.MemoryGrowth, autosizeapi.Thrashing, autosizeapi.OOMKilled, autosizeapi.Throttled, autosizeapi.CPUPressure,
			autosizeapi.AboveRequest, autosizeapi.Startup, autosizeapi.StartupOver, autosizeapi.Unused, autosizeapi.OutOfBounds, autosizeapi.Withdrawn:
		default:
			of.Cause = other
		}
		switch of.Blocked {
		case "", autosizeapi.AtCeiling, autosizeapi.NodeFull, autosizeapi.Refused, autosizeapi.NeedsRestart:
		default:
			of.Blocked = other
		}
	}
	return report
}

func (p *Pod) size(i int, r resources.Resource) size {
	return autosizeapi.SizeOf(p.Sizes.Containers[i].Size[r])
}
