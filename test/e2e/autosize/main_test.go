// Package autosize_test runs both halves of the Autosizer together, on real programs. How
// fast a raise comes is for the benchmark: no test here depends on outrunning a climb
// without the brake.
package autosize_test

import (
	"fmt"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/api/autosizeapi"
	"github.com/resizelet/resizelet/test/bench/hog"
	"github.com/resizelet/resizelet/test/cluster"
	"github.com/resizelet/resizelet/test/cluster/isolate"
)

const mi = int64(1 << 20)

func TestMain(m *testing.M) {
	cluster.Main(m, cluster.Options{Webhook: true, Images: []cluster.Image{hog.Image}})
}

type rig struct {
	*cluster.Env
	t *testing.T
}

func newRig(t *testing.T) rig {
	cluster.ResizeletOnly(t, "the kubelet reports no need")
	return rig{Env: cluster.New(t), t: t}
}

func parallelRig(t *testing.T) rig {
	t.Parallel()
	r := newRig(t)
	r.UseAutosizer()
	return r
}

// autosize creates an Autosizer for the pod with the fields of a container, and then the pod.
func (r rig) autosize(pod *v1.Pod, fields string) *v1.Pod {
	r.t.Helper()
	r.Autosize(pod.Name, fmt.Sprintf(`{selector: {matchLabels: {app: %s}}, containers: [{name: "*", %s}]}`, pod.Name, fields))
	return r.WaitAutosized(r.Wait(r.Create(pod), "it to run", func(p *v1.Pod) bool { return cluster.Status(p, "main").State.Running != nil && p.Status.PodIP != "" }), "main")
}

// hasty gives a pod the shortest window, and with it a sample each second.
func hasty(pod *v1.Pod) *v1.Pod {
	pod.Annotations = map[string]string{"resizelet.io/autosize-window": "10s", "resizelet.io/shrink-watch": "100ms"}
	return pod
}

func (r rig) hold(pod *v1.Pod, mebibytes int) {
	r.t.Helper()
	if !hog.Hold(r.Env, pod, mebibytes, hog.FullSpeed) {
		r.t.Fatalf("the program died on its way to %dMi", mebibytes)
	}
}

func size(pod *v1.Pod) *v1.ResourceRequirements { return &pod.Spec.Containers[0].Resources }

func memoryLimit(pod *v1.Pod) int64 { return size(pod).Limits.Memory().Value() }

func cpuLimit(pod *v1.Pod) int64 { return size(pod).Limits.Cpu().MilliValue() }

// settled waits for a size that is in force, and checks the kernel.
func (r rig) settled(pod *v1.Pod, what string, done func(*v1.Pod) bool) *v1.Pod {
	r.t.Helper()
	pod = r.Wait(pod, what, func(p *v1.Pod) bool { return cluster.Settled(p) && done(p) })
	if got := r.ContainerCgroup(pod, "main").Limits(); (got.Memory != memoryLimit(pod) || got.MilliCPU != cpuLimit(pod)) && r.Get(pod).Generation == pod.Generation {
		r.t.Errorf("the kernel has %+v, and the spec %v", got, size(pod).Limits)
	}
	return pod
}

func (r rig) blocked(pod *v1.Pod, by autosizeapi.Obstacle) *v1.Pod {
	r.t.Helper()
	return r.Wait(pod, "its memory to be blocked: "+string(by), func(p *v1.Pod) bool { return cluster.Reported(p, "main").Memory.Blocked == by })
}

func (r rig) wantRestarts(pod *v1.Pod, want int32) {
	r.t.Helper()
	if status := cluster.Status(r.Get(pod), "main"); status.RestartCount != want || status.State.Running == nil {
		r.t.Errorf("the container has restarted %d times, want %d: %+v", status.RestartCount, want, status.State)
	}
}

// waitBrake waits until memory.high is set, or is not. There is none on cgroup v1.
func (r rig) waitBrake(pod *v1.Pod, on bool) {
	r.t.Helper()
	if !isolate.CgroupV2() {
		return
	}
	group := r.ContainerCgroup(pod, "main")
	r.Eventually(fmt.Sprint("the brake to be on: ", on), func() error {
		if high := group.Read("memory.high"); (high != "max") != on {
			return fmt.Errorf("memory.high is %s", high)
		}
		return nil
	})
}

// wantSeries waits until the node has a series that begins with each text.
func (r rig) wantSeries(texts ...string) {
	r.t.Helper()
	r.Eventually("the node's series", func() error {
		all := r.Kubectl("get", "--raw", "/api/v1/nodes/"+cluster.NodeName+"/proxy/metrics")
		for _, text := range texts {
			if !strings.Contains(all, "\n"+text) {
				return fmt.Errorf("there is no %s", text)
			}
		}
		return nil
	})
}
