package ledger

import (
	"cmp"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/actors/core/resources"
)

// portConflicts lists the admitted pods that have a host port which e wants.
func (l *Ledger) portConflicts(e *entry) (conflicts []*entry) {
	wanted := hostPorts(e.request.Spec)
	if len(wanted) == 0 {
		return nil
	}
	for _, other := range l.entries {
		if other.admitted() && slices.ContainsFunc(hostPorts(other.request.Spec), func(p v1.ContainerPort) bool {
			return slices.ContainsFunc(wanted, func(q v1.ContainerPort) bool { return conflict(p, q) })
		}) {
			conflicts = append(conflicts, other)
		}
	}
	return conflicts
}

func hostPorts(pod *v1.Pod) (ports []v1.ContainerPort) {
	for i := range len(pod.Spec.InitContainers) + len(pod.Spec.Containers) {
		c := resources.Spec(pod, i)
		if i < len(pod.Spec.InitContainers) && !podutil.IsSidecar(c) {
			continue
		}
		for _, port := range c.Ports {
			if port.HostPort > 0 {
				ports = append(ports, port)
			}
		}
	}
	return ports
}

func conflict(p, q v1.ContainerPort) bool {
	everywhere := func(ip string) bool { return ip == "" || ip == "0.0.0.0" }
	return p.HostPort == q.HostPort &&
		cmp.Or(p.Protocol, v1.ProtocolTCP) == cmp.Or(q.Protocol, v1.ProtocolTCP) &&
		(p.HostIP == q.HostIP || everywhere(p.HostIP) || everywhere(q.HostIP))
}
