package podspec

import (
	"maps"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
)

func TestDefaultSysctlsNeverReachTheNode(t *testing.T) {
	n := Node{DefaultSysctls: map[string]string{"net/core/somaxconn": "1", "kernel.msgmax": "1", "kernel.domainname": "a", "user.max_ipc_namespaces": "1"}}
	for want, spec := range map[string]v1.PodSpec{
		"kernel.domainname kernel.msgmax net.core.somaxconn": {},
		"kernel.msgmax": {HostNetwork: true},
		"kernel.domainname net.core.somaxconn user.max_ipc_namespaces": {HostIPC: true, HostUsers: new(false)},
	} {
		if got := strings.Join(slices.Sorted(maps.Keys(n.sysctls(&v1.Pod{Spec: spec}))), " "); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
