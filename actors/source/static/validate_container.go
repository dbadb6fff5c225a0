package static

import (
	"math"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"github.com/resizelet/resizelet/actors/core/podutil"
)

func (c *checker) initContainer(at *field.Path, container *v1.Container) {
	c.container(at, container, map[v1.ContainerPort]bool{}) // they run one at a time
	if !podutil.IsSidecar(container) {
		const reason = "of init containers, only one with restartPolicy: Always can have it"
		c.forbid(container.Lifecycle != nil, at.Child("lifecycle"), reason)
		c.forbid(container.StartupProbe != nil, at.Child("startupProbe"), reason)
		c.forbid(container.LivenessProbe != nil, at.Child("livenessProbe"), reason)
		c.forbid(container.ReadinessProbe != nil, at.Child("readinessProbe"), reason)
	}
}

// container checks a container of any kind, and adds its host ports to bound.
func (c *checker) container(at *field.Path, container *v1.Container, bound map[v1.ContainerPort]bool) {
	c.name(at, container.Name, c.containers)
	c.require(container.Image != "", at.Child("image"))
	c.forbid(strings.TrimSpace(container.Image) != container.Image, at.Child("image"), "cannot begin or end with white space")
	oneOf(c, at.Child("imagePullPolicy"), container.ImagePullPolicy, v1.PullAlways, v1.PullIfNotPresent, v1.PullNever)
	oneOf(c, at.Child("terminationMessagePolicy"), container.TerminationMessagePolicy, v1.TerminationMessageReadFile, v1.TerminationMessageFallbackToLogsOnError)
	oneOfIfSet(c, at.Child("restartPolicy"), container.RestartPolicy,
		v1.ContainerRestartPolicyAlways, v1.ContainerRestartPolicyOnFailure, v1.ContainerRestartPolicyNever)
	c.containerResources(at, container)
	c.containerSecurity(at.Child("securityContext"), container)
	c.env(at, container)
	c.ports(at.Child("ports"), container.Ports, bound)
	c.mounts(at.Child("volumeMounts"), container)

	c.killingProbe(at.Child("startupProbe"), container.StartupProbe)
	c.killingProbe(at.Child("livenessProbe"), container.LivenessProbe)
	if p, at := container.ReadinessProbe, at.Child("readinessProbe"); p != nil {
		c.probe(at, p)
		c.forbid(p.TerminationGracePeriodSeconds != nil, at.Child("terminationGracePeriodSeconds"), "a readiness probe stops no container")
	}
	if hooks := container.Lifecycle; hooks != nil {
		c.hook(at.Child("lifecycle", "postStart"), hooks.PostStart)
		c.hook(at.Child("lifecycle", "preStop"), hooks.PreStop)
	}
}

func (c *checker) env(at *field.Path, container *v1.Container) {
	c.noReference(len(container.EnvFrom) > 0, at.Child("envFrom"))
	for i, env := range container.Env {
		at := at.Child("env").Index(i)
		c.invalid(at.Child("name"), env.Name, validation.IsRelaxedEnvVarName(env.Name)...)
		from := env.ValueFrom
		if from == nil {
			continue
		}
		at = at.Child("valueFrom")
		exactlyOne(c, at, *from, "source")
		c.forbid(env.Value != "", at, "the variable has a value already")
		c.noReference(from.ConfigMapKeyRef != nil || from.SecretKeyRef != nil, at)
		c.fieldRef(at.Child("fieldRef"), from.FieldRef,
			"spec.nodeName", "spec.host", "spec.serviceAccountName", "status.hostIP", "status.hostIPs", "status.podIP", "status.podIPs")
		c.resourceFieldRef(at.Child("resourceFieldRef"), from.ResourceFieldRef)
	}
}

// fieldRef checks a downward API path. Variables and volumes each have some of their own.
func (c *checker) fieldRef(at *field.Path, ref *v1.ObjectFieldSelector, own ...string) {
	if ref == nil {
		return
	}
	oneOf(c, at.Child("apiVersion"), ref.APIVersion, "v1")
	at = at.Child("fieldPath")
	if path, key, ok := strings.Cut(ref.FieldPath, "['"); ok && strings.HasSuffix(key, "']") {
		oneOf(c, at, path, "metadata.labels", "metadata.annotations")
		return
	}
	oneOf(c, at, ref.FieldPath, append(own, "metadata.name", "metadata.namespace", "metadata.uid")...)
}

func (c *checker) ports(at *field.Path, ports []v1.ContainerPort, bound map[v1.ContainerPort]bool) {
	names := map[string]bool{}
	for i, port := range ports {
		at := at.Index(i)
		if port.Name != "" {
			c.invalid(at.Child("name"), port.Name, validation.IsValidPortName(port.Name)...)
			unique(c, at.Child("name"), port.Name, names)
		}
		within(c, at.Child("containerPort"), &port.ContainerPort, 1, math.MaxUint16)
		within(c, at.Child("hostPort"), &port.HostPort, 0, math.MaxUint16)
		oneOf(c, at.Child("protocol"), port.Protocol, v1.ProtocolTCP, v1.ProtocolUDP, v1.ProtocolSCTP)
		if port.HostPort != 0 {
			unique(c, at.Child("hostPort"), v1.ContainerPort{HostIP: port.HostIP, HostPort: port.HostPort, Protocol: port.Protocol}, bound)
		}
	}
}

// killingProbe checks a startup or liveness probe.
func (c *checker) killingProbe(at *field.Path, p *v1.Probe) {
	if p != nil {
		c.probe(at, p)
		c.forbid(p.SuccessThreshold > 1, at.Child("successThreshold"), "must be 1")
		within(c, at.Child("terminationGracePeriodSeconds"), p.TerminationGracePeriodSeconds, 1, math.MaxInt64)
	}
}

func (c *checker) probe(at *field.Path, p *v1.Probe) {
	exactlyOne(c, at, p.ProbeHandler, "of exec, httpGet, tcpSocket and grpc")
	c.actions(at, p.Exec, p.HTTPGet, p.TCPSocket)
	if p.GRPC != nil {
		within(c, at.Child("grpc", "port"), &p.GRPC.Port, 1, math.MaxUint16)
	}
	c.forbid(min(p.InitialDelaySeconds, p.TimeoutSeconds, p.PeriodSeconds, p.SuccessThreshold, p.FailureThreshold) < 0,
		at, "its times and thresholds cannot be negative")
}

func (c *checker) hook(at *field.Path, h *v1.LifecycleHandler) {
	if h == nil {
		return
	}
	exactlyOne(c, at, *h, "of exec, httpGet and sleep")
	c.actions(at, h.Exec, h.HTTPGet, h.TCPSocket)
	if h.Sleep != nil {
		within(c, at.Child("sleep", "seconds"), &h.Sleep.Seconds, 0, *c.spec.TerminationGracePeriodSeconds)
	}
}

// actions checks the handlers that probes and hooks share.
func (c *checker) actions(at *field.Path, exec *v1.ExecAction, get *v1.HTTPGetAction, tcp *v1.TCPSocketAction) {
	c.require(exec == nil || len(exec.Command) > 0, at.Child("exec", "command"))
	if get != nil {
		at := at.Child("httpGet")
		c.port(at.Child("port"), get.Port)
		oneOf(c, at.Child("scheme"), get.Scheme, v1.URISchemeHTTP, v1.URISchemeHTTPS)
		for i, header := range get.HTTPHeaders {
			c.invalid(at.Child("httpHeaders").Index(i).Child("name"), header.Name, validation.IsHTTPHeaderName(header.Name)...)
		}
	}
	if tcp != nil {
		c.port(at.Child("tcpSocket", "port"), tcp.Port)
	}
}

func (c *checker) port(at *field.Path, port intstr.IntOrString) {
	if port.Type == intstr.String {
		c.invalid(at, port.StrVal, validation.IsValidPortName(port.StrVal)...)
	} else {
		within(c, at, &port.IntVal, 1, math.MaxUint16)
	}
}
