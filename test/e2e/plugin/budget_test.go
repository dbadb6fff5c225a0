package plugin_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/resizelet/resizelet/test/cluster"
)

// A pod is ready while its file exists, and so again after a restart.
func TestRestartsRespectTheDisruptionBudget(t *testing.T) {
	r := newRig(t)
	dir := r.TempDir()
	heal := func(ordinal int) { r.Must(os.WriteFile(filepath.Join(dir, fmt.Sprint("db-", ordinal)), nil, 0o644)) }
	heal(0)
	heal(2)
	r.Apply(fmt.Sprintf(`
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  replicas: 3
  podManagementPolicy: Parallel
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec:
      terminationGracePeriodSeconds: 1
      volumes: [{name: ready, hostPath: {path: %s}}]
      containers:
      - name: app
        image: %s
        command: [sh, -c, 'trap exit TERM; sleep 2147483647 & wait']
        volumeMounts: [{name: ready, mountPath: /ready}]
        readinessProbe: {exec: {command: [sh, -c, 'test -e /ready/$HOSTNAME']}, periodSeconds: 1, timeoutSeconds: 60}
        resizePolicy: [{resourceName: memory, restartPolicy: RestartContainer}]
        resources: {requests: {cpu: 10m, memory: 16Mi}, limits: {memory: 64Mi}}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: db}
spec: {maxUnavailable: 1, selector: {matchLabels: {app: db}}}
`, dir, cluster.Busybox))
	first, last := r.WaitReady(cluster.Pod("db-0")), r.WaitReady(cluster.Pod("db-2"))
	sick := r.WaitPhase(cluster.Pod("db-1"), v1.PodRunning)

	c := r.start("sts/db --memory :96Mi --parallel 3")
	r.Wait(sick, "its restart", func(p *v1.Pod) bool { return cluster.Status(p, "app").RestartCount == 1 })
	r.Eventually("the plugin to name the budget", func() error {
		probe := r.start("pod/db-2 --memory :96Mi --timeout 2s")
		if _ = probe.Wait(); probe.ProcessState.ExitCode() != timedOut || !strings.Contains(probe.out.String(), "not patched: the disruption budget db allows no restart: it needs 2 healthy pods, and has 2") {
			return errors.New(probe.out.String())
		}
		return nil
	})
	r.wantUntouched(first)
	r.wantUntouched(last)

	// One watch of all three shows their changes in the order in which they happened.
	list, err := r.Pods.List(r.Ctx, metav1.ListOptions{})
	r.Must(err)
	changes, err := r.Pods.Watch(r.Ctx, metav1.ListOptions{ResourceVersion: list.ResourceVersion})
	r.Must(err)
	defer changes.Stop()
	heal(1)
	c.ends(ok, `\[1/3\] pod/db-1 Done.*\n\[2/3\] pod/db-2 Done.*\n\[3/3\] pod/db-0 Done`)
	serving := map[string]bool{"db-0": true, "db-2": true}
	for change := range changes.ResultChan() {
		pod := change.Object.(*v1.Pod)
		if pod.Generation > 1 && cluster.Status(pod, "app").RestartCount == 0 || cluster.Condition(pod, v1.PodReady).Status != v1.ConditionTrue {
			delete(serving, pod.Name)
		} else if serving[pod.Name] = true; pod.Name == "db-0" && pod.Generation > 1 {
			return
		}
		if len(serving) < 2 {
			t.Fatalf("only %v is ready and not about to restart", serving)
		}
	}
	t.Error("the watch ended early")
}
