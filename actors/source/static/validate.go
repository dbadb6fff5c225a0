package static

import (
	"fmt"
	"math"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// checker collects what is wrong with a pod that no apiserver has seen. It has the
// API's rules for the fields that the node acts on, and refuses the references that
// a static pod may not make. The other rules are left to DryRun.
type checker struct {
	spec     *v1.PodSpec
	problems field.ErrorList

	containers, volumes map[string]bool // the names that are taken
}

func validate(pod *v1.Pod) error {
	spec, at := &pod.Spec, field.NewPath("spec")
	c := &checker{spec: spec, containers: map[string]bool{}, volumes: map[string]bool{}}
	c.add(apivalidation.ValidateObjectMeta(&pod.ObjectMeta, true, apivalidation.NameIsDNSSubdomain, field.NewPath("metadata"))...)

	oneOf(c, at.Child("restartPolicy"), spec.RestartPolicy, v1.RestartPolicyAlways, v1.RestartPolicyOnFailure, v1.RestartPolicyNever)
	c.require(len(spec.Containers) > 0, at.Child("containers"))
	c.forbid(len(spec.EphemeralContainers) > 0, at.Child("ephemeralContainers"), "a pod cannot start with them")
	c.noReference(spec.ServiceAccountName != "", at.Child("serviceAccountName"))
	c.noReference(len(spec.ImagePullSecrets) > 0, at.Child("imagePullSecrets"))
	c.noReference(len(spec.ResourceClaims) > 0, at.Child("resourceClaims"))
	within(c, at.Child("activeDeadlineSeconds"), spec.ActiveDeadlineSeconds, 1, math.MaxInt32)
	c.placement(at)
	c.dns(at)
	c.podSecurity(at)
	c.podResources(at)

	for i, v := range spec.Volumes {
		c.name(at.Child("volumes").Index(i), v.Name, c.volumes)
		c.volume(at.Child("volumes").Index(i), &v.VolumeSource)
	}
	for i := range spec.InitContainers {
		c.initContainer(at.Child("initContainers").Index(i), &spec.InitContainers[i])
	}
	bound := map[v1.ContainerPort]bool{}
	for i := range spec.Containers {
		at := at.Child("containers").Index(i)
		c.container(at, &spec.Containers[i], bound)
		for j, port := range spec.Containers[i].Ports {
			c.forbid(spec.HostNetwork && port.HostPort != port.ContainerPort,
				at.Child("ports").Index(j).Child("hostPort"), "with hostNetwork it must equal containerPort")
		}
	}
	return c.problems.ToAggregate()
}

// placement checks the fields by which the node admits a pod.
func (c *checker) placement(at *field.Path) {
	c.add(metavalidation.ValidateLabels(c.spec.NodeSelector, at.Child("nodeSelector"))...)
	c.forbid(len(c.spec.SchedulingGates) > 0, at.Child("schedulingGates"), "a static pod is not scheduled")
	if c.spec.OS != nil {
		oneOf(c, at.Child("os", "name"), c.spec.OS.Name, v1.Linux, v1.Windows)
	}
	if name := c.spec.PriorityClassName; name != "" {
		c.subdomain(at.Child("priorityClassName"), name)
	}
	if name := c.spec.RuntimeClassName; name != nil {
		c.subdomain(at.Child("runtimeClassName"), *name)
	}
	for i, t := range c.spec.Tolerations {
		at := at.Child("tolerations").Index(i)
		exists := t.Operator == v1.TolerationOpExists
		c.forbid(t.Key == "" && !exists, at.Child("operator"), "with no key it must be Exists")
		c.forbid(t.Value != "" && exists, at.Child("value"), "the operator Exists takes none")
		if t.Effect != "" {
			oneOf(c, at.Child("effect"), t.Effect, v1.TaintEffectNoSchedule, v1.TaintEffectPreferNoSchedule, v1.TaintEffectNoExecute)
		}
	}
	for i, gate := range c.spec.ReadinessGates {
		c.add(metavalidation.ValidateLabelName(string(gate.ConditionType), at.Child("readinessGates").Index(i).Child("conditionType"))...)
	}
}

// dns checks what goes into the pod's hosts file and resolv.conf.
func (c *checker) dns(at *field.Path) {
	spec := c.spec
	oneOf(c, at.Child("dnsPolicy"), spec.DNSPolicy, v1.DNSClusterFirst, v1.DNSClusterFirstWithHostNet, v1.DNSDefault, v1.DNSNone)
	if spec.Hostname != "" {
		c.label(at.Child("hostname"), spec.Hostname)
	}
	if spec.Subdomain != "" {
		c.label(at.Child("subdomain"), spec.Subdomain)
	}
	for i, alias := range spec.HostAliases {
		at := at.Child("hostAliases").Index(i)
		c.ip(at.Child("ip"), alias.IP)
		for j, name := range alias.Hostnames {
			c.subdomain(at.Child("hostnames").Index(j), name)
		}
	}

	config, at := spec.DNSConfig, at.Child("dnsConfig")
	c.require(spec.DNSPolicy != v1.DNSNone || config != nil && len(config.Nameservers) > 0, at.Child("nameservers"))
	if config == nil {
		return
	}
	c.forbid(len(config.Nameservers) > 3, at.Child("nameservers"), "there can be at most 3")
	for i, server := range config.Nameservers {
		c.ip(at.Child("nameservers").Index(i), server)
	}
	for i, domain := range config.Searches {
		if domain != "." {
			c.invalid(at.Child("searches").Index(i), domain, validation.IsDNS1123SubdomainWithUnderscore(strings.TrimSuffix(domain, "."))...)
		}
	}
	for i, option := range config.Options {
		c.require(option.Name != "", at.Child("options").Index(i).Child("name"))
	}
}

func (c *checker) add(problems ...*field.Error) { c.problems = append(c.problems, problems...) }

func (c *checker) ip(at *field.Path, value string) {
	c.add(validation.IsValidIPForLegacyField(at, value, false, nil)...)
}

func (c *checker) subdomain(at *field.Path, value string) {
	c.invalid(at, value, validation.IsDNS1123Subdomain(value)...)
}

// name checks the name of a container or volume, and adds it to taken.
func (c *checker) name(at *field.Path, name string, taken map[string]bool) {
	c.label(at.Child("name"), name)
	unique(c, at.Child("name"), name, taken)
}

func (c *checker) label(at *field.Path, value string) {
	c.invalid(at, value, validation.IsDNS1123Label(value)...)
}

// beneath checks a path that is joined to a directory and must stay inside it.
func (c *checker) beneath(at *field.Path, path string) {
	if filepath.IsAbs(path) || slices.Contains(strings.Split(path, "/"), "..") {
		c.invalid(at, path, "must be a relative path without ..")
	}
}

func (c *checker) invalid(at *field.Path, value any, reasons ...string) {
	for _, reason := range reasons {
		c.add(field.Invalid(at, value, reason))
	}
}

func (c *checker) require(present bool, at *field.Path) {
	if !present {
		c.add(field.Required(at, ""))
	}
}

func (c *checker) forbid(wrong bool, at *field.Path, reason string) {
	if wrong {
		c.add(field.Forbidden(at, reason))
	}
}

func (c *checker) noReference(refers bool, at *field.Path) {
	c.forbid(refers, at, "a static pod cannot refer to API objects")
}

func oneOf[T ~string](c *checker, at *field.Path, value T, allowed ...T) {
	if !slices.Contains(allowed, value) {
		c.add(field.NotSupported(at, value, allowed))
	}
}

func oneOfIfSet[T ~string](c *checker, at *field.Path, value *T, allowed ...T) {
	if value != nil {
		oneOf(c, at, *value, allowed...)
	}
}

// within checks an optional number against inclusive bounds.
func within[T int32 | int64](c *checker, at *field.Path, value *T, least, most T) {
	if value != nil && (*value < least || *value > most) {
		c.invalid(at, *value, fmt.Sprintf("must be from %d to %d", least, most))
	}
}

// unique adds a value to taken, which must not have it yet.
func unique[T comparable](c *checker, at *field.Path, value T, taken map[T]bool) {
	if taken[value] {
		c.add(field.Duplicate(at, value))
	}
	taken[value] = true
}

// exactlyOne checks one of the API's unions, whose members are all pointers.
func exactlyOne[T v1.ProbeHandler | v1.LifecycleHandler | v1.EnvVarSource | v1.VolumeSource](c *checker, at *field.Path, union T, members string) {
	set := 0
	for _, member := range reflect.ValueOf(union).Fields() {
		if !member.IsNil() {
			set++
		}
	}
	c.forbid(set != 1, at, "needs exactly one "+members)
}
