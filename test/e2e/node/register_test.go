package node_test

import (
	"fmt"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"testing"

	coordination "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/resizelet/resizelet/test/cluster"
)

func TestRegistersFromFlags(t *testing.T) {
	e := cluster.New(t)
	const ipv6 = "fd00:10:244::1"
	if out, err := exec.Command("busybox", "ip", "addr", "replace", ipv6+"/128", "dev", "lo").CombinedOutput(); err != nil {
		t.Fatalf("add an IPv6 address: %v: %s", err, out)
	}
	leave(t, e)
	e.StartAgent(cluster.Settings{Flags: []string{
		"--node-ip", ipv6 + "," + e.NodeIP, "--provider-id=lab://1", "--port=10260",
		"--node-labels=pool=db,topology.kubernetes.io/zone=a", "--register-with-taints=pool=db:NoSchedule",
	}})
	node := e.Node()
	equal(t, "addresses", node.Status.Addresses, []v1.NodeAddress{
		{Type: v1.NodeInternalIP, Address: ipv6}, {Type: v1.NodeInternalIP, Address: e.NodeIP}, {Type: v1.NodeHostName, Address: cluster.NodeName},
	})
	labels := map[string]string{
		"pool": "db", "topology.kubernetes.io/zone": "a", "kubernetes.io/hostname": cluster.NodeName,
		"kubernetes.io/os": "linux", "kubernetes.io/arch": runtime.GOARCH,
		"beta.kubernetes.io/os": "linux", "beta.kubernetes.io/arch": runtime.GOARCH,
	}
	if cluster.DefaultAgent() == cluster.Resizelet {
		labels["resizelet.io/agent"] = "resizelet"
		equal(t, "version", node.Status.NodeInfo.KubeletVersion, "v1.34.0+resizelet.0.1.0")
	}
	equal(t, "labels", node.Labels, labels)
	equal(t, "provider ID", node.Spec.ProviderID, "lab://1")
	equal(t, "port", node.Status.DaemonEndpoints.KubeletEndpoint.Port, 10260)
	if !slices.Contains(node.Spec.Taints, v1.Taint{Key: "pool", Value: "db", Effect: v1.TaintEffectNoSchedule}) {
		t.Errorf("the taints are %v", node.Spec.Taints)
	}
	pod := e.Run(hostPod("dual", ""))
	equal(t, "host IPs", pod.Status.HostIPs, []v1.HostIP{{IP: ipv6}, {IP: e.NodeIP}})
	equal(t, "pod IPs", pod.Status.PodIPs, []v1.PodIP{{IP: ipv6}, {IP: e.NodeIP}})
	e.Delete(pod)

	// Addresses merge by type in a patch, which would keep the one that is gone.
	e.RestartAgent(cluster.Settings{})
	e.WaitNode("one address", func(n *v1.Node) bool {
		return slices.Equal(n.Status.Addresses, node.Status.Addresses[1:])
	})
}

func TestExternalCloudProvider(t *testing.T) {
	e := cluster.New(t)
	leave(t, e)
	e.StartAgent(cluster.Settings{Flags: []string{"--cloud-provider=external"}})
	node := e.Node()
	if !slices.Contains(node.Spec.Taints, v1.Taint{Key: "node.cloudprovider.kubernetes.io/uninitialized", Value: "true", Effect: v1.TaintEffectNoSchedule}) {
		t.Errorf("the taints are %v", node.Spec.Taints)
	}
	equal(t, "provided IP", node.Annotations["alpha.kubernetes.io/provided-node-ip"], e.NodeIP)

	patchNode(e, `{"status": {"addresses": [{"type": "ExternalDNS", "address": "node.cloud.test"}]}}`, "status")
	node = awaitStatusWrite(e)
	if !slices.Contains(node.Status.Addresses, v1.NodeAddress{Type: v1.NodeExternalDNS, Address: "node.cloud.test"}) {
		t.Errorf("the cloud's address is gone: %v", node.Status.Addresses)
	}
}

// awaitStatusWrite spoils a field of the agent's, and waits for the repair.
func awaitStatusWrite(e *cluster.Env) *v1.Node {
	patchNode(e, `{"status": {"nodeInfo": {"kernelVersion": "spoilt"}}}`, "status")
	return e.WaitNode("the repair", func(n *v1.Node) bool { return n.Status.NodeInfo.KernelVersion != "spoilt" })
}

func TestLeavesOtherWritersAlone(t *testing.T) {
	e := cluster.New(t)
	patchNode(e, `{"metadata": {"labels": {"team": "a"}, "annotations": {"note": "b"}}, "spec": {"unschedulable": true}}`)
	t.Cleanup(func() { patchNode(e, `{"spec": {"unschedulable": false}}`) })
	patchNode(e, `{"status": {"capacity": {"example.com/dongle": "2"},
		"conditions": [{"type": "KernelDeadlock", "status": "False", "reason": "Fine"}],
		"volumesAttached": [{"name": "disk", "devicePath": "/dev/x"}]}}`, "status")
	e.RestartAgent(cluster.Settings{Flags: []string{"--node-labels=team=flag"}})
	node := awaitStatusWrite(e)
	equal(t, "label", node.Labels["team"], "a")
	equal(t, "annotation", node.Annotations["note"], "b")
	equal(t, "cordon", node.Spec.Unschedulable, true)
	equal(t, "condition", cluster.NodeCondition(node, "KernelDeadlock").Reason, "Fine")
	equal(t, "attached volumes", len(node.Status.VolumesAttached), 1)
	equal(t, "allocatable dongles", node.Status.Allocatable.Name("example.com/dongle", "").Value(), 2)
}

func lease(e *cluster.Env, what string, done func(*coordination.Lease) bool) (found *coordination.Lease) {
	e.Eventually(what, func() (err error) {
		if found, err = e.Admin.CoordinationV1().Leases(v1.NamespaceNodeLease).Get(e.Ctx, cluster.NodeName, metav1.GetOptions{}); err != nil {
			return err
		}
		return unless(done(found), "the lease is %+v", found)
	})
	return found
}

func awaitRenewal(e *cluster.Env) *coordination.Lease {
	now := metav1.NowMicro()
	return lease(e, "a renewal", func(l *coordination.Lease) bool { return now.Before(l.Spec.RenewTime) })
}

func TestLease(t *testing.T) {
	t.Parallel()
	e := cluster.New(t)
	e.Kubectl("delete", "lease", cluster.NodeName, "--namespace", v1.NamespaceNodeLease, "--wait=false", "--ignore-not-found")
	awaitRenewal(e)
	l := awaitRenewal(e)
	equal(t, "holder", *l.Spec.HolderIdentity, cluster.NodeName)
	equal(t, "duration", *l.Spec.LeaseDurationSeconds, 12)
	equal(t, "owners", l.OwnerReferences, []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: cluster.NodeName, UID: e.Node().UID}})
}

// A Node that came back by itself would have lost its cordon, and take pods on
// a machine that is about to be switched off.
func TestDeletedNodeStaysAwayUntilRestart(t *testing.T) {
	e := cluster.New(t)
	old := awaitStatusWrite(e) // the agent has finished registering
	logged := len(e.AgentLog())
	e.Kubectl("delete", "node", cluster.NodeName)
	e.Eventually("the agent to miss its Node twice", func() error {
		misses := strings.Count(e.AgentLog()[logged:], fmt.Sprintf(`%s\" not found`, cluster.NodeName))
		return unless(misses >= 2, "it has logged %d misses", misses)
	})
	if _, err := e.Admin.CoreV1().Nodes().Get(e.Ctx, cluster.NodeName, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		t.Fatalf("the Node is back: %v", err)
	}
	e.RestartAgent(cluster.Settings{})
	uid := e.WaitNode("a new Node", func(n *v1.Node) bool { return n.UID != old.UID }).UID
	lease(e, "the new owner", func(l *coordination.Lease) bool {
		return len(l.OwnerReferences) == 1 && l.OwnerReferences[0].UID == uid
	})
}
