// Package workloads_test runs the usual controllers' pods through the scheduler,
// resizes each kind in place, and drains the node.
package workloads_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/resizelet/resizelet/test/cluster"
)

func TestMain(m *testing.M) { cluster.Main(m, cluster.Options{}) }

// template is the selector and the pods of a controller. Each pod serves $VERSION
// over HTTP and then runs the script. Lines in more are added to its spec.
func template(script, more string) string {
	return fmt.Sprintf(`
  template:
    metadata: {labels: {app: app}}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: main
        image: %s
        command: [sh, -c, %q]
        env: [{name: VERSION, value: one}]
        resources: {requests: {cpu: 20m, memory: 16Mi}, limits: {cpu: 500m, memory: 32Mi}}
        readinessProbe: {httpGet: {port: 80}, periodSeconds: 1, timeoutSeconds: 30}
%s`, cluster.Busybox, "echo $VERSION >/tmp/index.html; httpd -h /tmp; "+script, more)
}

// controller starts the manifest of an apps/v1 object named app.
func controller(kind, spec string) string {
	return fmt.Sprintf("apiVersion: apps/v1\nkind: %s\nmetadata: {name: app}\nspec:\n  selector: {matchLabels: {app: app}}\n  %s", kind, spec)
}

// waitPods waits until the namespace has exactly n pods, all Ready.
func waitPods(e *cluster.Env, n int) (pods []*v1.Pod) {
	e.Eventually(fmt.Sprint(n, " Ready pods and no other"), func() error {
		list, err := e.Pods.List(e.Ctx, metav1.ListOptions{})
		if err != nil {
			return err
		}
		pods = nil
		for _, pod := range list.Items {
			if pod.DeletionTimestamp == nil && cluster.Condition(&pod, v1.PodReady).Status == v1.ConditionTrue {
				pods = append(pods, &pod)
			}
		}
		if len(pods) != n || len(list.Items) != n {
			return fmt.Errorf("%d of %d are Ready", len(pods), len(list.Items))
		}
		return nil
	})
	return pods
}

// checkResizes grows the pod and shrinks it, and looks at the kernel each time.
func checkResizes(t *testing.T, e *cluster.Env, pod *v1.Pod) {
	t.Helper()
	before := cluster.Status(pod, "main")
	for _, step := range []struct {
		size string
		want cluster.Limits
	}{
		{"cpu=50m:800m memory=32Mi:96Mi", cluster.Limits{Weight: cluster.Weight(50), MilliCPU: 800, Memory: 96 << 20}},
		{"cpu=30m:600m memory=24Mi:48Mi", cluster.Limits{Weight: cluster.Weight(30), MilliCPU: 600, Memory: 48 << 20}},
	} {
		pod = e.WaitSettled(e.Resize(pod, cluster.Sizes{"main": step.size}))
		if got := e.PodCgroup(pod).Limits(); got != step.want {
			t.Errorf("at %s the pod's cgroup has %+v", step.size, got)
		}
		if got := e.ContainerCgroup(pod, "main").Limits(); got.MilliCPU != step.want.MilliCPU || got.Memory != step.want.Memory {
			t.Errorf("at %s the container's cgroup has %+v", step.size, got)
		}
	}
	if after := cluster.Status(pod, "main"); after.ContainerID != before.ContainerID || !after.Ready {
		t.Errorf("resizing disturbed the container: %+v", after)
	}
}

func TestDeploymentRollsOutAndBack(t *testing.T) {
	t.Parallel()
	e := cluster.New(t)
	serving := func(version string) []*v1.Pod {
		t.Helper()
		e.Kubectl("rollout", "status", "deployment/app")
		pods := waitPods(e, 2)
		if got := e.Exec(pods[0], "main", "wget -qO- http://"+pods[1].Status.PodIP); got != version {
			t.Fatalf("one pod hears %q from the other, want %q", got, version)
		}
		return pods
	}
	e.Apply(controller("Deployment", "replicas: 2"+template(cluster.Idle, "")))
	checkResizes(t, e, serving("one")[0])
	e.Kubectl("set", "env", "deployment/app", "VERSION=two")
	serving("two")
	e.Kubectl("rollout", "undo", "deployment/app")
	serving("one")
}

func TestStatefulSetKeepsItsData(t *testing.T) {
	t.Parallel()
	e := cluster.New(t)
	disk := e.TempDir()
	e.Apply(fmt.Sprintf(`apiVersion: v1
kind: PersistentVolume
metadata: {name: %[1]s}
spec:
  storageClassName: %[1]s
  accessModes: [ReadWriteOnce]
  capacity: {storage: 1Mi}
  local: {path: %[2]s}
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [%[3]s]}]}]}}
`, e.Namespace, disk, cluster.NodeName))
	e.Apply(controller("StatefulSet", fmt.Sprintf(`volumeClaimTemplates:
  - metadata: {name: data}
    spec: {storageClassName: %s, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}`, e.Namespace)+
		template(cluster.Idle, "        volumeMounts: [{name: data, mountPath: /data}]")))

	first := waitPods(e, 1)[0]
	e.Exec(first, "main", "hostname >/data/rows")
	checkResizes(t, e, first)
	e.Delete(first)
	second := waitPods(e, 1)[0]
	if got := e.Exec(second, "main", "cat /data/rows"); got != "app-0" {
		t.Errorf("the next pod finds %q", got)
	}
	e.Kubectl("scale", "statefulset/app", "--replicas=0")
	e.WaitGone(second)
	if got, err := os.ReadFile(filepath.Join(disk, "rows")); string(got) != "app-0\n" {
		t.Errorf("with no pod left the disk holds %q: %v", got, err)
	}
}

func TestJobCompletes(t *testing.T) {
	t.Parallel()
	e := cluster.New(t)
	// Index 0 ends at once, and index 1 when it is told to.
	script := "until [ $JOB_COMPLETION_INDEX = 0 -o -e /tmp/finish ]; do sleep 0.2; done; echo result $JOB_COMPLETION_INDEX"
	e.Apply("apiVersion: batch/v1\nkind: Job\nmetadata: {name: app}\nspec:\n  completions: 2\n  completionMode: Indexed\n  backoffLimit: 0" +
		template(script, "      restartPolicy: Never"))
	second := &v1.Pod{}
	e.Eventually("the second pod", func() (err error) {
		second.Name, err = e.TryKubectl("get", "pods", "--selector=batch.kubernetes.io/job-completion-index=1", "--output=jsonpath={.items[0].metadata.name}")
		return err
	})
	second = e.WaitReady(second)
	checkResizes(t, e, second)
	_, _ = e.TryExec(second, "main", "touch /tmp/finish") // the container may end before the command has
	e.Kubectl("wait", "job/app", "--for=condition=Complete", "--timeout="+cluster.Patience().String())
	got := strings.Split(strings.TrimSpace(e.Kubectl("logs", "--selector=app=app")), "\n")
	if slices.Sort(got); !slices.Equal(got, []string{"result 0", "result 1"}) {
		t.Errorf("the job printed %q", got)
	}
}

// It is not parallel, since a drain takes every test's pods.
func TestDrainLeavesOnlyTheDaemonSet(t *testing.T) {
	daemons, e := cluster.New(t), cluster.New(t)
	daemons.Apply(controller("DaemonSet", template(cluster.Idle, "")))
	e.Apply(controller("Deployment", "replicas: 2"+template(cluster.Idle, "")))
	daemon, pods := waitPods(daemons, 1)[0], waitPods(e, 2)
	checkResizes(t, daemons, daemon)
	checkResizes(t, e, pods[0])

	t.Cleanup(func() { _, _ = e.TryKubectl("uncordon", cluster.NodeName) })
	e.Kubectl("drain", cluster.NodeName, "--ignore-daemonsets")
	if got := e.Kubectl("get", "pods", "--all-namespaces", "--field-selector=spec.nodeName="+cluster.NodeName, "--output=name"); got != "pod/"+daemon.Name+"\n" {
		t.Errorf("the drained node has %q", got)
	}
	for _, pod := range pods {
		e.Eventually("the cgroup of "+pod.Name+" to go", func() error {
			if group := e.PodCgroup(pod); group.Exists() {
				return fmt.Errorf("%s is still there", group.Path)
			}
			return nil
		})
	}
	if got := daemons.Exec(daemon, "main", "wget -qO- http://127.0.0.1"); got != "one" {
		t.Errorf("the daemon answers %q", got)
	}
	e.Kubectl("uncordon", cluster.NodeName)
	waitPods(e, 2)
}
