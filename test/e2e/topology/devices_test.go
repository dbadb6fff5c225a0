package topology_test

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/resizelet/resizelet/test/cluster"
	"github.com/resizelet/resizelet/test/cluster/deviceplugin"
	"github.com/resizelet/resizelet/test/cluster/isolate"
)

const (
	gpu    = "vendor.test/gpu"
	cdiDir = deviceplugin.CDIDir
)

func newDeviceRig(t *testing.T) rig {
	r := rig{cluster.New(t), t, cluster.Config{"featureGates": cluster.FeatureGates("ResourceHealthStatus")}}
	r.forgetPolicies()
	return r
}

func withDevices(c v1.Container, name string, n int64) v1.Container {
	c.Resources.Limits[v1.ResourceName(name)] = *resource.NewQuantity(n, resource.DecimalSI)
	return c
}

func devicePod(name, resource string, n int64) *v1.Pod {
	return cluster.Pod(name, withDevices(cluster.Container(app, cluster.Idle, "cpu=10m:500m memory=16Mi:64Mi"), resource, n))
}

func (r rig) waitOffered(name string, capacity, allocatable int64) {
	r.t.Helper()
	r.WaitNode(fmt.Sprintf("%d of %s, %d allocatable", capacity, name, allocatable), func(n *v1.Node) bool {
		has, listed := n.Status.Capacity[v1.ResourceName(name)]
		return listed && has.Value() == capacity && n.Status.Allocatable.Name(v1.ResourceName(name), "").Value() == allocatable
	})
}

func (r rig) wantDevices(pod *v1.Pod, want string) {
	r.t.Helper()
	if got := r.Exec(pod, app, "exec 3</dev/gpu && test -e /driver/gpu.json && echo $DEVICES"); got != want {
		r.t.Errorf("%s has the devices %q, want %q", pod.Name, got, want)
	}
}

func (r rig) newDevicePlugin(resource string, ids ...string) *deviceplugin.Plugin {
	r.Must(deviceplugin.WriteCDISpec())
	p := deviceplugin.New(resource, ids...)
	r.t.Cleanup(func() { p.Stop() })
	p.Start(r.Ctx)
	return p
}

func TestDevicePlugins(t *testing.T) {
	r := newDeviceRig(t)
	plugin := r.newDevicePlugin(gpu, "a", "b", "c", "d", "e")

	t.Log("the kubelet's pod keeps its device")
	r.start(cluster.Kubelet)
	r.waitOffered(gpu, 5, 5)
	old := r.Run(devicePod("old", gpu, 1))
	r.wantDevices(old, "e")
	r.swap(cluster.Resizelet)

	t.Log("a new pod gets what the plugin prefers of the rest, and its init container the same")
	job := devicePod("job", gpu, 2)
	job.Spec.InitContainers = []v1.Container{withDevices(cluster.Container("init", "echo $DEVICES", "memory=16Mi:64Mi"), gpu, 1)}
	job = r.Run(job)
	r.wantDevices(job, "c,d")
	if got, want := plugin.Calls()[2:], []string{"Allocate c", "Allocate c,d", "PreStart c", "PreStart c,d"}; !slices.Equal(got, want) {
		t.Errorf("the plugin got %q, want %q", got, want)
	}
	if got := r.Exec(job, app, "echo $BY_CDI"); got != "yes" && !isolate.InGuest() { // containerd 1.7 has CDI off
		t.Errorf("the CDI device is missing: %q", got)
	}
	r.wantSays("node", r.Namespace+"/old app - - "+gpu+"=e", "/job app - - "+gpu+"=c,d")
	if got := r.WaitPhase(r.Create(devicePod("greedy", gpu, 3)), v1.PodFailed).Status.Reason; got != "UnexpectedAdmissionError" {
		t.Errorf("a pod that does not fit was refused for %s", got)
	}

	t.Log("an unhealthy device is shown and not given out, and its pod runs on")
	plugin.SetHealth(api.Unhealthy, "b", "e")
	r.waitOffered(gpu, 5, 3)
	r.Wait(old, "its device to be unhealthy", func(p *v1.Pod) bool {
		return strings.Contains(fmt.Sprint(cluster.Status(p, app).AllocatedResourcesStatus), "{e Unhealthy")
	})
	last := r.Run(devicePod("last", gpu, 1))
	r.wantDevices(last, "a")
	plugin.SetHealth(api.Healthy, "b", "e")

	t.Log("a plugin that hangs delays neither another pod nor a resize")
	stuck := r.newDevicePlugin("vendor.test/stuck", "x")
	stuck.Hang()
	r.waitOffered("vendor.test/stuck", 1, 1)
	waiter := r.Create(devicePod("waiter", "vendor.test/stuck", 1))
	r.Eventually("a call that hangs", func() error {
		if len(stuck.Calls()) == 0 {
			return os.ErrNotExist
		}
		return nil
	})
	r.WaitSettled(r.resize(job, "cpu=20m:700m memory=32Mi:128Mi"))
	r.undisturbed(old, job)
	r.wantDevices(job, "c,d")
	r.Delete(waiter)
	r.WaitGone(waiter)

	t.Log("after a reboot pods wait for a late plugin, new ones too")
	plugin.Stop()
	r.waitOffered(gpu, 5, 0)
	r.KillAgent()
	_, err := r.CRI.StopPodSandbox(r.Ctx, &runtimeapi.StopPodSandboxRequest{PodSandboxId: r.Sandboxes(last)[0].GetId()})
	r.Must(err)
	r.start(cluster.Resizelet)
	r.waitOffered(gpu, 0, 0)
	late := r.Wait(r.Create(devicePod("late", gpu, 1)), "a reason", func(p *v1.Pod) bool { return p.Status.Reason != "" })
	if s := late.Status; s.Phase != v1.PodPending || s.Reason != "DevicePluginNotReady" {
		t.Errorf("the new pod is %s: %s", s.Phase, s.Reason)
	}
	r.Wait(last, "it to be down", func(p *v1.Pod) bool { return cluster.Status(p, app).State.Running == nil })
	plugin.Start(r.Ctx)
	late = r.WaitReady(late)
	r.Wait(last, "it to run again", func(p *v1.Pod) bool { return cluster.Status(p, app).RestartCount == 1 && cluster.Status(p, app).Ready })
	r.wantDevices(late, "b")
	r.wantDevices(last, "a")

	t.Log("the kubelet takes all back, and knows which device is free")
	r.Delete(last)
	r.WaitGone(last)
	r.swap(cluster.Kubelet)
	r.undisturbed(old, job, late)
	r.waitOffered(gpu, 5, 5)
	r.wantDevices(r.Run(devicePod("after", gpu, 1)), "a")
}

func TestAPodRunsOnWithAnUnhealthyDevice(t *testing.T) {
	r := newDeviceRig(t)
	plugin := r.newDevicePlugin(gpu, "a")
	r.start(cluster.Resizelet)
	r.waitOffered(gpu, 1, 1)
	pod := r.Run(devicePod("job", gpu, 1))
	plugin.SetHealth(api.Unhealthy, "a")
	r.waitOffered(gpu, 1, 0)

	debug := func(name string) {
		t.Helper()
		r.Kubectl("debug", pod.Name, "--namespace="+pod.Namespace, "--container="+name, "--profile=baseline",
			"--image="+pod.Spec.Containers[0].Image, "--", "sh", "-c", cluster.Idle)
		r.Wait(pod, name+" to run", func(p *v1.Pod) bool { return cluster.Status(p, name).State.Running != nil })
		for _, event := range r.Events(pod) {
			if event.Reason == "FailedPrepareDevices" {
				t.Errorf("by the start of %s the pod was warned: %s", name, event.Message)
			}
		}
	}
	debug("same-daemon")
	r.KillAgent()
	r.start(cluster.Resizelet)
	debug("next-daemon")
	r.undisturbed(pod)
}

func TestPlainExtendedResourcesAreCounted(t *testing.T) {
	const licence = "vendor.test/licence"
	r := newDeviceRig(t)
	r.start(cluster.DefaultAgent())
	r.Kubectl("patch", "node", cluster.NodeName, "--subresource=status", `--patch={"status": {"capacity": {"`+licence+`": "2"}}}`)
	r.waitOffered(licence, 2, 2)
	first := r.Run(devicePod("first", licence, 2))
	r.swap(cluster.DefaultAgent())
	if got := r.WaitPhase(r.Create(devicePod("second", licence, 1)), v1.PodFailed).Status.Reason; got != "OutOf"+licence {
		t.Errorf("it was refused for %s", got)
	}
	r.Delete(first)
	r.WaitGone(first)
	r.Run(devicePod("third", licence, 1))
}

// Run it in the guest too, for cgroup v2 and systemd.
func TestLongGenericDevicePlugin(t *testing.T) {
	cluster.Long(t)
	const loop = "squat.ai/loop"
	r := newDeviceRig(t)
	r.start(cluster.Resizelet)
	daemon := cluster.Pod("plugin", v1.Container{
		Name: app, Image: genericPlugin.Name, SecurityContext: &v1.SecurityContext{Privileged: new(true)},
		Command: []string{
			"generic-device-plugin", "--listen=127.0.0.1:8080", "--domain=squat.ai", `--device={"name": "loop", "groups": [{"count": 2, "paths": [{"path": "` + deviceplugin.DeviceNode + `"}]}]}`,
		},
		VolumeMounts: []v1.VolumeMount{{Name: "plugins", MountPath: api.DevicePluginPath}},
	})
	daemon.Spec.Volumes = []v1.Volume{{Name: "plugins", VolumeSource: v1.VolumeSource{HostPath: &v1.HostPathVolumeSource{Path: api.DevicePluginPath}}}}
	r.Run(daemon)
	r.waitOffered(loop, 2, 2)
	user, other := r.Run(devicePod("user", loop, 1)), r.Run(pod("other", ""))
	if _, err := r.TryExec(other, app, "mknod /dev/own c 10 237 && exec 3</dev/own"); err == nil {
		t.Fatal("a container with no device can open it, so the test proves nothing")
	}
	reaches := func() { t.Helper(); r.Exec(user, app, "exec 3<"+deviceplugin.DeviceNode) }
	reaches()
	r.WaitSettled(r.resize(user, "cpu=20m:700m memory=32Mi:128Mi"))
	reaches()
	if cluster.SystemdDriver() {
		r.Must(exec.CommandContext(r.Ctx, "systemctl", "daemon-reload").Run())
		reaches()
		r.WaitSettled(r.resize(user, "cpu=30m:800m"))
		reaches()
	}
	r.swap(cluster.Kubelet)
	r.undisturbed(user)
	r.swap(cluster.Resizelet)
	r.Run(devicePod("second", loop, 1))
	r.undisturbed(user)
	reaches()
}

var genericPlugin = cluster.Image{Name: "resizelet.test/generic-device-plugin:1", Tools: []string{"generic-device-plugin"}}
