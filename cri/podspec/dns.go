package podspec

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// What resolvers can take.
const (
	maxNameservers  = 3
	maxSearches     = 32
	maxSearchLength = 2048 // of the whole line
	maxDomainLength = 253
)

// Warning is something to tell a pod's owner in an event.
type Warning struct{ Reason, Message string }

// ParseResolvConf reads the node's resolver settings.
func ParseResolvConf(text string) *runtimeapi.DNSConfig {
	dns := &runtimeapi.DNSConfig{}
	for line := range strings.Lines(text) {
		words := strings.Fields(line)
		if len(words) < 2 {
			continue
		}
		switch words[0] {
		case "nameserver":
			dns.Servers = append(dns.Servers, words[1])
		case "search": // the last such line counts
			dns.Searches = nil
			for _, domain := range words[1:] {
				if domain != "." {
					dns.Searches = append(dns.Searches, strings.TrimSuffix(domain, "."))
				}
			}
		case "options":
			for _, option := range words[1:] {
				dns.Options = withOption(dns.Options, option)
			}
		}
	}
	return dns
}

// withOption adds "name" or "name:value", in the place of one of that name.
func withOption(options []string, option string) []string {
	name, _, _ := strings.Cut(option, ":")
	for i, old := range options {
		if old == name || strings.HasPrefix(old, name+":") {
			options[i] = option
			return options
		}
	}
	return append(options, option)
}

// DNS is a pod's resolver settings. host is the node's own, or nil if the node
// is configured to pass on none.
func (n Node) DNS(pod *v1.Pod, host *runtimeapi.DNSConfig, nodeIPs []string) (*runtimeapi.DNSConfig, []Warning) {
	var warnings []Warning
	policy := pod.Spec.DNSPolicy
	cluster := policy == v1.DNSClusterFirstWithHostNet || policy != v1.DNSDefault && policy != v1.DNSNone && !pod.Spec.HostNetwork
	if cluster && len(n.ClusterDNS) == 0 {
		cluster = false
		warnings = append(warnings, Warning{"MissingClusterDNS", fmt.Sprintf("The node has no clusterDNS setting, so the pod gets the node's resolver in spite of dnsPolicy %s", policy)})
	}

	dns := &runtimeapi.DNSConfig{}
	switch {
	case policy == v1.DNSNone:
	case cluster:
		dns.Servers, dns.Options = n.ClusterDNS, []string{"ndots:5"}
		if domain := n.ClusterDomain; domain != "" {
			dns.Searches = []string{pod.Namespace + ".svc." + domain, "svc." + domain, domain}
		}
		dns.Searches = append(dns.Searches, host.GetSearches()...)
	case host != nil:
		dns.Servers, dns.Searches, dns.Options = host.Servers, host.Searches, slices.Clone(host.Options)
	default: // what a resolver does with no file; an empty config would get the runtime's
		dns.Servers, dns.Searches = loopbacks(nodeIPs), []string{"."}
	}

	var own v1.PodDNSConfig
	if pod.Spec.DNSConfig != nil {
		own = *pod.Spec.DNSConfig
	}
	dns.Servers = distinct(slices.Concat(dns.Servers, own.Nameservers))
	dns.Searches = distinct(slices.Concat(dns.Searches, own.Searches))
	for _, o := range own.Options {
		option := o.Name
		if o.Value != nil && *o.Value != "" {
			option += ":" + *o.Value
		}
		dns.Options = withOption(dns.Options, option)
	}
	return dns, append(warnings, trim(dns)...)
}

func loopbacks(nodeIPs []string) (servers []string) {
	for _, ip := range nodeIPs {
		if addr, _ := netip.ParseAddr(ip); addr.Is6() {
			servers = append(servers, "::1")
		} else {
			servers = append(servers, "127.0.0.1")
		}
	}
	if servers == nil {
		return []string{"127.0.0.1"}
	}
	return servers
}

func trim(dns *runtimeapi.DNSConfig) (warnings []Warning) {
	warn := func(what string, kept []string) {
		warnings = append(warnings, Warning{"DNSConfigForming", fmt.Sprintf("The pod has more %s than a resolver takes, and keeps only: %s", what, strings.Join(kept, " "))})
	}
	if len(dns.Servers) > maxNameservers {
		dns.Servers = dns.Servers[:maxNameservers]
		warn("nameservers", dns.Servers)
	}
	asked := len(dns.Searches)
	dns.Searches = slices.DeleteFunc(dns.Searches[:min(asked, maxSearches)], func(d string) bool { return len(d) > maxDomainLength })
	for len(strings.Join(dns.Searches, " ")) > maxSearchLength {
		dns.Searches = dns.Searches[:len(dns.Searches)-1]
	}
	if len(dns.Searches) < asked {
		warn("search domains", dns.Searches)
	}
	return warnings
}

// distinct drops repeats, in place, and keeps the order.
func distinct[T comparable](list []T) []T {
	seen := map[T]bool{}
	return slices.DeleteFunc(list, func(item T) bool {
		repeat := seen[item]
		seen[item] = true
		return repeat
	})
}
