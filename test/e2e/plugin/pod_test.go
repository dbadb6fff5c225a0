package plugin_test

import (
	"fmt"
	"os"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/resizelet/resizelet/test/cluster"
)

func TestContainersAndSidecars(t *testing.T) {
	r := newRig(t)
	pod, proxy, jvm := cluster.Pod("web", idle("first", small)), idle("proxy", small), idle("jvm", small)
	proxy.RestartPolicy = new(v1.ContainerRestartPolicyAlways)
	jvm.ResizePolicy = []v1.ContainerResizePolicy{{ResourceName: v1.ResourceMemory, RestartPolicy: v1.RestartContainer}}
	pod.Spec.InitContainers, pod.Spec.Containers = []v1.Container{proxy}, append(pod.Spec.Containers, idle("app", small), jvm)
	pod = r.Run(pod)

	r.resize("web --cpu 20m", refused, "choose one with -c: first, app, jvm, proxy")
	r.resize("web -c app --cpu 600m", refused, "above its limit of 500m")
	r.resize("web -c app --cpu 20m --dry-run", ok, `Dry run \(app: cpu 10m:500m -> 20m:500m\)`)
	r.resize("web -c app --cpu 20m --dry-run=client", ok, "Dry run")
	r.resize("nobody --cpu 20m", refused, `"nobody" not found`)
	r.wantUntouched(pod)

	r.resize("pod/web -c app --cpu 50m:1 --memory 32Mi:1Gi", ok, `^pod/web Done in [0-9.]+m?s \(app: cpu 10m:500m -> 50m:1, memory 16Mi:64Mi -> 32Mi:1Gi\)\n$`)
	r.wantLimits(pod, "app", 1000, 1024)
	r.wantLimits(pod, "first", 500, 64)
	r.resize("pod/web -c app --cpu 0.05:1000m", ok, "Done.*has that size already")
	r.resize("pod web -c proxy --cpu :700m", ok, "Done")
	r.wantLimits(pod, "proxy", 700, 64)

	var answer struct {
		Results []struct {
			Name, Outcome string
			Containers    []struct{ From, To v1.ResourceRequirements }
		}
	}
	r.decode("web -c proxy --memory +25% -o json", &answer)
	if got := answer.Results[0]; got.Name != "web" || got.Outcome != "Done" ||
		got.Containers[0].From.Limits.Memory().String() != "64Mi" || got.Containers[0].To.Limits.Memory().String() != "80Mi" {
		t.Errorf("the JSON says %+v", got)
	}
	r.wantLimits(pod, "proxy", 700, 80)

	r.resize("web -c jvm --memory :128Mi", ok, "Done.*with a restart")
	r.wantLimits(pod, "jvm", 500, 128)
	if s := cluster.Status(r.Get(pod), "jvm"); s.RestartCount != 1 || !s.Ready {
		t.Errorf("Done came before the container was back: %+v", s)
	}
}

func TestClassIsKept(t *testing.T) {
	r := newRig(t)
	none := r.Create(cluster.Pod("none", idle("app", "")))
	pod := r.Run(cluster.Pod("web", idle("app", "cpu=200m memory=32Mi")))
	r.resize("none --cpu 10m", refused, "from BestEffort to Burstable")
	r.resize("web --cpu 200m:300m", refused, "from Guaranteed to Burstable")
	for p, size := range map[*v1.Pod]string{none: "cpu=10m:", pod: "cpu=200m:300m"} {
		if _, err := r.TryResize(p, cluster.Sizes{"app": size}); err == nil {
			t.Errorf("the apiserver takes what the plugin refused for %s", p.Name)
		}
	}
	r.resize("web --cpu 150m --memory :48Mi", ok, "Done.* -> 150m:150m.* -> 48Mi:48Mi")
	r.wantLimits(pod, "app", 150, 48)
}

// Each answer is asked for while the one before still stands in the status.
func TestDeferredAndInfeasible(t *testing.T) {
	r := newRig(t)
	r.Create(cluster.Pod("neighbour", idle("app", "memory=64Mi:")))
	pod := r.Run(cluster.Pod("web", idle("app", "cpu=10m:500m memory=16Mi:")))
	r.WaitReady(cluster.Pod("neighbour"))
	all := r.Node().Status.Allocatable.Memory().Value()
	r.resize(fmt.Sprint("web --memory ", 2*all), infeasible, "Infeasible", `too small: the pod would request [0-9.]+Gi memory`)
	r.resize(fmt.Sprint("web --memory ", all), deferred, `Deferred \(app: memory 16Mi:none -> `, `The node is [0-9.]+[MG]i memory short`)
	r.resize(fmt.Sprint("web --memory ", all), deferred, "has that size already")
	r.resize(fmt.Sprint("web --memory ", all-1), deferred, fmt.Sprint("16Mi:none -> ", all-1))
	r.resize("web --cpu +100%", deferred, "cpu 10m:500m -> 20m:1", `waits behind an earlier resize: app memory 16Mi:none -> `)
	r.resize("status pod/web", ok, `^pod/web Deferred for `, "memory short", "all of these wait: app cpu 10m:500m -> 20m:1, app memory",
		`app +cpu +20m:1 +10m:500m +10m:500m\n`)
	r.resize("web --undo", ok, `Done.*cpu stays 10m:500m, and 20m:1 is withdrawn, memory stays 16Mi:none`)
	r.resize("web --undo", ok, "nothing to undo")
	r.resize("status web", ok, `^pod/web Settled\n`, `app +cpu +10m:500m +10m:500m +10m:500m\n`)
	r.resize("web --memory 32Mi:64Mi", ok, "Done")
	r.wantLimits(pod, "app", 500, 64)
}

func TestError(t *testing.T) {
	r := newRig(t)
	pod := cluster.Pod("web", cluster.Container("app", "head -c 40000000 /dev/zero >/dev/shm/held; echo full; "+cluster.Idle, small))
	pod.Annotations = map[string]string{"resizelet.io/shrink-patience": "1s"}
	pod = r.Run(pod)
	r.WaitLog(pod, "app", "full")
	r.resize("web --memory :20Mi", failed, "pod/web Error", `memory limit \(20Mi\) below current usage \([0-9.]+Mi\)`)
	r.resize("status web", ok, "pod/web Error", `memory limit \(20Mi\) below`, `app +memory +16Mi:20Mi +16Mi:20Mi +16Mi:64Mi\n`)
	r.resize("web --undo", ok, "Done.*memory stays 16Mi:64Mi")
	r.resize("web --memory :96Mi", ok, "Done")
	r.wantLimits(pod, "app", 500, 96)
}

// The pod is bound to a node that has no agent.
func TestNoAnswer(t *testing.T) {
	r := newRig(t)
	r.Apply("---\n{apiVersion: v1, kind: Node, metadata: {name: silent, labels: {kubernetes.io/os: linux}}, spec: {taints: [{key: silent, effect: NoSchedule}]}}")
	pod := cluster.Pod("web", idle("app", small))
	pod.Spec.NodeName = "silent"
	pod = r.Create(pod)
	remove := func() { _ = r.Pods.Delete(r.Ctx, "web", *metav1.NewDeleteOptions(0)) }
	t.Cleanup(remove)
	patched := func(request string) *command {
		c := r.start("web --cpu " + request)
		r.Wait(pod, "the patch", func(p *v1.Pod) bool { return p.Spec.Containers[0].Resources.Requests.Cpu().String() == request })
		return c
	}

	r.resize("web --cpu 20m --wait=false", ok, "pod/web Patched")
	r.resize("web --cpu 30m --timeout 3s", timedOut, "Timed out", "node silent has not answered generation 3")
	r.resize("status web", ok, "NotAdmitted", "Node silent has not admitted")

	c := patched("40m")
	r.Must(c.Process.Signal(os.Interrupt))
	c.ends(interrupted, "Interrupted")

	c = patched("50m")
	r.Resize(pod, cluster.Sizes{"app": "cpu=60m:"})
	c.ends(failed, "someone else")

	c = patched("70m")
	remove()
	c.ends(failed, "Gone", "deleted")
}

func TestAnotherUser(t *testing.T) {
	r := newRig(t)
	pod := r.Run(cluster.Pod("web", idle("app", small)))
	as := " --kubeconfig " + r.Kubeconfig("operator")
	allow := func(name, verb, resource string, subresource ...string) {
		r.Kubectl("create", "role", name, "--verb", verb, "--resource", resource)
		r.Kubectl("create", "rolebinding", name, "--role", name, "--user", "operator")
		r.Eventually("the role to count", func() error {
			_, err := r.TryKubectl(append([]string{"auth", "can-i", verb, "pods", "--as", "operator"}, subresource...)...)
			return err
		})
	}
	allow("read", "get", "pods")
	r.resize("web --cpu :600m --dry-run"+as, refused, "Refused", `cannot patch resource "pods/resize"`)
	allow("resize", "patch", "pods/resize", "--subresource=resize")
	r.resize("web --cpu :600m"+as, ok, "Done") // with no right to watch
	r.wantLimits(pod, "app", 600, 64)
	var answer struct {
		Pods []struct {
			State      string
			Containers []struct{ Actuated v1.ResourceRequirements }
		}
	}
	r.decode("status web -o json"+as, &answer)
	if got := answer.Pods[0]; got.State != "Settled" || got.Containers[0].Actuated.Limits.Cpu().String() != "600m" {
		t.Errorf("the JSON says %+v", got)
	}
}
