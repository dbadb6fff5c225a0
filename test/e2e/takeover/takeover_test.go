package takeover_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/resizelet/resizelet/test/cluster"
)

// web notes each run of its init container and its hook. Its first run of main
// fails, and any change to the size of strict restarts that.
func web() *v1.Pod {
	main := cluster.Container("main", "[ -e /disk/ran ] || { touch /disk/ran; sleep 1; exit 1; }; echo first words; "+cluster.Idle,
		"cpu=10m:500m memory=16Mi:64Mi ephemeral-storage=1Mi:1Gi")
	main.ReadinessProbe = &v1.Probe{PeriodSeconds: 1, TimeoutSeconds: 60, ProbeHandler: v1.ProbeHandler{Exec: &v1.ExecAction{Command: []string{"true"}}}}
	strict := cluster.Container("strict", cluster.Idle, "cpu=10m:500m memory=17000001:64Mi")
	strict.ResizePolicy = []v1.ContainerResizePolicy{
		{ResourceName: v1.ResourceCPU, RestartPolicy: v1.RestartContainer}, {ResourceName: v1.ResourceMemory, RestartPolicy: v1.RestartContainer},
	}
	side := cluster.Container("side", cluster.Idle, "cpu=10m:")
	side.RestartPolicy = new(v1.ContainerRestartPolicyAlways)
	side.Lifecycle = &v1.Lifecycle{PostStart: &v1.LifecycleHandler{Exec: &v1.ExecAction{Command: []string{"sh", "-c", "echo hook >>/memory/runs"}}}}

	pod := cluster.Pod("web", main, strict)
	pod.Labels = map[string]string{"app": "web"}
	pod.Spec.InitContainers = []v1.Container{cluster.Container("init", "echo init >>/memory/runs", ""), side}
	pod.Spec.Volumes = []v1.Volume{
		{Name: "disk", VolumeSource: v1.VolumeSource{EmptyDir: &v1.EmptyDirVolumeSource{}}},
		{Name: "memory", VolumeSource: v1.VolumeSource{EmptyDir: &v1.EmptyDirVolumeSource{Medium: v1.StorageMediumMemory}}},
		{Name: "config", VolumeSource: v1.VolumeSource{ConfigMap: &v1.ConfigMapVolumeSource{LocalObjectReference: v1.LocalObjectReference{Name: "web"}}}},
	}
	for _, c := range []*v1.Container{&pod.Spec.InitContainers[0], &pod.Spec.InitContainers[1], &pod.Spec.Containers[0]} {
		c.VolumeMounts = []v1.VolumeMount{
			{Name: "disk", MountPath: "/disk"}, {Name: "memory", MountPath: "/memory"},
			{Name: "config", MountPath: "/config"}, {Name: "config", MountPath: "/pinned", SubPath: "word"},
		}
	}
	return pod
}

const webObjects = `
{apiVersion: v1, kind: ConfigMap, metadata: {name: web}, data: {word: "kept\n"}}
---
{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {selector: {app: web}, ports: [{port: 80}]}}`

// tour is a node's pods on their way there and back.
type tour struct {
	rig
	web, waiter, static *v1.Pod
	turn                int64
	tooMuch             int64 // millicores that fit the node, but not beside the other pods
}

func TestThereAndBackTwice(t *testing.T) {
	r := &tour{rig: newRig(t)}
	r.static = r.writeStatic("static", "echo static words; "+cluster.Idle)
	r.start(cluster.Kubelet)
	r.Apply(webObjects)
	r.web, r.waiter = r.Create(web()), r.Create(cluster.Pod("waiter", cluster.Container("main", cluster.Idle, "cpu=10m:")))
	r.web = r.Wait(r.web, "its second run", func(p *v1.Pod) bool { return ready(p) && cluster.Status(p, "main").RestartCount == 1 })
	r.waiter, r.static = r.WaitReady(r.waiter), r.WaitReady(r.static)
	r.tooMuch = r.Node().Status.Allocatable.Cpu().MilliValue() - 20
	r.resize()

	for _, leave := range []func(){
		r.StopAgent,
		func() { r.KillAgent(); r.wantCommand(0, "", "--write-checkpoints", "--node-ip=nonsense") },
	} {
		r.takeOver()
		// The kubelet would restart it once more if it were not told of this.
		r.web = r.WaitReady(r.WaitSettled(r.Resize(r.web, cluster.Sizes{"strict": fmt.Sprintf("cpu=%dm:", 11+r.turn)})))
		r.resize()
		before := r.survey()
		leave()
		r.start(cluster.Kubelet)
		r.carryOn(before)
	}
	if got := cluster.Status(r.web, "strict").RestartCount; got != 2 {
		t.Errorf("two resizes have restarted strict %d times", got)
	}
}

// takeOver checks that nobody who watches pods or endpoints can tell.
func (r *tour) takeOver() {
	before := r.survey()
	r.StopAgent()
	endpoints := r.endpoints()
	histories := []*cluster.History{r.Record(r.web), r.Record(r.waiter), r.Record(r.static)}
	r.writeStatic("static", "echo static words; "+cluster.Idle) // as a configuration tool does
	r.start(cluster.Resizelet)
	r.carryOn(before)

	for i, now := range []*v1.Pod{r.web, r.waiter, r.static} {
		r.wantUndisturbed(histories[i], now)
	}
	if now := r.endpoints(); now != endpoints {
		r.t.Errorf("the EndpointSlice was written: its version went from %s to %s", endpoints, now)
	}
}

// carryOn has the new agent resize, and then checks that all else is as it was.
func (r *tour) carryOn(before []identity) {
	r.t.Helper()
	r.waiter = r.WaitResizePending(r.Resize(r.waiter, cluster.Sizes{"main": fmt.Sprintf("cpu=%dm:", r.tooMuch+1)}), v1.PodReasonDeferred)
	if got := cluster.Status(r.waiter, "main").AllocatedResources; got.Cpu().MilliValue() != 20+r.turn {
		r.t.Errorf("the pod that waits has %s, want the %dm that the last agent granted", got.Cpu(), 20+r.turn)
	}
	r.resize()
	for name, want := range map[string]string{"web": "first words\n", r.static.Name: "static words\n"} {
		r.Eventually("the log of "+name, func() error {
			got, err := r.TryKubectl("logs", name, "--container=main")
			if err == nil && got != want {
				err = fmt.Errorf("the log is %q", got)
			}
			return err
		})
	}
	if diff := cmp.Diff(before, r.survey()); diff != "" {
		r.t.Fatalf("the swap changed pods:\n%s", diff)
	}
	if got := r.Exec(r.web, "main", "cat /memory/runs /config/word /pinned; ls /disk"); got != "init\nhook\nkept\nkept\nran" {
		r.t.Errorf("the volumes hold %q", got)
	}
	if got := cluster.Status(r.web, "main").Resources.Limits.StorageEphemeral().String(); got != "1Gi" {
		r.t.Errorf("the limit on ephemeral storage is %s", got)
	}
}

// resize leaves web at a new size, and waiter at a new size and waiting for more.
func (r *tour) resize() {
	r.t.Helper()
	r.turn++
	r.web = r.Resize(r.web, cluster.Sizes{"main": fmt.Sprintf("cpu=:%dm memory=%dMi:%dMi", 500+10*r.turn, 16+r.turn, 64+r.turn)})
	r.waiter = r.WaitSettled(r.Resize(r.waiter, cluster.Sizes{"main": fmt.Sprintf("cpu=%dm:", 20+r.turn)}))
	r.web = r.WaitSettled(r.web)
	if got := r.ContainerCgroup(r.web, "main").Limits(); got.MilliCPU != 500+10*r.turn || got.Memory != (64+r.turn)<<20 {
		r.t.Errorf("after resize %d the kernel has %+v", r.turn, got)
	}
	r.waiter = r.WaitResizePending(r.Resize(r.waiter, cluster.Sizes{"main": fmt.Sprintf("cpu=%dm:", r.tooMuch)}), v1.PodReasonDeferred)
}

// survey waits until the pods are ready, and holds their status against the runtime.
func (r *tour) survey() (all []identity) {
	r.t.Helper()
	list, err := r.CRI.ListContainers(r.Ctx, &runtimeapi.ListContainersRequest{Filter: &runtimeapi.ContainerFilter{
		State:         &runtimeapi.ContainerStateValue{State: runtimeapi.ContainerState_CONTAINER_RUNNING},
		LabelSelector: map[string]string{"io.kubernetes.pod.namespace": r.Namespace},
	}})
	r.Must(err)
	var shown []string
	for _, pod := range []**v1.Pod{&r.web, &r.waiter, &r.static} {
		*pod = r.WaitReady(*pod)
		all = append(all, identify(*pod))
		shown = append(shown, all[len(all)-1].IDs...)
	}
	unshown := func(c *runtimeapi.Container) bool { return !slices.Contains(shown, "containerd://"+c.GetId()) }
	if running := list.GetContainers(); len(running) != 5 || slices.ContainsFunc(running, unshown) {
		r.t.Fatalf("the pods show %v, and the runtime runs %v", shown, running)
	}
	return all
}

// endpoints returns the version of the EndpointSlice, once that has web as ready.
func (r *tour) endpoints() (version string) {
	r.t.Helper()
	r.Eventually("a ready endpoint", func() error {
		list, err := r.Admin.DiscoveryV1().EndpointSlices(r.Namespace).List(r.Ctx, metav1.ListOptions{})
		if err != nil {
			return err
		}
		if len(list.Items) != 1 || len(list.Items[0].Endpoints) != 1 || !*list.Items[0].Endpoints[0].Conditions.Ready {
			return errors.New("there is none")
		}
		version = list.Items[0].ResourceVersion
		return nil
	})
	return version
}

// caughtUp returns every version of a pod up to the present one.
func (r rig) caughtUp(history *cluster.History, pod *v1.Pod) []cluster.Version {
	r.t.Helper()
	now := r.Get(pod)
	history.Wait("its newest version", func(p *v1.Pod) bool { return p.ResourceVersion == now.ResourceVersion })
	return history.Versions()
}

func (r rig) wantUndisturbed(history *cluster.History, pod *v1.Pod) {
	r.t.Helper()
	versions := r.caughtUp(history, pod)
	for _, version := range versions {
		if diff := cmp.Diff(readiness(versions[0].Pod), readiness(version.Pod)); diff != "" {
			r.t.Fatalf("the new agent changed %s:\n%s", pod.Name, diff)
		}
	}
}

// readiness is every state and time of a pod that is not about a resize.
func readiness(pod *v1.Pod) map[string]string {
	facts := map[string]string{"pod": fmt.Sprint(pod.Status.Phase, pod.Status.StartTime, pod.Status.PodIPs, pod.Status.HostIPs)}
	for _, c := range pod.Status.Conditions {
		if !strings.HasPrefix(string(c.Type), "PodResize") {
			facts[string(c.Type)] = fmt.Sprint(c.Status, c.LastTransitionTime)
		}
	}
	for _, s := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		facts["container "+s.Name] = fmt.Sprint(s.Ready, *s.Started, s.ContainerID, s.RestartCount, s.State.String(), s.LastTerminationState.String())
	}
	return facts
}

func TestAManifestEditedBetweenTheAgentsIsApplied(t *testing.T) {
	r := newRig(t)
	mirror := r.writeStatic("edited", cluster.Idle)
	r.start(cluster.Kubelet)
	before := r.WaitReady(mirror)
	r.StopAgent()
	r.writeStatic("edited", "echo new; "+cluster.Idle)
	r.start(cluster.Resizelet)
	r.Wait(mirror, "its replacement", func(p *v1.Pod) bool { return p.UID != before.UID && ready(p) })
	if got := r.Kubectl("logs", mirror.Name); got != "new\n" {
		t.Errorf("the pod has printed %q", got)
	}
}
