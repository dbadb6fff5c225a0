package plugin_test

import (
	"fmt"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/resizelet/resizelet/test/cluster"
)

// workload makes a controller whose pods have the label app=name, and waits until n are Ready.
func (r rig) workload(kind, name string, n int) []*v1.Pod {
	r.t.Helper()
	api, spec, restart := "apps/v1", fmt.Sprintf("selector: {matchLabels: {app: %s}}", name), "Always"
	script := cluster.Idle
	switch kind {
	case "Job":
		api, spec, restart = "batch/v1", fmt.Sprint("parallelism: ", n), "Never"
		// A deleted pod that exits with 0 completes its Job, if the controller sees no earlier version.
		script = "trap 'exit 1' TERM; sleep 2147483647 & wait"
	case "DaemonSet":
	default:
		spec += fmt.Sprint("\n  replicas: ", n)
	}
	r.Apply(fmt.Sprintf(`
apiVersion: %s
kind: %s
metadata: {name: %s}
spec:
  %s
  template:
    metadata: {labels: {app: %[3]s}}
    spec:
      restartPolicy: %[5]s
      terminationGracePeriodSeconds: 1
      containers:
      - name: app
        image: %s
        command: [sh, -c, %q]
        resources: {requests: {cpu: 10m, memory: 16Mi}, limits: {cpu: 500m, memory: 64Mi}}
`, api, kind, name, spec, restart, cluster.Busybox, script))
	var pods []*v1.Pod
	r.Eventually("the pods of "+name, func() error {
		list, err := r.Pods.List(r.Ctx, metav1.ListOptions{LabelSelector: "app=" + name})
		if err != nil || len(list.Items) != n {
			return fmt.Errorf("there are %d (%w)", len(list.Items), err)
		}
		for _, pod := range list.Items {
			pods = append(pods, r.WaitReady(&pod))
		}
		return nil
	})
	return pods
}

func TestWorkloadsAreResizedWithNoRollout(t *testing.T) {
	for kind, n := range map[string]int{"Deployment": 4, "StatefulSet": 1, "DaemonSet": 1, "Job": 1} {
		t.Run(kind, func(t *testing.T) {
			r := newRig(t)
			pods := r.workload(kind, "web", n)
			// It has the labels but another controller.
			owner := r.Create(cluster.Pod("owner", idle("app", small)))
			stranger := cluster.Pod("stranger", idle("app", small))
			stranger.Labels = pods[0].Labels
			stranger.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(owner, v1.SchemeGroupVersion.WithKind("Pod"))}
			stranger = r.Create(stranger)

			r.resize(kind+"/web --cpu 15m:750m", ok, fmt.Sprintf(`^((\[\d/4\] )?pod/web-\S+ Done .*\n){%d}The template of \w+/web is unchanged`, n))
			for _, pod := range pods {
				r.wantLimits(pod, "app", 750, 64)
				if was, is := cluster.Status(pod, "app"), cluster.Status(r.Get(pod), "app"); is.ContainerID != was.ContainerID {
					t.Errorf("%s has restarted", pod.Name)
				}
			}
			r.wantUntouched(stranger)
			if got := r.Kubectl("get", kind, "web", "-o=jsonpath={.metadata.generation}"); got != "1" {
				t.Errorf("the %s is at generation %s", kind, got)
			}
		})
	}
}

func TestSelectorStopsAtTheFirstRefusal(t *testing.T) {
	r := newRig(t)
	var pods []*v1.Pod
	for i, size := range []string{small, small, "cpu=10m:100m memory=16Mi:64Mi"} {
		pod := cluster.Pod(fmt.Sprint("p", i), idle("app", size))
		pod.Labels = map[string]string{"tier": "web"}
		pods = append(pods, r.Create(pod))
	}
	r.WaitReady(pods[0])
	r.resize("-l tier=db --cpu 20m", refused, "no running pod")
	r.resize("-l tier=web --cpu 200m", refused, "pod/p2: .*above its limit.*nothing was changed")
	r.wantUntouched(pods[0])
	r.resize("-l tier=web --cpu 900:900 --parallel 1", infeasible, `\[1/3\] pod/p0 Infeasible`, "0 succeeded, 1 did not, 2 not tried")
	r.wantUntouched(pods[1])
	r.wantUntouched(pods[2])
	r.resize("-l tier=web --cpu 20m:600m", ok, `\[3/3\]`, "Templates are unchanged")
	for _, pod := range pods {
		r.wantLimits(r.WaitReady(pod), "app", 600, 64)
	}
}

// There is no webhook here, so a deletion cost decides which pod goes.
func TestRemove(t *testing.T) {
	for _, kind := range []string{"Deployment", "ReplicaSet"} {
		t.Run(kind, func(t *testing.T) {
			r := newRig(t)
			pods := r.workload(kind, "web", 3)
			a, b, c := pods[0].Name, pods[1].Name, pods[2].Name
			r.Create(cluster.Pod("stranger", idle("app", small)))
			scale := kind + "/web --replicas "
			want := func(state string) {
				t.Helper()
				if got := r.Kubectl("get", kind, "web", `-o=jsonpath={.spec.replicas} {.metadata.annotations.resizelet\.io/remove-next}`); got != state {
					t.Errorf("the replicas and names are %q, want %q", got, state)
				}
			}
			r.resize(scale+"2 --remove stranger", refused, "stranger is not a running pod of")
			r.resize(scale+"2 --remove "+a+","+b, refused, "removes 1 pod, but --remove names 2")
			r.resize(scale+"2 --dry-run --remove "+a, ok, "Dry run")
			if kind == "Deployment" {
				r.resize("rs/"+pods[0].OwnerReferences[0].Name+" --replicas 2 --remove "+a, refused, "belongs to deployment/web")
			}
			want("3 ")

			r.Kubectl("annotate", "pod", a, v1.PodDeletionCost+"=-2")
			r.Kubectl("annotate", "pod", b, v1.PodDeletionCost+"=-1")
			r.resize(scale+"2 --remove pod/"+a, ok, `Done in .* \(replicas 3 -> 2, removing `+a)
			want("2 " + a)
			r.resize(scale+"1 --remove "+c, failed, "other pods were removed in place of "+c, "resizelet-webhook")
			r.resize(scale+"0", ok, "Patched")
			want("0 ")
		})
	}
}
