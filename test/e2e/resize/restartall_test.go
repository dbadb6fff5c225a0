package resize_test

import (
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/test/cluster"
)

// restartAllContainers needs laterAPIServer. The API's own copy of the pod always
// restarts, so that this apiserver takes the statuses that a later one would.
func restartAllContainers(t *testing.T, e *cluster.Env) {
	const size = "cpu=10m:500m memory=16Mi:64Mi"
	noting := func(name, then string) v1.Container {
		c := cluster.Container(name, "echo "+name+" >>/data/runs; "+then, size)
		c.VolumeMounts = []v1.VolumeMount{{Name: "data", MountPath: "/data"}}
		return c
	}
	worker := noting("worker", cluster.Idle)
	worker.Lifecycle = &v1.Lifecycle{PreStop: &v1.LifecycleHandler{Exec: &v1.ExecAction{Command: []string{"sh", "-c", "echo preStop >>/data/runs"}}}}
	watcher := sidecar(noting("watcher", "trap 'exit 88' USR1; "+cluster.Idle))
	watcher.StartupProbe = &v1.Probe{PeriodSeconds: 1, TimeoutSeconds: 60, FailureThreshold: 600, ProbeHandler: v1.ProbeHandler{
		Exec: &v1.ExecAction{Command: []string{"sh", "-c", "tail -n 1 /data/runs | grep -q watcher"}},
	}}
	spec := cluster.Pod("job", worker)
	spec.Spec.InitContainers = []v1.Container{noting("setup", "true"), watcher}
	spec.Spec.Volumes = []v1.Volume{{Name: "data", VolumeSource: v1.VolumeSource{EmptyDir: &v1.EmptyDirVolumeSource{}}}}
	spec.Annotations = map[string]string{patchAnnotation: `{"spec": {"restartPolicy": "Never", "initContainers": [{"name": "setup"},
		{"name": "watcher", "restartPolicyRules": [{"action": "RestartAllContainers", "exitCodes": {"operator": "In", "values": [88]}}]}]}}`}
	before := resize(t, e, e.Run(spec), cluster.Sizes{"worker": "cpu=20m:600m"})

	history := e.Record(before)
	_, _ = e.TryExec(before, "watcher", "kill -USR1 1") // it may die with the container
	pod := e.Wait(before, "its second round", func(p *v1.Pod) bool {
		return cluster.Status(p, "worker").RestartCount == 1 && cluster.Condition(p, v1.PodReady).Status == v1.ConditionTrue
	})
	history.Wait("the condition", func(p *v1.Pod) bool {
		return cluster.Condition(p, v1.AllContainersRestarting).Status == v1.ConditionTrue
	})
	if got := cluster.Condition(pod, v1.AllContainersRestarting).Status; got != v1.ConditionFalse {
		t.Errorf("the condition is %q afterwards", got)
	}
	checkRestarts(t, pod, map[string]int32{"setup": 1, "watcher": 1, "worker": 1})
	checkKernel(t, e, pod)
	const round = "setup watcher worker"
	if got := e.Exec(pod, "worker", "until tail -n 1 /data/runs | grep -q worker; do sleep 0.1; done; xargs </data/runs"); got != round+" "+round {
		t.Errorf("what has run is %q", got)
	}
	if sandboxes := e.Sandboxes(pod); len(sandboxes) != 1 || pod.Status.PodIP != before.Status.PodIP {
		t.Errorf("the pod has %d sandboxes, and its address went from %s to %s", len(sandboxes), before.Status.PodIP, pod.Status.PodIP)
	}
}
