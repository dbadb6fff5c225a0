package static

import (
	"maps"
	"path/filepath"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// checker collects what is wrong with a pod that no apiserver has seen. It
// covers what the node relies on: names that end up in paths, values that the
// pod's actor branches on, and references that a static pod may not make.
type checker struct{ problems field.ErrorList }

func validate(pod *v1.Pod) error {
	c := checker{apivalidation.ValidateObjectMeta(&pod.ObjectMeta, true, apivalidation.NameIsDNSSubdomain, field.NewPath("metadata"))}
	spec, at := &pod.Spec, field.NewPath("spec")

	oneOf(&c, at.Child("restartPolicy"), spec.RestartPolicy, v1.RestartPolicyAlways, v1.RestartPolicyOnFailure, v1.RestartPolicyNever)
	oneOf(&c, at.Child("dnsPolicy"), spec.DNSPolicy, v1.DNSClusterFirst, v1.DNSClusterFirstWithHostNet, v1.DNSDefault, v1.DNSNone)
	c.require(len(spec.Containers) > 0, at.Child("containers"))
	c.require(spec.DNSPolicy != v1.DNSNone || spec.DNSConfig != nil, at.Child("dnsConfig"))
	c.forbid(len(spec.EphemeralContainers) > 0, at.Child("ephemeralContainers"), "a pod cannot start with them")
	c.noReference(spec.ServiceAccountName != "", at.Child("serviceAccountName"))
	c.noReference(len(spec.ImagePullSecrets) > 0, at.Child("imagePullSecrets"))
	c.noReference(len(spec.ResourceClaims) > 0, at.Child("resourceClaims"))
	if spec.Hostname != "" {
		c.label(at.Child("hostname"), spec.Hostname)
	}
	if spec.Subdomain != "" {
		c.label(at.Child("subdomain"), spec.Subdomain)
	}
	if spec.Resources != nil {
		c.resources(at.Child("resources"), spec.Resources)
	}
	c.seccomp(at.Child("securityContext"), spec.SecurityContext.SeccompProfile)

	volumes, containers := map[string]bool{}, map[string]bool{}
	for i, v := range spec.Volumes {
		c.name(at.Child("volumes").Index(i), v.Name, volumes)
		c.volume(at.Child("volumes").Index(i), &v.VolumeSource)
	}
	for i := range spec.InitContainers {
		c.container(at.Child("initContainers").Index(i), &spec.InitContainers[i], containers, volumes)
	}
	for i := range spec.Containers {
		c.container(at.Child("containers").Index(i), &spec.Containers[i], containers, volumes)
	}
	return c.problems.ToAggregate()
}

func (c *checker) container(at *field.Path, container *v1.Container, names, volumes map[string]bool) {
	c.name(at, container.Name, names)
	c.require(strings.TrimSpace(container.Image) != "", at.Child("image"))
	oneOf(c, at.Child("imagePullPolicy"), container.ImagePullPolicy, v1.PullAlways, v1.PullIfNotPresent, v1.PullNever)
	c.resources(at.Child("resources"), &container.Resources)
	if container.SecurityContext != nil {
		c.seccomp(at.Child("securityContext"), container.SecurityContext.SeccompProfile)
	}

	c.noReference(len(container.EnvFrom) > 0, at.Child("envFrom"))
	for i, env := range container.Env {
		at := at.Child("env").Index(i)
		c.invalid(at.Child("name"), env.Name, validation.IsRelaxedEnvVarName(env.Name)...)
		from := env.ValueFrom
		c.noReference(from != nil && (from.ConfigMapKeyRef != nil || from.SecretKeyRef != nil), at.Child("valueFrom"))
	}
	for i, port := range container.Ports {
		at := at.Child("ports").Index(i)
		c.invalid(at.Child("containerPort"), port.ContainerPort, validation.IsValidPortNum(int(port.ContainerPort))...)
		c.invalid(at.Child("hostPort"), port.HostPort, validation.IsInRange(int(port.HostPort), 0, 65535)...)
		oneOf(c, at.Child("protocol"), port.Protocol, v1.ProtocolTCP, v1.ProtocolUDP, v1.ProtocolSCTP)
	}
	for i, mount := range container.VolumeMounts {
		at := at.Child("volumeMounts").Index(i)
		if !volumes[mount.Name] {
			c.problems = append(c.problems, field.NotFound(at.Child("name"), mount.Name))
		}
		c.require(mount.MountPath != "", at.Child("mountPath"))
		c.beneath(at.Child("subPath"), mount.SubPath)
		c.beneath(at.Child("subPathExpr"), mount.SubPathExpr)
		bidirectional := mount.MountPropagation != nil && *mount.MountPropagation == v1.MountPropagationBidirectional
		c.forbid(bidirectional && !privileged(container), at.Child("mountPropagation"), "Bidirectional needs a privileged container")
	}
	c.probe(at.Child("startupProbe"), container.StartupProbe)
	c.probe(at.Child("livenessProbe"), container.LivenessProbe)
	c.probe(at.Child("readinessProbe"), container.ReadinessProbe)
}

func privileged(c *v1.Container) bool {
	return c.SecurityContext != nil && c.SecurityContext.Privileged != nil && *c.SecurityContext.Privileged
}

func (c *checker) probe(at *field.Path, p *v1.Probe) {
	if p == nil {
		return
	}
	c.forbid(p.ProbeHandler == v1.ProbeHandler{}, at, "it needs one of exec, httpGet, tcpSocket and grpc")
	c.forbid(min(p.InitialDelaySeconds, p.TimeoutSeconds, p.PeriodSeconds, p.SuccessThreshold, p.FailureThreshold) < 0,
		at, "its times and thresholds cannot be negative")
}

func (c *checker) resources(at *field.Path, r *v1.ResourceRequirements) {
	// After defaulting, every limit has a request.
	for _, name := range slices.Sorted(maps.Keys(r.Requests)) {
		request, at := r.Requests[name], at.Child("requests").Key(string(name))
		limit, limited := r.Limits[name]
		c.forbid(request.Sign() < 0, at, "it cannot be negative")
		c.forbid(limited && request.Cmp(limit) > 0, at, "it cannot exceed the limit")
	}
}

func (c *checker) seccomp(at *field.Path, profile *v1.SeccompProfile) {
	if profile != nil && profile.Type == v1.SeccompProfileTypeLocalhost {
		at := at.Child("seccompProfile", "localhostProfile")
		if c.require(profile.LocalhostProfile != nil, at); profile.LocalhostProfile != nil {
			c.beneath(at, *profile.LocalhostProfile)
		}
	}
}

func (c *checker) volume(at *field.Path, v *v1.VolumeSource) {
	c.noReference(v.ConfigMap != nil, at.Child("configMap"))
	c.noReference(v.Secret != nil, at.Child("secret"))
	c.noReference(v.PersistentVolumeClaim != nil, at.Child("persistentVolumeClaim"))
	c.noReference(v.Ephemeral != nil, at.Child("ephemeral"))
	c.noReference(v.CSI != nil, at.Child("csi"))
	if v.Projected != nil {
		for i, source := range v.Projected.Sources {
			source.DownwardAPI = nil
			c.noReference(source != v1.VolumeProjection{}, at.Child("projected", "sources").Index(i))
		}
	}
	if v.HostPath != nil {
		c.require(v.HostPath.Path != "", at.Child("hostPath", "path"))
	}
	for _, item := range downwardItems(v) {
		at := at.Child("downwardAPI", "items", "path")
		c.require(item.Path != "", at)
		c.beneath(at, item.Path)
		c.forbid(strings.HasPrefix(item.Path, ".."), at, "names that start with .. are the volume's own")
	}
}

// name checks the name of a container or volume, and adds it to taken.
func (c *checker) name(at *field.Path, name string, taken map[string]bool) {
	c.label(at.Child("name"), name)
	if taken[name] {
		c.problems = append(c.problems, field.Duplicate(at.Child("name"), name))
	}
	taken[name] = true
}

func (c *checker) label(at *field.Path, value string) {
	c.invalid(at, value, validation.IsDNS1123Label(value)...)
}

// beneath checks a path that is joined to a folder and must stay inside it.
func (c *checker) beneath(at *field.Path, path string) {
	if filepath.IsAbs(path) || slices.Contains(strings.Split(path, "/"), "..") {
		c.invalid(at, path, "must be a relative path without ..")
	}
}

func (c *checker) invalid(at *field.Path, value any, reasons ...string) {
	for _, reason := range reasons {
		c.problems = append(c.problems, field.Invalid(at, value, reason))
	}
}

func (c *checker) require(present bool, at *field.Path) {
	if !present {
		c.problems = append(c.problems, field.Required(at, ""))
	}
}

func (c *checker) forbid(wrong bool, at *field.Path, reason string) {
	if wrong {
		c.problems = append(c.problems, field.Forbidden(at, reason))
	}
}

func (c *checker) noReference(refers bool, at *field.Path) {
	c.forbid(refers, at, "a static pod cannot refer to API objects")
}

func oneOf[T ~string](c *checker, at *field.Path, value T, allowed ...T) {
	if !slices.Contains(allowed, value) {
		c.problems = append(c.problems, field.NotSupported(at, value, allowed))
	}
}
