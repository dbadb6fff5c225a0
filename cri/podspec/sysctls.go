package podspec

import (
	v1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/node/util/sysctl"
	"k8s.io/utils/ptr"
)

// sysctls lays the pod's own over the node's defaults.
func (n Node) sysctls(pod *v1.Pod) map[string]string {
	sysctls := map[string]string{}
	for name, value := range n.DefaultSysctls {
		if namespace, name, _ := sysctl.GetNamespace(name); hasOwn(pod, namespace) {
			sysctls[name] = value
		}
	}
	for _, s := range podSecurity(pod).Sysctls {
		sysctls[sysctl.NormalizeName(s.Name)] = s.Value
	}
	return sysctls
}

// hasOwn is false for a namespace that the pod shares with the node.
func hasOwn(pod *v1.Pod, namespace sysctl.Namespace) bool {
	switch namespace {
	case sysctl.NetNamespace, sysctl.UTSNamespace:
		return !pod.Spec.HostNetwork
	case sysctl.IPCNamespace:
		return !pod.Spec.HostIPC
	case sysctl.UserNamespace:
		return !ptr.Deref(pod.Spec.HostUsers, true)
	}
	return false
}
