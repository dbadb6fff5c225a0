package podspec

import (
	"cmp"
	"fmt"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"
)

const maxKernelHostname = 64

// names returns a pod's host name, and its full name if it has a subdomain.
func (n Node) names(pod *v1.Pod) (short, full string) {
	if override := ptr.Deref(pod.Spec.HostnameOverride, ""); override != "" {
		return override, ""
	}
	short = cmp.Or(pod.Spec.Hostname, pod.Name)
	if len(short) > validation.DNS1123LabelMaxLength {
		short = strings.TrimRight(short[:validation.DNS1123LabelMaxLength], "-.")
	}
	if pod.Spec.Subdomain != "" {
		full = strings.Join([]string{short, pod.Spec.Subdomain, pod.Namespace, "svc", n.ClusterDomain}, ".")
	}
	return short, full
}

// hostname is what uname gives in the pod; empty for the node's own.
func (n Node) hostname(pod *v1.Pod) (string, error) {
	short, full := n.names(pod)
	switch {
	case pod.Spec.HostNetwork:
		return "", nil
	case full == "" || !ptr.Deref(pod.Spec.SetHostnameAsFQDN, false):
		return short, nil
	case len(full) > maxKernelHostname:
		return "", fmt.Errorf("setHostnameAsFQDN: %s is too long: it has %d characters and the kernel takes %d", full, len(full), maxKernelHostname)
	}
	return full, nil
}

// Hosts is a pod's /etc/hosts. nodeHosts, the node's own file, is used only on
// the host's network. Tools know the file by its comment lines.
func (n Node) Hosts(pod *v1.Pod, ips []string, nodeHosts string) string {
	var file strings.Builder
	line := func(fields ...string) { file.WriteString(strings.Join(fields, "\t") + "\n") }
	if pod.Spec.HostNetwork {
		line("# Kubernetes-managed hosts file (host network).")
		file.WriteString(nodeHosts)
	} else {
		line("# Kubernetes-managed hosts file.")
		line("127.0.0.1", "localhost")
		line("::1", "localhost ip6-localhost ip6-loopback")
		line("fe00::0", "ip6-localnet")
		line("fe00::0", "ip6-mcastprefix")
		line("fe00::1", "ip6-allnodes")
		line("fe00::2", "ip6-allrouters")
		short, full := n.names(pod)
		for _, ip := range ips {
			if full != "" {
				line(ip, full, short)
			} else {
				line(ip, short)
			}
		}
	}
	if len(pod.Spec.HostAliases) > 0 {
		line("\n# Entries added by HostAliases.")
	}
	for _, alias := range pod.Spec.HostAliases {
		line(alias.IP, strings.Join(alias.Hostnames, "\t"))
	}
	return file.String()
}
