// Package node_test checks how an agent joins a cluster and keeps its Node.
//
// The cluster starts as a new one does, with no pod network. So the Node is not
// Ready, and pods use the host's network, except in the one test that installs one.
package node_test

import (
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/test/cluster"
)

const manifests = cluster.Dir + "/etc/manifests"

func TestMain(m *testing.M) {
	resizelet := cluster.DefaultAgent() == cluster.Resizelet
	config := cluster.Config{
		"staticPodPath":             manifests,
		"fileCheckFrequency":        "1s",
		"nodeLeaseDurationSeconds":  12,
		"nodeStatusUpdateFrequency": "1s",
		"nodeStatusReportFrequency": "5m",
	}
	if resizelet {
		config["fileCheckFrequency"] = "1h" // only the watch can pass a test
	}
	cluster.Main(m, cluster.Options{NoNetwork: true, Registry: true, Programs: []string{"dbus-daemon"}, BothAgents: resizelet, Agent: cluster.Settings{Config: config}})
}

func hostPod(name, size string) *v1.Pod {
	pod := cluster.Pod(name, cluster.Container("main", cluster.Idle, size))
	pod.Spec.HostNetwork = true
	return pod
}

func mountHost(spec *v1.PodSpec, dir, at string) {
	spec.Volumes = []v1.Volume{{Name: "host", VolumeSource: v1.VolumeSource{HostPath: &v1.HostPathVolumeSource{Path: dir}}}}
	spec.Containers[0].VolumeMounts = []v1.VolumeMount{{Name: "host", MountPath: at}}
}

// leave stops the agent and deletes its Node, so that the next agent registers.
// So does the usual one, after the test.
func leave(t *testing.T, e *cluster.Env) {
	t.Helper()
	remove := func() {
		e.StopAgent()
		e.Kubectl("delete", "node", cluster.NodeName, "--ignore-not-found")
	}
	remove()
	t.Cleanup(remove)
}

func patchNode(e *cluster.Env, patch string, subresource ...string) {
	_, err := e.Admin.CoreV1().Nodes().Patch(e.Ctx, cluster.NodeName, types.StrategicMergePatchType, []byte(patch), metav1.PatchOptions{}, subresource...)
	e.Must(err)
}

func equal[T any](t *testing.T, what string, got, want T, options ...cmp.Option) {
	t.Helper()
	if diff := cmp.Diff(want, got, options...); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func unless(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, args...)
}
