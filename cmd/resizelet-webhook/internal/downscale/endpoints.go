package downscale

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// endpoints returns where a picker listens. It goes by the pods themselves: a
// Service's address and its EndpointSlices can be made to lead anywhere.
func (h *hook) endpoints(ctx context.Context, namespace string, s pickerSpec) ([]netip.AddrPort, error) {
	service, err := h.core.Services(namespace).Get(ctx, s.service, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	target, err := targetPort(service, s.port)
	if err != nil {
		return nil, err
	}
	pods, err := h.core.Pods(namespace).List(ctx, metav1.ListOptions{LabelSelector: labels.Set(service.Spec.Selector).String()})
	if err != nil {
		return nil, err
	}
	var found []netip.AddrPort
	for i := range pods.Items {
		if endpoint, ok := endpointOf(&pods.Items[i], target); ok {
			found = append(found, endpoint)
		}
	}
	if len(found) == 0 {
		return nil, errors.New("the Service selects no ready pod that has the port and is off the host's network")
	}
	return found, nil
}

func targetPort(service *v1.Service, port intstr.IntOrString) (none intstr.IntOrString, err error) {
	switch {
	case service.Spec.Type == v1.ServiceTypeExternalName:
		return none, errors.New("an ExternalName Service cannot be a picker")
	case len(service.Spec.Selector) == 0:
		return none, errors.New("a Service without a selector cannot be a picker")
	case port == none && len(service.Spec.Ports) != 1:
		return none, errors.New("http.port is needed, since the Service does not have exactly one")
	}
	for _, p := range service.Spec.Ports {
		if p.Protocol == v1.ProtocolTCP && (port == none || port.String() == p.Name || port.IntValue() == int(p.Port)) {
			return p.TargetPort, nil
		}
	}
	return none, fmt.Errorf("the Service has no TCP port %.64q", port.String())
}

func endpointOf(pod *v1.Pod, target intstr.IntOrString) (netip.AddrPort, bool) {
	ip, err := netip.ParseAddr(pod.Status.PodIP)
	// No pod has a loopback or link-local address, or its node's, whatever its status says.
	if err != nil || !ip.Unmap().IsGlobalUnicast() || pod.Status.PodIP == pod.Status.HostIP ||
		pod.Spec.HostNetwork || !isActive(pod) || !isReady(pod) {
		return netip.AddrPort{}, false
	}
	number := target.IntVal
	for _, c := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		for _, p := range c.Ports {
			if target.Type == intstr.String && p.Name == target.StrVal && p.Protocol == v1.ProtocolTCP {
				number = p.ContainerPort
			}
		}
	}
	return netip.AddrPortFrom(ip, uint16(number)), number != 0
}
