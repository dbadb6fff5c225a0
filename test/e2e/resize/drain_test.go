package resize_test

import (
	"fmt"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/resizelet/resizelet/test/cluster"
)

// TestLongARestartDropsNoRequest, among the recipes, has the same under load.
func TestARestartWaitsUntilItIsSafe(t *testing.T) {
	t.Parallel()
	cluster.ResizeletOnly(t, "the kubelet stops a ready container, whether or not it can start again")
	e := cluster.New(t)
	e.Apply(`{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {selector: {app: web}, ports: [{port: 80}]}}`)
	const settings = `{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {a: b}}`
	e.Apply(settings)
	c := restartingOn(idle("main", "cpu=10m: memory=16Mi:64Mi"), v1.ResourceMemory)
	c.EnvFrom = []v1.EnvFromSource{{ConfigMapRef: &v1.ConfigMapEnvSource{LocalObjectReference: v1.LocalObjectReference{Name: "settings"}}}}
	c.Lifecycle = &v1.Lifecycle{PreStop: &v1.LifecycleHandler{Exec: &v1.ExecAction{Command: []string{
		"sh", "-c", "echo preStop >/proc/1/fd/1; until [ -e /tmp/drained ]; do sleep 0.1; done",
	}}}}
	spec := cluster.Pod("p", c)
	spec.Labels, spec.Spec.TerminationGracePeriodSeconds = map[string]string{"app": "web"}, new(int64(600))
	pod := e.Run(spec)
	endpoint := func(ready bool) {
		t.Helper()
		e.Eventually(fmt.Sprintf("the Service's endpoint to have ready=%t", ready), func() error {
			if got := e.Kubectl("get", "endpointslices", "-o=jsonpath={.items[*].endpoints[*].conditions.ready}"); strings.TrimSpace(got) != fmt.Sprint(ready) {
				return fmt.Errorf("it has %q", got)
			}
			return nil
		})
	}
	endpoint(true)
	mounting := cluster.Pod("mounting", restartingOn(idle("main", "cpu=10m: memory=16Mi:64Mi"), v1.ResourceMemory))
	mounting.Spec.Containers[0].VolumeMounts = []v1.VolumeMount{{Name: "settings", MountPath: "/settings"}, {Name: "settings", MountPath: "/a", SubPath: "a"}}
	mounting.Spec.Volumes = []v1.Volume{{Name: "settings", VolumeSource: v1.VolumeSource{
		ConfigMap: &v1.ConfigMapVolumeSource{LocalObjectReference: v1.LocalObjectReference{Name: "settings"}},
	}}}
	mounting = e.Run(mounting)

	// The node hears of the deletion and of the patch by separate watches.
	e.Must(e.Admin.CoreV1().ConfigMaps(e.Namespace).Delete(e.Ctx, "settings", metav1.DeleteOptions{}))
	witness := cluster.Pod("witness", c)
	witness.Spec.Containers[0].Lifecycle = nil
	e.Eventually("the node to miss the ConfigMap", func() error {
		seen := e.Wait(e.Create(witness), "to start or fail", func(p *v1.Pod) bool {
			return cluster.Status(p, "main").State.Running != nil || waitingReason(p, "main") == "CreateContainerConfigError"
		})
		if e.Delete(seen); cluster.Status(seen, "main").State.Running != nil {
			return fmt.Errorf("%s has started", seen.Name)
		}
		return nil
	})
	pod = e.Wait(e.Resize(pod, cluster.Sizes{"main": "memory=:96Mi"}), "its resize to say why it waits", hasResizeError)
	const why = `container "main" is not restarted, since it could not start again: configmap "settings" not found`
	if message := cluster.Condition(pod, v1.PodResizeInProgress).Message; message != why {
		t.Errorf("the resize says %q, want %q", message, why)
	}
	if !cluster.Status(pod, "main").Ready || strings.Contains(e.Logs(pod, "main"), "preStop") {
		t.Fatal("the container is being stopped")
	}

	// A volume keeps its files, so that container can start again.
	mounting = restarted(t, e, mounting, cluster.Sizes{"main": "memory=:96Mi"})
	if got := e.Exec(mounting, "main", "cat /settings/a /a"); got != "bb" {
		t.Errorf("the restarted container reads %q", got)
	}

	e.Apply(settings)
	e.WaitLog(pod, "main", "preStop")
	if cluster.Condition(e.Get(pod), v1.PodReady).Status != v1.ConditionFalse {
		t.Error("the pod is ready during its preStop hook")
	}
	endpoint(false)
	_, _ = e.TryExec(pod, "main", "touch /tmp/drained") // the container may be gone before the answer comes
	pod = waitRunning(t, e, pod)
	checkRestarts(t, pod, map[string]int32{"main": 1})
	endpoint(true)
	e.Exec(pod, "main", "touch /tmp/drained")
}
