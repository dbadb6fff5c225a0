package node_test

import (
	"os"
	"strings"
	"syscall"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/resizelet/resizelet/test/cluster"
)

func awaitReady(e *cluster.Env, status v1.ConditionStatus, message string) {
	e.WaitNode("Ready="+string(status)+" "+message, func(n *v1.Node) bool {
		c := cluster.NodeCondition(n, v1.NodeReady)
		return c.Status == status && strings.Contains(c.Message, message)
	})
}

func TestReadyFollowsTheNetworkAndTheRuntime(t *testing.T) {
	e := cluster.New(t)
	awaitReady(e, v1.ConditionFalse, "NetworkPluginNotReady")
	waiting := e.Create(cluster.Pod("waiting", cluster.Container("main", cluster.Idle, "")))
	e.WaitEvent(waiting, "NetworkNotReady")
	equal(t, "sandboxes with no network", len(e.Sandboxes(waiting)), 0)

	const file = "/10-test.conflist"
	installer := hostPod("", "").Spec
	installer.NodeName = ""
	installer.Tolerations = []v1.Toleration{{Operator: v1.TolerationOpExists}}
	mountHost(&installer, cluster.CNIConfigDir, "/cni")
	c := &installer.Containers[0]
	c.Command[2] = `echo "$CONFIG" >/cni/new && mv /cni/new /cni` + file + "; " + cluster.Idle
	c.Env = []v1.EnvVar{{Name: "CONFIG", Value: cluster.CNIConfig}}
	labels := map[string]string{"app": "cni"}
	_, err := e.Admin.AppsV1().DaemonSets(e.Namespace).Create(e.Ctx, &appsv1.DaemonSet{
		ObjectMeta: metav1.ObjectMeta{Name: "cni"},
		Spec: appsv1.DaemonSetSpec{
			Selector: &metav1.LabelSelector{MatchLabels: labels},
			Template: v1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: installer},
		},
	}, metav1.CreateOptions{})
	e.Must(err)
	awaitReady(e, v1.ConditionTrue, "")
	if waiting = e.WaitReady(waiting); !strings.HasPrefix(waiting.Status.PodIP, "10.244.0.") {
		t.Errorf("the pod has the address %q", waiting.Status.PodIP)
	}

	e.StopContainerd(syscall.SIGTERM)
	awaitReady(e, v1.ConditionFalse, "container runtime is down")
	awaitRenewal(e)
	e.StartContainerd()
	awaitReady(e, v1.ConditionTrue, "")
	equal(t, "the container", "containerd://"+e.Container(waiting, "main").GetId(), cluster.Status(waiting, "main").ContainerID)

	e.Delete(waiting)
	e.Must(os.Remove(cluster.CNIConfigDir + file))
	awaitReady(e, v1.ConditionFalse, "NetworkPluginNotReady")
}
