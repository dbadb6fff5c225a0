package faults_test

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/actors/status/outbox"
	"github.com/resizelet/resizelet/test/cluster"
)

// Once the API shows that a container has ended for good, it refuses any status in
// which that container runs. Here another writer puts it there.
func TestStatusIsRefused(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	pod := r.Run(obedientPod("job", small, v1.RestartPolicyNever))
	const ended = `[{"op": "replace", "path": "/status/containerStatuses/0/state", "value": {"terminated": {"exitCode": 0}}}]`
	_, err := r.Pods.Patch(r.Ctx, pod.Name, types.JSONPatchType, []byte(ended), metav1.PatchOptions{}, "status")
	r.Must(err)
	for _, limit := range []int64{600, 700} {
		patched := r.Resize(pod, cluster.Sizes{app: fmt.Sprintf("cpu=:%dm", limit)})
		r.Wait(pod, "the resize to show", func(p *v1.Pod) bool {
			return p.Status.ObservedGeneration == patched.Generation && cluster.Status(p, app).Resources.Limits.Cpu().MilliValue() == limit
		})
	}
	r.waitAgentLog("may not be transitioned")
	r.exit(pod, false)
	if end := cluster.Status(r.WaitPhase(pod, v1.PodFailed), app).State.Terminated; end.ExitCode != 1 {
		t.Errorf("the container ended as %+v", end)
	}
}

// No agent runs this pod, so the node's patches are the only writes.
func TestStatusPatchClearsWhatHasGone(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	pod := idlePod("refused", small)
	pod.Spec.NodeName = "elsewhere"
	pod = r.Create(pod)
	write := func(status v1.PodStatus) v1.PodStatus {
		var err error
		pod, err = r.Pods.Patch(r.Ctx, pod.Name, types.StrategicMergePatchType, outbox.Write{To: pod, Status: &status}.Patch(), metav1.PatchOptions{}, "status")
		r.Must(err)
		return pod.Status
	}
	refused := v1.PodStatus{Phase: v1.PodFailed, Reason: "OutOfcpu", QOSClass: pod.Status.QOSClass}
	if got := write(refused); !equality.Semantic.DeepEqual(got, refused) {
		t.Errorf("the first status is %+v", got)
	}

	waiting := []v1.ContainerStatus{{Name: app, State: v1.ContainerState{Waiting: &v1.ContainerStateWaiting{Reason: "ContainerCreating"}}}}
	gate := v1.PodCondition{Type: "example.com/gate", Status: v1.ConditionTrue}
	write(v1.PodStatus{
		Phase: v1.PodPending, HostIP: cluster.NodeIP, HostIPs: []v1.HostIP{{IP: cluster.NodeIP}},
		InitContainerStatuses: waiting, ContainerStatuses: waiting, EphemeralContainerStatuses: waiting,
		Conditions: []v1.PodCondition{gate, {Type: v1.PodInitialized, Status: v1.ConditionTrue}, {Type: v1.PodReady, Status: v1.ConditionFalse}},
	})
	got := write(refused)
	if refused.Conditions = []v1.PodCondition{gate}; !equality.Semantic.DeepEqual(got, refused) {
		t.Errorf("the last status is %+v", got)
	}
}

// A restarted daemon lists each ConfigMap in use, which at this rate takes minutes.
func TestStatusGoesAheadOfConfigMaps(t *testing.T) {
	const configMaps = 300
	r := newRig(t)
	g := r.throughGate()
	reader, resized := idlePod("reader", small), idlePod("resized", small)
	for i := range configMaps {
		reader.Spec.Containers[0].EnvFrom = append(reader.Spec.Containers[0].EnvFrom, v1.EnvFromSource{
			ConfigMapRef: &v1.ConfigMapEnvSource{LocalObjectReference: v1.LocalObjectReference{Name: fmt.Sprint("absent-", i)}, Optional: new(true)},
		})
	}
	r.Create(reader)
	r.Run(resized)
	r.WaitReady(reader)

	r.KillAgent()
	var lists atomic.Int64
	g.set(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
		if strings.HasSuffix(req.URL.Path, "/configmaps") && !isWatch(req) {
			lists.Add(1)
		}
		next.ServeHTTP(w, req)
	})
	g.settings.Config = cluster.Config{"kubeAPIQPS": 3, "kubeAPIBurst": 5}
	r.StartAgent(g.settings)
	r.Eventually("the burst to be used up", func() error { return unless(lists.Load() > 5, "it is not") })
	r.WaitSettled(r.Resize(resized, cluster.Sizes{app: "cpu=:600m"}))
	if n := lists.Load(); n >= configMaps {
		t.Errorf("the status waited for %d lists", n)
	}
}
