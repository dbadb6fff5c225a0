package podspec

import (
	"cmp"
	"maps"

	v1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/utils/ptr"

	"github.com/resizelet/resizelet/actors/core/podutil"
)

// Sandbox is the config of a pod's sandbox, all but its DNS.
func (n Node) Sandbox(pod *v1.Pod, attempt uint32, cgroupParent string) (*runtimeapi.PodSandboxConfig, error) {
	hostname, err := n.hostname(pod)
	if err != nil {
		return nil, err
	}
	total, overhead := n.sandboxResources(pod)
	return &runtimeapi.PodSandboxConfig{
		Metadata:     &runtimeapi.PodSandboxMetadata{Name: pod.Name, Namespace: pod.Namespace, Uid: string(pod.UID), Attempt: attempt},
		Hostname:     hostname,
		LogDirectory: n.Layout.PodLogDir(pod.Namespace, pod.Name, pod.UID),
		PortMappings: portMappings(pod),
		Labels:       sandboxLabels(pod),
		Annotations:  maps.Clone(pod.Annotations),
		Linux: &runtimeapi.LinuxPodSandboxConfig{
			CgroupParent:    cgroupParent,
			SecurityContext: sandboxSecurity(pod),
			Sysctls:         n.sysctls(pod),
			Resources:       total,
			Overhead:        overhead,
		},
	}, nil
}

// portMappings includes sidecars, whose host ports the scheduler counts too.
func portMappings(pod *v1.Pod) (mappings []*runtimeapi.PortMapping) {
	var ports []v1.ContainerPort
	for i := range pod.Spec.Containers {
		ports = append(ports, pod.Spec.Containers[i].Ports...)
	}
	for i := range pod.Spec.InitContainers {
		if c := &pod.Spec.InitContainers[i]; podutil.IsSidecar(c) {
			ports = append(ports, c.Ports...)
		}
	}
	for i := range ports {
		ports[i].Name, ports[i].Protocol = "", cmp.Or(ports[i].Protocol, v1.ProtocolTCP)
	}
	for _, p := range distinct(ports) {
		mappings = append(mappings, &runtimeapi.PortMapping{
			Protocol:      runtimeapi.Protocol(runtimeapi.Protocol_value[string(p.Protocol)]),
			ContainerPort: p.ContainerPort,
			HostPort:      p.HostPort,
			HostIp:        p.HostIP,
		})
	}
	return mappings
}

func namespaces(pod *v1.Pod) *runtimeapi.NamespaceOption {
	mode := func(host bool, otherwise runtimeapi.NamespaceMode) runtimeapi.NamespaceMode {
		if host {
			return runtimeapi.NamespaceMode_NODE
		}
		return otherwise
	}
	processes := runtimeapi.NamespaceMode_CONTAINER
	if ptr.Deref(pod.Spec.ShareProcessNamespace, false) {
		processes = runtimeapi.NamespaceMode_POD
	}
	return &runtimeapi.NamespaceOption{
		Network:       mode(pod.Spec.HostNetwork, runtimeapi.NamespaceMode_POD),
		Ipc:           mode(pod.Spec.HostIPC, runtimeapi.NamespaceMode_POD),
		Pid:           mode(pod.Spec.HostPID, processes),
		UsernsOptions: &runtimeapi.UserNamespace{Mode: runtimeapi.NamespaceMode_NODE},
	}
}
