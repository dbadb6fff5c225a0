// Package resize_test proves the resize contract on a real cluster, in the API
// and in the cgroup files.
package resize_test

import (
	"fmt"
	"os"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"

	"github.com/resizelet/resizelet/test/cluster"
)

func TestMain(m *testing.M) {
	options := cluster.Options{Programs: []string{"crun"}}
	if cluster.DefaultAgent() == cluster.Resizelet {
		// Every case must settle on events alone.
		options.Agent.Flags = []string{"--relist-period=0", "--shrink-watch=1s"}
	}
	cluster.Main(m, options)
}

func idle(name, size string) v1.Container { return cluster.Container(name, cluster.Idle, size) }

func restartingOn(c v1.Container, resources ...v1.ResourceName) v1.Container {
	for _, name := range resources {
		c.ResizePolicy = append(c.ResizePolicy, v1.ContainerResizePolicy{ResourceName: name, RestartPolicy: v1.RestartContainer})
	}
	return c
}

func sidecar(c v1.Container) v1.Container {
	c.RestartPolicy = new(v1.ContainerRestartPolicyAlways)
	return c
}

// resize patches a pod, waits until it has settled and checks the kernel.
func resize(t *testing.T, e *cluster.Env, pod *v1.Pod, sizes cluster.Sizes) *v1.Pod {
	t.Helper()
	pod = e.WaitSettled(e.Resize(pod, sizes))
	checkKernel(t, e, pod)
	return pod
}

// checkKernel holds the cgroups and the runtime's records against a pod's spec.
// It does not wait: a settled status promises that they are there already.
func checkKernel(t *testing.T, e *cluster.Env, pod *v1.Pod) {
	t.Helper()
	limited := map[v1.ResourceName]bool{v1.ResourceCPU: true, v1.ResourceMemory: true}
	for _, c := range append(pod.Spec.InitContainers[:len(pod.Spec.InitContainers):len(pod.Spec.InitContainers)], pod.Spec.Containers...) {
		size := *c.Resources.DeepCopy()
		for name := range limited {
			if _, own := size.Limits[name]; own {
				continue
			}
			if pod.Spec.Resources == nil || pod.Spec.Resources.Limits.Name(name, "").IsZero() {
				limited[name] = false
			} else {
				size.Limits = with(size.Limits, name, pod.Spec.Resources.Limits[name])
			}
		}
		if cluster.Status(pod, c.Name).State.Running == nil {
			continue
		}
		got, want := e.ContainerCgroup(pod, c.Name).Limits(), limitsOf(size)
		if isV2() {
			want.Weight = got.Weight // the runtime's formula; its record is checked below
		}
		if !agree(got, want) {
			t.Errorf("the cgroup of %s has %+v, want %+v", c.Name, got, want)
		}
		record := e.Container(pod, c.Name).GetResources().GetLinux()
		if record == nil {
			continue
		}
		shares := max(size.Requests.Cpu().MilliValue()*1024/1000, 2)
		if record.GetCpuShares() != shares || max(record.GetMemoryLimitInBytes(), 0) != size.Limits.Memory().Value() ||
			max(record.GetCpuQuota(), 0) != max(want.MilliCPU, 0)*100 {
			t.Errorf("the runtime's record of %s is %v, want %v", c.Name, record, size)
		}
	}
	total := v1.ResourceRequirements{
		Requests: resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{}),
		Limits:   resourcehelper.PodLimits(pod, resourcehelper.PodResourcesOptions{}),
	}
	for name, all := range limited {
		if !all {
			delete(total.Limits, name)
		}
	}
	if got, want := e.PodCgroup(pod).Limits(), limitsOf(total); !agree(got, want) {
		t.Errorf("the pod's cgroup has %+v, want %+v", got, want)
	}
}

func with(list v1.ResourceList, name v1.ResourceName, q resource.Quantity) v1.ResourceList {
	if list == nil {
		list = v1.ResourceList{}
	}
	list[name] = q
	return list
}

func limitsOf(size v1.ResourceRequirements) cluster.Limits {
	l := cluster.Limits{Weight: cluster.Weight(size.Requests.Cpu().MilliValue()), MilliCPU: cluster.Unlimited, Memory: cluster.Unlimited}
	if cpu := size.Limits.Cpu(); !cpu.IsZero() {
		l.MilliCPU = max(cpu.MilliValue(), 10)
	}
	if memory := size.Limits.Memory(); !memory.IsZero() {
		l.Memory = memory.Value() &^ int64(os.Getpagesize()-1)
	}
	return l
}

// agree allows for systemd, which rounds a quota up to 10 millicores.
func agree(got, want cluster.Limits) bool {
	if cluster.SystemdDriver() && want.MilliCPU > 0 && got.MilliCPU == (want.MilliCPU+9)/10*10 {
		got.MilliCPU = want.MilliCPU
	}
	return got == want
}

func isV2() bool {
	_, err := os.Stat("/sys/fs/cgroup/cgroup.controllers")
	return err == nil
}

func checkRestarts(t *testing.T, pod *v1.Pod, want map[string]int32) {
	t.Helper()
	for name, n := range want {
		if got := cluster.Status(pod, name).RestartCount; got != n {
			t.Errorf("%s has restarted %d times, want %d", name, got, n)
		}
	}
}

// checkForward fails if a pod's status ever stepped back, or showed a resize
// condition that is not True.
func checkForward(t *testing.T, versions []cluster.Version) {
	t.Helper()
	for i, now := range versions {
		for _, kind := range []v1.PodConditionType{v1.PodResizePending, v1.PodResizeInProgress} {
			if c := cluster.Condition(now.Pod, kind); c.Type != "" && c.Status != v1.ConditionTrue {
				t.Errorf("%s: the condition %s is %s", now.Name, kind, c.Status)
			}
		}
		if i == 0 {
			continue
		}
		before := versions[i-1]
		if now.Status.ObservedGeneration < before.Status.ObservedGeneration {
			t.Errorf("%s: observedGeneration went from %d to %d", now.Name, before.Status.ObservedGeneration, now.Status.ObservedGeneration)
		}
		for _, was := range before.Status.ContainerStatuses {
			is := cluster.Status(now.Pod, was.Name)
			if is.RestartCount < was.RestartCount || was.ContainerID != "" && is.ContainerID != was.ContainerID && is.RestartCount == was.RestartCount {
				t.Errorf("%s: %s went from run %d (%s) to run %d (%s)", now.Name, was.Name, was.RestartCount, was.ContainerID, is.RestartCount, is.ContainerID)
			}
		}
	}
}

// cpu spells a CPU request.
func cpu(millicores int64) string { return fmt.Sprintf("cpu=%dm:", millicores) }

func allocatableCPU(e *cluster.Env) int64 { return e.Node().Status.Allocatable.Cpu().MilliValue() }

func allocatedCPU(pod *v1.Pod, container string) int64 {
	allocated := cluster.Status(pod, container).AllocatedResources
	return allocated.Cpu().MilliValue()
}
