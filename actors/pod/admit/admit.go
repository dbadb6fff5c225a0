// Package admit checks whether this node can run a pod. Whether there is room is
// the allocator's question. Nothing here does I/O.
package admit

import (
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/node/util/sysctl"
	"k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
	"github.com/resizelet/resizelet/cri/podspec"
)

// Check says why the node must not run a new pod, or returns nil. It never blocks.
// The executor has the list of them, and the first rejection counts.
type Check func(*v1.Pod, *v1.Node) *op.Rejection

// Pressure makes a Check of whether the node's pressure lets a pod in.
func Pressure(admits func(*v1.Pod) (message string, ok bool)) Check {
	return func(pod *v1.Pod, _ *v1.Node) *op.Rejection {
		if message, ok := admits(pod); !ok {
			return &op.Rejection{Reason: "Evicted", Message: message}
		}
		return nil
	}
}

// Policy is what the node allows.
type Policy struct {
	AllowedUnsafeSysctls []string // names, or prefixes that end in *
	AppArmor             bool     // the kernel enforces AppArmor profiles
}

// Check compares a pod with the policy and the Node, and gives the kubelet's reasons.
func (p Policy) Check(pod *v1.Pod, node *v1.Node) *op.Rejection {
	for _, check := range []struct{ reason, message string }{
		{"SysctlForbidden", p.sysctls(pod)},
		{"PodOSSelectorNodeLabelDoesNotMatch", osLabel(pod)},
		{"PodOSNotSupported", osField(pod)},
		{"SupplementalGroupsPolicyNotSupported", strictGroups(pod, node)},
		{"NodeAffinity", affinity(pod, node)},
		{"TaintToleration", taints(pod, node)},
		{"AppArmor", p.appArmor(pod)},
	} {
		if check.message != "" {
			return &op.Rejection{Reason: check.reason, Message: check.message, Recheck: true}
		}
	}
	return nil
}

func osLabel(pod *v1.Pod) string {
	if os, set := pod.Labels[v1.LabelOSStable]; set && os != string(v1.Linux) {
		return fmt.Sprintf("The pod's label %s is %q, and this node runs linux", v1.LabelOSStable, os)
	}
	return ""
}

func osField(pod *v1.Pod) string {
	if os := pod.Spec.OS; os != nil && os.Name != v1.Linux {
		return fmt.Sprintf("spec.os.name is %q, and this node runs linux", os.Name)
	}
	return ""
}

func strictGroups(pod *v1.Pod, node *v1.Node) string {
	s, features := pod.Spec.SecurityContext, node.Status.Features
	if s == nil || ptr.Deref(s.SupplementalGroupsPolicy, "") != v1.SupplementalGroupsPolicyStrict ||
		features != nil && ptr.Deref(features.SupplementalGroupsPolicy, false) {
		return ""
	}
	return "supplementalGroupsPolicy is Strict, which this node's container runtime cannot enforce"
}

func affinity(pod *v1.Pod, node *v1.Node) string {
	// A term that cannot be parsed matches no node.
	if matches, _ := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node); matches {
		return ""
	}
	return "Predicate NodeAffinity failed: node(s) didn't match Pod's node affinity/selector"
}

func taints(pod *v1.Pod, node *v1.Node) string {
	evicts := func(t *v1.Taint) bool { return t.Effect == v1.TaintEffectNoExecute }
	taint, found := corev1.FindMatchingUntoleratedTaint(klog.Background(), node.Spec.Taints, pod.Spec.Tolerations, evicts, true)
	if !found || podutil.IsStatic(pod) {
		return ""
	}
	return "Predicate TaintToleration failed: the pod does not tolerate " + taint.ToString()
}

func (p Policy) appArmor(pod *v1.Pod) string {
	for c := range podutil.Containers(pod) {
		if asked := podspec.AppArmor(pod, c); !p.AppArmor && asked != nil && asked.Type != v1.AppArmorProfileTypeUnconfined {
			return fmt.Sprintf("Cannot enforce AppArmor: container %s asks for a profile, and AppArmor is not enabled on this node", c.Name)
		}
	}
	return ""
}

// safeSysctls cannot affect the node or another pod.
var safeSysctls = []string{
	"kernel.shm_rmid_forced",
	"net.ipv4.ip_local_port_range", "net.ipv4.ip_local_reserved_ports", "net.ipv4.ip_unprivileged_port_start",
	"net.ipv4.ping_group_range",
	"net.ipv4.tcp_fin_timeout", "net.ipv4.tcp_syncookies", "net.ipv4.tcp_rmem", "net.ipv4.tcp_wmem",
	"net.ipv4.tcp_keepalive_intvl", "net.ipv4.tcp_keepalive_probes", "net.ipv4.tcp_keepalive_time",
}

func (p Policy) sysctls(pod *v1.Pod) string {
	if pod.Spec.SecurityContext == nil {
		return ""
	}
	for _, s := range pod.Spec.SecurityContext.Sysctls {
		namespace, name, _ := sysctl.GetNamespace(s.Name)
		covers := func(pattern string) bool {
			prefix, wild := strings.CutSuffix(sysctl.NormalizeName(pattern), "*")
			return name == prefix || wild && strings.HasPrefix(name, prefix)
		}
		var why string
		switch {
		case namespace == sysctl.UnknownNamespace:
			why = "would apply to the whole node"
		case !slices.Contains(safeSysctls, name) && !slices.ContainsFunc(p.AllowedUnsafeSysctls, covers):
			why = "is not in the node's allowedUnsafeSysctls"
		case (namespace == sysctl.NetNamespace || namespace == sysctl.UTSNamespace) && pod.Spec.HostNetwork:
			why = "is not allowed with hostNetwork"
		case namespace == sysctl.IPCNamespace && pod.Spec.HostIPC:
			why = "is not allowed with hostIPC"
		case namespace == sysctl.UserNamespace && ptr.Deref(pod.Spec.HostUsers, true):
			why = "needs hostUsers: false"
		default:
			continue
		}
		return fmt.Sprintf("forbidden sysctl: %q %s", s.Name, why)
	}
	return ""
}
