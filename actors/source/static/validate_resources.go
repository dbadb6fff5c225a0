package static

import (
	"maps"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/resizelet/resizelet/cri/podspec"
)

func (c *checker) podResources(at *field.Path) {
	c.resourceList(at.Child("overhead"), c.spec.Overhead)
	pod, at := c.spec.Resources, at.Child("resources")
	if pod == nil {
		return
	}
	c.resources(at, pod)
	sums := resourcehelper.AggregateContainerRequests(&v1.Pod{Spec: *c.spec}, resourcehelper.PodResourcesOptions{})
	for _, name := range sortedNames(pod.Requests) {
		request, at := pod.Requests[name], at.Child("requests").Key(string(name))
		c.forbid(!resourcehelper.IsSupportedPodLevelResource(name), at, "only a container can have it")
		c.forbid(request.Cmp(sums[name]) < 0, at, "cannot be less than the containers request together")
	}
	for _, name := range sortedNames(pod.Limits) {
		limit := pod.Limits[name]
		exceeds := func(container v1.Container) bool { return limit.Cmp(container.Resources.Limits[name]) < 0 }
		c.forbid(slices.ContainsFunc(c.spec.Containers, exceeds), at.Child("limits").Key(string(name)), "cannot be less than a container's limit")
	}
}

func (c *checker) containerResources(at *field.Path, container *v1.Container) {
	r := &container.Resources
	c.resources(at.Child("resources"), r)
	_, cpu := r.Requests[v1.ResourceCPU]
	_, memory := r.Requests[v1.ResourceMemory]
	for _, name := range sortedNames(r.Requests) {
		request, at := r.Requests[name], at.Child("resources", "requests").Key(string(name))
		c.forbid((hugePages(name) || extended(name)) && !request.Equal(r.Limits[name]), at, "needs an equal limit")
		c.forbid(hugePages(name) && !cpu && !memory, at, "huge pages need a request for cpu or memory too")
	}

	named := map[v1.ResourceName]bool{}
	for i, policy := range container.ResizePolicy {
		at := at.Child("resizePolicy").Index(i)
		oneOf(c, at.Child("resourceName"), policy.ResourceName, v1.ResourceCPU, v1.ResourceMemory)
		unique(c, at.Child("resourceName"), policy.ResourceName, named)
		oneOf(c, at.Child("restartPolicy"), policy.RestartPolicy, v1.NotRequired, v1.RestartContainer)
		c.forbid(policy.RestartPolicy == v1.RestartContainer && c.spec.RestartPolicy == v1.RestartPolicyNever,
			at.Child("restartPolicy"), "the pod's restartPolicy is Never")
	}
}

func (c *checker) resources(at *field.Path, r *v1.ResourceRequirements) {
	c.noReference(len(r.Claims) > 0, at.Child("claims"))
	c.resourceList(at.Child("limits"), r.Limits)
	c.resourceList(at.Child("requests"), r.Requests)
	for _, name := range sortedNames(r.Requests) {
		limit, limited := r.Limits[name]
		c.forbid(limited && limit.Cmp(r.Requests[name]) < 0, at.Child("requests").Key(string(name)), "cannot exceed the limit")
	}
}

func (c *checker) resourceList(at *field.Path, list v1.ResourceList) {
	for _, name := range sortedNames(list) {
		amount, at := list[name], at.Key(string(name))
		c.forbid(amount.Sign() < 0, at, "cannot be negative")
		switch {
		case hugePages(name):
			size, ok := podspec.HugePageSize(name)
			c.forbid(!ok || size <= 0 || amount.Value()%size != 0, at, "must be a whole number of pages of a valid size")
		case strings.Contains(string(name), "/"):
			c.add(metavalidation.ValidateLabelName(string(name), at)...)
			c.forbid(extended(name) && amount.MilliValue()%1000 != 0, at, "must be a whole number")
		default:
			oneOf(c, at, name, v1.ResourceCPU, v1.ResourceMemory, v1.ResourceEphemeralStorage)
		}
	}
}

func (c *checker) resourceFieldRef(at *field.Path, ref *v1.ResourceFieldSelector) {
	if ref == nil {
		return
	}
	side, name, _ := strings.Cut(ref.Resource, ".")
	oneOf(c, at.Child("resource"), side, "limits", "requests")
	if name := v1.ResourceName(name); !hugePages(name) {
		oneOf(c, at.Child("resource"), name, v1.ResourceCPU, v1.ResourceMemory, v1.ResourceEphemeralStorage)
	}
	c.forbid(ref.Divisor.Sign() < 0, at.Child("divisor"), "cannot be negative")
}

func hugePages(name v1.ResourceName) bool {
	return strings.HasPrefix(string(name), v1.ResourceHugePagesPrefix)
}

// extended reports whether a resource is in a domain other than Kubernetes' own.
func extended(name v1.ResourceName) bool {
	return strings.Contains(string(name), "/") && !strings.Contains(string(name), v1.ResourceDefaultNamespacePrefix)
}

func sortedNames(list v1.ResourceList) []v1.ResourceName { return slices.Sorted(maps.Keys(list)) }
