package cluster_test

import (
	"errors"
	"strings"
	"syscall"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/test/cluster"
)

// The harness is checked against the real kubelet, so that what it expects of
// paths, units and statuses does not come from resizelet.
func TestMain(m *testing.M) {
	cluster.Main(m, cluster.Options{Agent: cluster.Settings{Agent: cluster.Kubelet}, Registry: true})
}

func TestReadsWhatTheKubeletDoes(t *testing.T) {
	t.Parallel()
	e := cluster.New(t)
	pod := cluster.Pod("web", cluster.Container("main", "echo started; echo hello >/tmp/index.html; httpd -p 80 -h /tmp; "+cluster.Idle, "cpu=100m:500m memory=32Mi:64Mi"))
	pod.Spec.Containers[0].Ports = []v1.ContainerPort{{ContainerPort: 80, HostPort: 8080}}
	pod = e.Run(pod)
	e.WaitLog(pod, "main", "started\n")
	e.WaitEvent(pod, "Started")
	e.Eventually("the host port", func() error {
		_, err := e.TryExec(pod, "main", "wget -qO- http://"+e.NodeIP+":8080 | grep hello")
		return err
	})
	if got := e.Kubectl("logs", "web"); !strings.Contains(got, "started") {
		t.Errorf("kubectl logs printed %q", got)
	}

	history := e.Record(pod)
	pod = e.WaitSettled(e.Resize(pod, cluster.Sizes{"main": "cpu=200m:700m memory=:96Mi"}))
	history.Wait("the resize", func(p *v1.Pod) bool { return p.Generation == 2 && cluster.Settled(p) })
	if patched := history.Versions()[1]; patched.Generation == 2 && cluster.Settled(patched.Pod) {
		t.Error("the pod counted as settled before the node had answered")
	}
	want := cluster.Limits{Weight: cluster.Weight(200), MilliCPU: 700, Memory: 96 << 20}
	if got := e.PodCgroup(pod).Limits(); got != want {
		t.Errorf("the pod's cgroup has %+v, want %+v", got, want)
	}
	if got := e.ContainerCgroup(pod, "main").Limits(); got.MilliCPU != want.MilliCPU || got.Memory != want.Memory {
		t.Errorf("the container's cgroup has %+v, want %+v", got, want)
	}
	e.WaitResizePending(e.Resize(pod, cluster.Sizes{"main": "cpu=1000"}), v1.PodReasonInfeasible)
	e.Delete(pod)
}

func TestRegistryAndSecondHandler(t *testing.T) {
	t.Parallel()
	e := cluster.New(t)
	registry := e.StartRegistry(cluster.Login{User: "me", Password: "open"})
	image := registry.Push(cluster.Image{Name: "app:1", Files: map[string][]byte{"/greeting": []byte("hello")}})
	e.Kubectl("create", "secret", "docker-registry", "login", "--docker-server="+registry.Host, "--docker-username=me", "--docker-password=open")
	e.Apply("{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: other}, handler: " + cluster.OtherHandler + "}")

	pod := cluster.Pod("stranger", cluster.Container("main", cluster.Idle, ""))
	pod.Spec.Containers[0].Image = image
	e.WaitEvent(e.Create(pod), "Failed")
	if n := registry.Pulls(); n != 0 {
		t.Errorf("%d pulls got in without the login", n)
	}
	e.Delete(pod)

	release := registry.BlockPulls()
	pod.Name, pod.Spec.RuntimeClassName = "member", new("other")
	pod.Spec.ImagePullSecrets = []v1.LocalObjectReference{{Name: "login"}}
	pod = e.Create(pod)
	e.Eventually("the pull to begin", func() error {
		if registry.Pulls() == 0 {
			return errors.New("no pull has begun")
		}
		return nil
	})
	if containers := e.Containers(pod); len(containers) > 0 {
		t.Errorf("the pull is blocked, but the pod has %v", containers)
	}
	release()
	pod = e.WaitReady(pod)
	if got := e.Exec(pod, "main", "cat /greeting"); got != "hello" {
		t.Errorf("the image's file holds %q", got)
	}
	if got := e.Sandboxes(pod)[0].GetRuntimeHandler(); got != cluster.OtherHandler {
		t.Errorf("the sandbox has the handler %q", got)
	}
}

func TestRestoresWhatATestDisturbed(t *testing.T) {
	e := cluster.New(t)
	pod := e.Run(cluster.Pod("bystander", cluster.Container("main", cluster.Idle, "")))
	t.Run("disturb", func(t *testing.T) {
		e := cluster.New(t)
		e.RestartAgent(cluster.Settings{Config: cluster.Config{"maxPods": 77}})
		e.WaitNode("the new capacity", func(node *v1.Node) bool { return node.Status.Capacity.Pods().Value() == 77 })
		e.BootstrapKubeconfig()
		e.KillAgent()
		e.StopContainerd(syscall.SIGKILL)
		e.KillAPIServer()
	})
	e.WaitNode("the usual capacity", func(node *v1.Node) bool { return node.Status.Capacity.Pods().Value() == 250 })
	if got, want := "containerd://"+e.Container(pod, "main").GetId(), cluster.Status(pod, "main").ContainerID; got != want {
		t.Errorf("the container is now %s, and was %s", got, want)
	}
}
