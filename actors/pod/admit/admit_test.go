package admit

import (
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

func parse[T v1.Pod | v1.Node](t *testing.T, text string) *T {
	t.Helper()
	object := new(T)
	if err := yaml.UnmarshalStrict([]byte(text), object); err != nil {
		t.Fatal(err)
	}
	return object
}

func TestRefuse(t *testing.T) {
	node := parse[v1.Node](t, "{metadata: {name: lab, labels: {disk: fast}}, spec: {taints: [{key: busy, effect: NoSchedule}]}}")
	policy := Policy{AllowedUnsafeSysctls: []string{"kernel/msg*", "net.core.somaxconn", "vm.*", "user.*", "kernel.domainname"}}
	sysctl := func(name, more string) string {
		return "spec: {securityContext: {sysctls: [{name: " + name + "}]}, " + more + "}"
	}
	named := func(name string) string {
		return "spec: {affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [{matchFields: [{key: metadata.name, operator: In, values: [" + name + "]}]}]}}}}"
	}
	for _, c := range []struct{ pod, reason, text string }{
		{"spec: {nodeSelector: {disk: fast}, os: {name: linux}}", "", ""},
		{"spec: {nodeSelector: {disk: slow}}", "NodeAffinity", "selector"},
		{named("lab"), "", ""},
		{named("other"), "NodeAffinity", "affinity"},
		{"spec: {os: {name: windows}}", "PodOSNotSupported", "windows"},
		{"metadata: {labels: {kubernetes.io/os: windows}}", "PodOSSelectorNodeLabelDoesNotMatch", "windows"},
		{"spec: {securityContext: {supplementalGroupsPolicy: Strict}}", "SupplementalGroupsPolicyNotSupported", "Strict"},
		{"spec: {initContainers: [{name: a, securityContext: {appArmorProfile: {type: RuntimeDefault}}}]}", "AppArmor", "container a"},
		{"spec: {containers: [{securityContext: {appArmorProfile: {type: Unconfined}}}]}", "", ""},
		{sysctl("net/ipv4/tcp_syncookies", "hostIPC: true"), "", ""},
		{sysctl("kernel.msgmax", "hostNetwork: true"), "", ""},
		{sysctl("net.core.somaxconn", ""), "", ""},
		{sysctl("net.core.somaxconn2", ""), "SysctlForbidden", "allowedUnsafeSysctls"},
		{sysctl("net.ipv4.tcp_syncookies", "hostNetwork: true"), "SysctlForbidden", "hostNetwork"},
		{sysctl("kernel.msgmax", "hostIPC: true"), "SysctlForbidden", "hostIPC"},
		{sysctl("kernel.domainname", "hostNetwork: true"), "SysctlForbidden", "hostNetwork"},
		{sysctl("user.max_inotify_watches", ""), "SysctlForbidden", "hostUsers"},
		{sysctl("user.max_inotify_watches", "hostUsers: false"), "", ""},
		{sysctl("vm.swappiness", ""), "SysctlForbidden", "whole node"},
	} {
		reason, message, rejected := check(parse[v1.Pod](t, c.pod), node, policy)
		if reason != c.reason || rejected != (c.reason != "") || !strings.Contains(message, c.text) {
			t.Errorf("%s: got %q, %q, %t; want %q with %q", c.pod, reason, message, rejected, c.reason, c.text)
		}
	}
}

func TestNoExecuteTaints(t *testing.T) {
	node := parse[v1.Node](t, "spec: {taints: [{key: drained, effect: NoExecute}]}")
	for pod, want := range map[string]string{
		"spec: {}": "TaintToleration",
		"spec: {tolerations: [{key: drained, operator: Exists}]}":      "",
		"metadata: {annotations: {kubernetes.io/config.source: file}}": "",
	} {
		if reason, _, _ := check(parse[v1.Pod](t, pod), node, Policy{}); reason != want {
			t.Errorf("%s: got %q, want %q", pod, reason, want)
		}
	}
}

func check(pod *v1.Pod, node *v1.Node, policy Policy) (reason, message string, rejected bool) {
	if r := policy.Check(pod, node); r != nil {
		return r.Reason, r.Message, true
	}
	return "", "", false
}

func TestUnsupported(t *testing.T) {
	plain := parse[v1.Pod](t, "spec: {hostUsers: true, containers: [{resources: {limits: {cpu: 1, hugepages-2Mi: 2Mi, vendor.test/gpu: 0}}}]}")
	if got := Unsupported(plain); got != nil {
		t.Errorf("an ordinary pod has %q", got)
	}
	got := Unsupported(parse[v1.Pod](t, `
spec:
  resourceClaims: [{name: gpu}]
  volumes: [{name: data, iscsi: {}}]
  initContainers: [{name: first, resources: {limits: {vendor.test/fpga: 1}}}]
  containers: [{name: main, volumeMounts: [{name: data}], resources: {limits: {vendor.test/gpu: 1}}}]
status: {extendedResourceClaimStatus: {resourceClaimName: gpu}}`))
	want := []string{
		"status.extendedResourceClaimStatus", "spec.volumes[data].iscsi",
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q\nwant %q", got, want)
	}
}
