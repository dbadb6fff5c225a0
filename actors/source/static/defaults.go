package static

import (
	"github.com/distribution/reference"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"
)

// setDefaults fills in what the apiserver would, so that nothing downstream can
// tell a static pod's spec from any other.
func setDefaults(spec *v1.PodSpec) {
	fill(&spec.DNSPolicy, v1.DNSClusterFirst)
	fill(&spec.RestartPolicy, v1.RestartPolicyAlways)
	fill(&spec.SchedulerName, v1.DefaultSchedulerName)
	fill(&spec.SecurityContext, &v1.PodSecurityContext{})
	fill(&spec.TerminationGracePeriodSeconds, new(int64(v1.DefaultTerminationGracePeriodSeconds)))
	fill(&spec.EnableServiceLinks, new(v1.DefaultEnableServiceLinks))
	fill(&spec.ServiceAccountName, spec.DeprecatedServiceAccount)
	if *spec.TerminationGracePeriodSeconds < 0 {
		*spec.TerminationGracePeriodSeconds = 1
	}
	roundUp(spec.Overhead)
	for _, containers := range [][]v1.Container{spec.InitContainers, spec.Containers} {
		for i := range containers {
			defaultContainer(&containers[i], spec.HostNetwork)
		}
	}
	for i := range spec.Volumes {
		defaultVolume(&spec.Volumes[i].VolumeSource)
	}
	defaultPodResources(spec)
}

func fill[T comparable](field *T, value T) {
	var zero T
	if *field == zero {
		*field = value
	}
}

func defaultContainer(c *v1.Container, hostNetwork bool) {
	fill(&c.ImagePullPolicy, pullPolicy(c.Image))
	fill(&c.TerminationMessagePath, v1.TerminationMessagePathDefault)
	fill(&c.TerminationMessagePolicy, v1.TerminationMessageReadFile)
	for i := range c.Ports {
		fill(&c.Ports[i].Protocol, v1.ProtocolTCP)
		if hostNetwork {
			fill(&c.Ports[i].HostPort, c.Ports[i].ContainerPort)
		}
	}
	for _, env := range c.Env {
		if env.ValueFrom != nil {
			defaultFieldRef(env.ValueFrom.FieldRef)
		}
	}
	for _, probe := range []*v1.Probe{c.StartupProbe, c.LivenessProbe, c.ReadinessProbe} {
		if probe != nil {
			defaultProbe(probe)
		}
	}
	if c.Lifecycle != nil {
		for _, hook := range []*v1.LifecycleHandler{c.Lifecycle.PostStart, c.Lifecycle.PreStop} {
			if hook != nil {
				defaultHTTPGet(hook.HTTPGet)
			}
		}
	}
	roundUp(c.Resources.Limits)
	roundUp(c.Resources.Requests)
	requestAtLeast(&c.Resources, c.Resources.Limits)
}

// defaultPodResources gives a pod that has limits of its own the requests of
// its containers, or failing those its limits.
func defaultPodResources(spec *v1.PodSpec) {
	if spec.Resources == nil {
		return
	}
	roundUp(spec.Resources.Limits)
	roundUp(spec.Resources.Requests)
	if len(spec.Resources.Limits) == 0 {
		return
	}
	sums := resourcehelper.AggregateContainerRequests(&v1.Pod{Spec: *spec}, resourcehelper.PodResourcesOptions{})
	for name := range sums {
		if name != v1.ResourceCPU && name != v1.ResourceMemory {
			delete(sums, name)
		}
	}
	requestAtLeast(spec.Resources, sums)
	requestAtLeast(spec.Resources, spec.Resources.Limits)
}

// requestAtLeast takes from amounts each request that r lacks.
func requestAtLeast(r *v1.ResourceRequirements, amounts v1.ResourceList) {
	for name, amount := range amounts {
		if r.Requests == nil {
			r.Requests = v1.ResourceList{}
		}
		if _, set := r.Requests[name]; !set {
			r.Requests[name] = amount.DeepCopy()
		}
	}
}

func roundUp(list v1.ResourceList) {
	for name, amount := range list {
		amount.RoundUp(resource.Milli)
		list[name] = amount
	}
}

// pullPolicy pulls each time an image whose tag is, or is taken to be, "latest".
func pullPolicy(image string) v1.PullPolicy {
	if named, err := reference.ParseNormalizedNamed(image); err == nil {
		if tagged, ok := reference.TagNameOnly(named).(reference.Tagged); ok && tagged.Tag() == "latest" {
			return v1.PullAlways
		}
	}
	return v1.PullIfNotPresent
}

func defaultProbe(p *v1.Probe) {
	fill(&p.TimeoutSeconds, 1)
	fill(&p.PeriodSeconds, 10)
	fill(&p.SuccessThreshold, 1)
	fill(&p.FailureThreshold, 3)
	defaultHTTPGet(p.HTTPGet)
	if p.GRPC != nil {
		fill(&p.GRPC.Service, new(""))
	}
}

func defaultHTTPGet(get *v1.HTTPGetAction) {
	if get != nil {
		fill(&get.Path, "/")
		fill(&get.Scheme, v1.URISchemeHTTP)
	}
}

func defaultFieldRef(ref *v1.ObjectFieldSelector) {
	if ref != nil {
		fill(&ref.APIVersion, "v1")
	}
}

func defaultVolume(v *v1.VolumeSource) {
	switch {
	case *v == v1.VolumeSource{}:
		v.EmptyDir = &v1.EmptyDirVolumeSource{}
	case v.HostPath != nil:
		fill(&v.HostPath.Type, new(v1.HostPathUnset))
	case v.DownwardAPI != nil:
		fill(&v.DownwardAPI.DefaultMode, new(v1.DownwardAPIVolumeSourceDefaultMode))
	case v.Projected != nil:
		fill(&v.Projected.DefaultMode, new(v1.ProjectedVolumeSourceDefaultMode))
	case v.Image != nil:
		fill(&v.Image.PullPolicy, pullPolicy(v.Image.Reference))
	}
	for _, item := range downwardItems(v) {
		defaultFieldRef(item.FieldRef)
	}
}

func downwardItems(v *v1.VolumeSource) []v1.DownwardAPIVolumeFile {
	var items []v1.DownwardAPIVolumeFile
	if v.DownwardAPI != nil {
		items = append(items, v.DownwardAPI.Items...)
	}
	if v.Projected != nil {
		for _, source := range v.Projected.Sources {
			if source.DownwardAPI != nil {
				items = append(items, source.DownwardAPI.Items...)
			}
		}
	}
	return items
}
