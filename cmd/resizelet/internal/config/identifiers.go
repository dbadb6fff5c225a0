package config

import (
	"errors"
	"fmt"
	"net/netip"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	kubeletapis "k8s.io/kubelet/pkg/apis"
)

// What the apiserver would refuse is refused here, where the operator sees it
// at once and not as a node that never appears.

func checkNodeName(name string) error {
	if errs := validation.IsDNS1123Subdomain(name); len(errs) > 0 {
		return fmt.Errorf("%q cannot name a Node (set a name with --hostname-override): %s", name, errs[0])
	}
	return nil
}

func checkLabel(key, value string) error {
	if errs := validation.IsQualifiedName(key); len(errs) > 0 {
		return fmt.Errorf("the key %q: %s", key, errs[0])
	}
	if errs := validation.IsValidLabelValue(value); len(errs) > 0 {
		return fmt.Errorf("the value %q: %s", value, errs[0])
	}
	return nil
}

func checkNodeLabel(key, value string) error {
	if domain, _, qualified := strings.Cut(key, "/"); qualified && !kubeletapis.IsKubeletLabel(key) {
		if domain = "." + domain; strings.HasSuffix(domain, ".kubernetes.io") || strings.HasSuffix(domain, ".k8s.io") {
			return fmt.Errorf("a node may not give itself the label %s: set it with kubectl label", key)
		}
	}
	return checkLabel(key, value)
}

// parseTaint reads key=value:effect or key:effect.
func parseTaint(text string) (v1.Taint, error) {
	pair, effect, _ := strings.Cut(text, ":")
	key, value, _ := strings.Cut(pair, "=")
	taint := v1.Taint{Key: key, Value: value, Effect: v1.TaintEffect(effect)}
	return taint, checkTaint(taint)
}

func checkTaint(taint v1.Taint) error {
	switch taint.Effect {
	case v1.TaintEffectNoSchedule, v1.TaintEffectPreferNoSchedule, v1.TaintEffectNoExecute:
		return checkLabel(taint.Key, taint.Value)
	default:
		return fmt.Errorf("the taint %q has the effect %q, not NoSchedule, PreferNoSchedule or NoExecute", taint.Key, taint.Effect)
	}
}

func parseNodeIPs(text string) ([]netip.Addr, error) {
	var ips []netip.Addr
	for _, item := range splitList(text) {
		ip, err := parseIP(item)
		if err != nil {
			return nil, err
		}
		if !ip.IsGlobalUnicast() && !ip.IsUnspecified() {
			return nil, fmt.Errorf("other machines cannot reach the node at %s", ip)
		}
		ips = append(ips, ip)
	}
	if len(ips) > 2 || len(ips) == 2 && (ips[0].Is4() == ips[1].Is4() || ips[0].IsUnspecified() || ips[1].IsUnspecified()) {
		return nil, errors.New("give one address, or one IPv4 and one IPv6 address of this machine")
	}
	return ips, nil
}

func parseIP(text string) (netip.Addr, error) {
	ip, err := netip.ParseAddr(text)
	if err != nil || ip.Zone() != "" {
		return netip.Addr{}, fmt.Errorf("%q is not an IP address", text)
	}
	return ip.Unmap(), nil
}
