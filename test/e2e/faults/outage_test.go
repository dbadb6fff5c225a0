package faults_test

import (
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/resizelet/resizelet/test/cluster"
)

// holdShrink leaves a pod with a granted limit of 32Mi that its usage holds back,
// until the returned function is called.
func (r *rig) holdShrink(pod *v1.Pod) (free func()) {
	r.t.Helper()
	r.Exec(pod, app, "head -c 40000000 /dev/zero >/dev/shm/held")
	r.Resize(pod, cluster.Sizes{app: "memory=:32Mi"})
	r.Wait(pod, "its shrink to be held", func(p *v1.Pod) bool {
		return cluster.Condition(p, v1.PodResizeInProgress).Reason == v1.PodReasonError
	})
	return func() { r.t.Helper(); r.Exec(pod, app, "rm /dev/shm/held") }
}

func (r *rig) waitRestarts(pod *v1.Pod, n int32) {
	r.t.Helper()
	r.Wait(pod, "its restart to show", func(p *v1.Pod) bool { s := cluster.Status(p, app); return s.RestartCount == n && s.Ready })
}

// One outage has two halves, because the apiserver is slow to start: the daemon
// runs on through the first, and starts afresh in the second.
func TestAPIServerIsDown(t *testing.T) {
	r := newRig(t)
	big := r.cpuShare(60)
	crasher, lateCrasher := obedientPod("crasher", small, v1.RestartPolicyAlways), obedientPod("late-crasher", small, v1.RestartPolicyAlways)
	job, waiter := obedientPod("job", cpu(big), v1.RestartPolicyOnFailure), idlePod("waiter", small)
	shrinker, lateShrinker, doomed := idlePod("shrinker", small), idlePod("late-shrinker", small), idlePod("doomed", small)
	r.Kubectl("create", "service", "clusterip", "db", "--tcp=5432")
	_, err := r.Admin.CoreV1().Secrets(r.Namespace).Create(r.Ctx, &v1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "key"}, StringData: map[string]string{"KEY": "k"}}, metav1.CreateOptions{})
	r.Must(err)
	secretive := obedientPod("secretive", small, v1.RestartPolicyAlways)
	secretive.Spec.Containers[0].EnvFrom = []v1.EnvFromSource{{SecretRef: &v1.SecretEnvSource{LocalObjectReference: v1.LocalObjectReference{Name: "key"}}}}
	r.begin(crasher, lateCrasher, job, waiter, shrinker, lateShrinker, doomed, secretive)
	r.WaitResizePending(r.Resize(waiter, cluster.Sizes{app: cpu(big)}), v1.PodReasonDeferred)
	free, freeLate := r.holdShrink(shrinker), r.holdShrink(lateShrinker)
	const links = "env | grep -e ^DB_ -e ^KUBERNETES_ | sort"
	linked := r.Exec(lateCrasher, app, links)
	if !strings.Contains(linked, "DB_SERVICE_PORT=5432") {
		t.Fatalf("the service is not among %q", linked)
	}

	r.KillAPIServer()
	r.crash(crasher)
	free()
	r.waitLimits(shrinker, 500, 32*mi)
	r.exit(job, true)
	r.waitLimits(waiter, big, 64*mi) // the job's room is handed on
	r.linger()

	// From here on only the store knows that the job has run.
	r.KillAgent()
	for _, sandbox := range r.Sandboxes(job) {
		_, err := r.CRI.RemovePodSandbox(r.Ctx, &runtimeapi.RemovePodSandboxRequest{PodSandboxId: sandbox.GetId()})
		r.Must(err)
	}
	r.relaunch(cluster.Settings{})
	r.exit(secretive, false)
	r.crash(lateCrasher)
	if got := r.Exec(lateCrasher, app, links); got != linked {
		t.Errorf("the container restarted with %q in place of %q", got, linked)
	}
	freeLate()
	r.waitLimits(lateShrinker, 500, 32*mi)
	r.linger()
	r.sameRun(append(r.streamed, waiter, shrinker, lateShrinker, doomed)...)

	r.StartAPIServer()
	r.forceDelete(doomed)
	r.flowing()
	r.converged()
	r.unharmed(waiter, shrinker, lateShrinker)
	r.waitRemoved(doomed)
	for _, pod := range []*v1.Pod{crasher, lateCrasher, secretive} {
		r.waitRestarts(pod, 1)
	}
	if s := cluster.Status(r.WaitPhase(job, v1.PodSucceeded), app); s.State.Terminated == nil || s.RestartCount != 0 {
		t.Errorf("the job shows %+v", s)
	}
	if runs := r.Containers(job); len(runs) > 0 {
		t.Errorf("the job ran again: %v", runs)
	}
}
