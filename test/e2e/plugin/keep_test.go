package plugin_test

import (
	"fmt"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/resizelet/resizelet/test/cluster"
)

// replace deletes a workload's only pod, and returns the next once that is Ready.
func (r rig) replace(old *v1.Pod) *v1.Pod {
	r.t.Helper()
	r.Must(r.Pods.Delete(r.Ctx, old.Name, metav1.DeleteOptions{}))
	return r.successor(old)
}

func (r rig) successor(old *v1.Pod) (next *v1.Pod) {
	r.t.Helper()
	r.Eventually("a pod in place of "+old.Name, func() error {
		list, err := r.Pods.List(r.Ctx, metav1.ListOptions{LabelSelector: "app=web"})
		for i, pod := range list.Items {
			if pod.UID != old.UID && pod.DeletionTimestamp == nil {
				next = &list.Items[i]
				return nil
			}
		}
		return fmt.Errorf("there is none (%w)", err)
	})
	return r.WaitReady(next)
}

func TestKeep(t *testing.T) {
	r := newRig(t)
	pod := r.workload("Deployment", "web", 1)[0]
	r.resize("deploy/web --memory :96Mi --keep", refused, "needs `resizelet-webhook --serve keep`", "nothing was changed")
	r.wantUntouched(pod)

	r.ApplyManifests("keep.yaml")
	r.Kubectl("apply", "--namespace=resizelet-system", "--dry-run=server", "--validate=strict", "--warnings-as-errors",
		"--filename="+r.WriteFile("keep.yaml", []byte(r.Manifests("keep.yaml", "Deployment", "Service", "PodDisruptionBudget"))))
	webhook := r.StartWebhook("--serve=keep", "--kubeconfig="+r.Kubeconfig("system:serviceaccount:resizelet-system:resizelet-keep"))
	r.RegisterMutating("keep.yaml", webhook.URL)
	r.Eventually("the webhook to count", func() error { return r.start("deploy/web --memory :96Mi --keep --dry-run").Wait() })
	r.wantUntouched(pod)

	for _, kind := range []string{"StatefulSet", "DaemonSet", "Job"} {
		t.Run(kind, func(t *testing.T) {
			r := newRig(t)
			pod := r.workload(kind, "web", 1)[0]
			r.resize(kind+"/web --memory +50% --keep", ok, `pod/web-\S+ Done`, `/web Done .*future pods start at app memory 24Mi:96Mi`)
			r.wantLimits(pod, "app", 500, 96)
			if pod = r.replace(pod); pod.Generation != 1 {
				t.Errorf("the new pod was resized, to generation %d", pod.Generation)
			}
			r.wantLimits(pod, "app", 500, 96)
		})
	}

	t.Log("a size that the node refuses is not kept")
	r.resize("deploy/web --cpu 900:900 --keep", infeasible, "not kept")
	r.resize("deploy/web --undo", ok)
	r.resize("status deploy/web", ok, "deployment/web has 1 pod. Future pods start at its template's size.")

	t.Log("sizes add up, with no rollout")
	r.resize("deploy/web --memory 32Mi:128Mi --keep", ok)
	r.resize("deploy/web --cpu :750m --keep", ok)
	r.resize("status deploy/web", ok, "the kept size app memory 32Mi:128Mi, app cpu 10m:750m", "Settled")
	pod = r.replace(pod)
	r.wantLimits(pod, "app", 750, 128)
	if sets := strings.Fields(r.Kubectl("get", "replicasets", "-o=name")); len(sets) != 1 {
		t.Errorf("there was a rollout: %s", sets)
	}

	t.Log("an edit of the template wins, for good")
	r.Kubectl("set", "resources", "deploy/web", "--limits=memory=80Mi")
	pod = r.successor(pod)
	r.wantLimits(pod, "app", 750, 80)
	r.Kubectl("rollout", "status", "deploy/web")
	r.Kubectl("set", "resources", "deploy/web", "--limits=memory=64Mi")
	pod = r.successor(pod)
	r.wantLimits(pod, "app", 750, 64)
	r.Kubectl("rollout", "status", "deploy/web")

	if _, err := r.TryKubectl("annotate", "--overwrite", "deploy/web", "resizelet.io/kept-size=1Gi"); err == nil || !strings.Contains(err.Error(), "read the annotation") {
		t.Errorf("an annotation that cannot be read gave %v", err)
	}

	t.Log("quota sees the kept size")
	r.Kubectl("create", "quota", "cpu", "--hard=limits.cpu=600m")
	r.Kubectl("wait", "quota/cpu", `--for=jsonpath={.status.hard.limits\.cpu}=600m`, "--timeout="+cluster.Patience().String())
	r.Must(r.Pods.Delete(r.Ctx, pod.Name, metav1.DeleteOptions{}))
	r.Eventually("quota to refuse the next pod", func() error {
		if events := r.Kubectl("get", "events", "--field-selector=reason=FailedCreate"); !strings.Contains(events, "requested: limits.cpu=750m") {
			return fmt.Errorf("the events are %s", events)
		}
		return nil
	})
	r.resize("deploy/web --forget", ok, "future pods start at the template's size")
	r.wantLimits(r.successor(pod), "app", 500, 64)

	t.Log("a workload with no pod")
	r.Kubectl("scale", "deploy/web", "--replicas=0")
	r.resize("deploy/web --memory :+100% --keep", ok, "future pods start at app memory 16Mi:128Mi")

	t.Log("a template with no limits")
	r.Kubectl("delete", "quota", "cpu")
	r.Kubectl("patch", "deploy/web", "--type=json", `--patch=[{"op": "remove", "path": "/spec/template/spec/containers/0/resources/limits"}]`)
	r.resize("deploy/web --cpu :600m --memory :72Mi --keep", ok)
	r.Kubectl("rollout", "status", "deploy/web")
	r.Kubectl("scale", "deploy/web", "--replicas=1")
	r.wantLimits(r.successor(pod), "app", 600, 72)
}
