package podspec

import (
	"fmt"
	"strings"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

func TestParseResolvConf(t *testing.T) {
	got := ParseResolvConf("# nameserver 9.9.9.9\nnameserver 10.0.0.1 # ours\r\nnameserver\nsearch old\nsearch a. . b\noptions ndots:1 rotate\noptions ndots:3")
	same(t, "settings", got, &runtimeapi.DNSConfig{Servers: []string{"10.0.0.1"}, Searches: []string{"a", "b"}, Options: []string{"ndots:3", "rotate"}})
}

func TestDNSWithoutTheUsualSettings(t *testing.T) {
	pod, _ := parse(t, "dnsPolicy: ClusterFirst")
	dns, warnings := Node{}.DNS(pod, nil, []string{"fd00::1", "10.0.0.1"})
	same(t, "settings", dns, &runtimeapi.DNSConfig{Servers: []string{"::1", "127.0.0.1"}, Searches: []string{"."}})
	if len(warnings) != 1 || warnings[0].Reason != "MissingClusterDNS" {
		t.Errorf("warnings: %v", warnings)
	}
}

func TestDNSLeavesTheNodesSettingsAlone(t *testing.T) {
	const file = "nameserver 10.0.0.1\nnameserver 10.0.0.1\nnameserver 10.0.0.2\nsearch a a b\noptions ndots:1"
	host := ParseResolvConf(file)
	pod, _ := parse(t, `{dnsPolicy: Default, dnsConfig: {options: [{name: ndots, value: "2"}]}}`)
	dns, _ := Node{}.DNS(pod, host, nil)
	same(t, "the pod's", dns, &runtimeapi.DNSConfig{Servers: []string{"10.0.0.1", "10.0.0.2"}, Searches: []string{"a", "b"}, Options: []string{"ndots:2"}})
	same(t, "the node's", host, ParseResolvConf(file))
}

func TestSearchLineIsTrimmed(t *testing.T) {
	for _, c := range []struct{ domains, length, kept int }{{32, 5, 32}, {33, 5, 32}, {11, 200, 10}, {1, 253, 1}, {1, 254, 0}} {
		host := &runtimeapi.DNSConfig{}
		for i := range c.domains {
			host.Searches = append(host.Searches, fmt.Sprintf("%0*d", c.length, i))
		}
		pod, _ := parse(t, "dnsPolicy: Default")
		dns, warnings := Node{}.DNS(pod, host, nil)
		if len(dns.Searches) != c.kept || (len(warnings) > 0) != (c.kept < c.domains) {
			t.Errorf("%+v: kept %d, with %d warnings", c, len(dns.Searches), len(warnings))
		}
	}
}

func TestHostnameOverride(t *testing.T) {
	pod, _ := parse(t, "{hostnameOverride: mail.corp.test, hostname: h, subdomain: s}")
	name, _ := Node{}.hostname(pod)
	same(t, "hostname", name, "mail.corp.test")
	if hosts := (Node{}).Hosts(pod, []string{"10.0.0.2", "fd00::2"}, ""); !strings.HasSuffix(hosts, "\n10.0.0.2\tmail.corp.test\nfd00::2\tmail.corp.test\n") {
		t.Errorf("the hosts file is\n%s", hosts)
	}
}
