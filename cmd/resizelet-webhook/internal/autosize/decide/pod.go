package decide

import (
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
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
	for i := range p.containers {
		c, spec := &p.containers[i], resources.Spec(pod, i)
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

// Ref names an object in a pod's namespace.
type Ref struct {
	schema.GroupKind
	Name string
}

func (r Ref) String() string { return r.Kind + "/" + r.Name }

// RefTo drops the version. Like the HPA's validation, it takes the kinds of the group
// apps to be meant where a reference has no apiVersion.
func RefTo(apiVersion, kind, name string) Ref {
	if apiVersion == "" {
		apiVersion = appsv1.SchemeGroupVersion.String()
	}
	return Ref{schema.FromAPIVersionAndKind(apiVersion, kind).GroupKind(), name}
}

// ControllerOf is the zero Ref for an object that has no controller.
func ControllerOf(object metav1.Object) Ref {
	if owner := metav1.GetControllerOfNoCopy(object); owner != nil {
		return RefTo(owner.APIVersion, owner.Kind, owner.Name)
	}
	return Ref{}
}

var (
	replicaSet = schema.GroupKind{Group: "apps", Kind: "ReplicaSet"}
	job        = schema.GroupKind{Group: "batch", Kind: "Job"}
)

// likelyOwner reads from its name what controls a pod's controller. A new ReplicaSet's
// or Job's pods can arrive before the watch has shown it.
func (p *Pod) likelyOwner() Ref {
	i := strings.LastIndexByte(p.controller.Name, '-')
	if i < 1 {
		return Ref{}
	}
	name, suffix := p.controller.Name[:i], p.controller.Name[i+1:]
	switch {
	case p.controller.GroupKind == replicaSet && suffix == p.labels[appsv1.DefaultDeploymentUniqueLabelKey]:
		return RefTo("apps/v1", "Deployment", name)
	case p.controller.GroupKind == job && len(suffix) == 8 && strings.Trim(suffix, "0123456789") == "": // minutes since 1970
		return RefTo("batch/v1", "CronJob", name)
	}
	return Ref{}
}
