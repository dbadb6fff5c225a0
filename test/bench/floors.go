package main

import (
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/resizelet/resizelet/store"
	"github.com/resizelet/resizelet/store/record"
	"github.com/resizelet/resizelet/test/cluster"
)

// breather parts the samples of a floor. A call that follows straight on
// another finds the caches warm, which an agent's call does not.
const breather = 100 * time.Millisecond

// floors times, with no agent running, the steps that every agent must take.
func (r *run) floors() {
	if kind := storeFileSystem(r.Env); kind == "tmpfs" {
		r.Must(errors.New("/var/tmp is a tmpfs, where the store's syncs would cost nothing"))
	}
	time.Sleep(quiet)
	pod := cluster.Pod("floor", cluster.Container("main", cluster.Idle, cpuStep(1)))
	pod.Spec.NodeName, pod.Spec.SchedulerName = "", "none"
	pod = r.Create(pod)
	r.apiFloors(pod)
	r.commitFloor(pod)
	r.Delete(pod)
	r.runtimeFloors()
}

func (r *run) timed(m measure, step func()) {
	time.Sleep(breather)
	start := time.Now()
	step()
	r.figures.addTime(m, time.Since(start))
}

// apiFloors plays an agent that answers a patch with a status and does nothing else.
func (r *run) apiFloors(pod *v1.Pod) {
	history := r.Record(pod)
	for i := range r.samples {
		time.Sleep(breather)
		generation, start := pod.Generation+1, time.Now()
		var patching sync.WaitGroup
		patching.Go(func() { pod = r.Resize(pod, cluster.Sizes{"main": cpuStep(i)}) })
		patched := history.Wait("the patch", func(p *v1.Pod) bool { return p.Generation == generation })
		_, err := r.Pods.Patch(r.Ctx, patched.Name, types.StrategicMergePatchType,
			fmt.Appendf(nil, `{"status":{"observedGeneration":%d}}`, generation), metav1.PatchOptions{}, "status")
		r.Must(err)
		answered := history.Wait("the status", func(p *v1.Pod) bool { return p.Status.ObservedGeneration == generation })
		patching.Wait()
		r.figures.addTime(oneWrite, patched.Seen.Sub(start))
		r.figures.addTime(twoWrites, answered.Seen.Sub(start))
	}
}

// commitFloor stores a grant as resizelet does, on the disk that its store is on.
func (r *run) commitFloor(pod *v1.Pod) {
	db, err := store.Open(filepath.Join(r.TempDir(), "store.db"))
	r.Must(err)
	size := pod.Spec.Containers[0].Resources
	for i := range r.samples {
		grant := &record.Allocation{Generation: int64(i), Sizes: record.Sizes{Containers: map[string]record.Size{"main": {
			CPURequest: size.Requests.Cpu(), CPULimit: size.Limits.Cpu(), MemoryRequest: size.Requests.Memory(), MemoryLimit: size.Limits.Memory(),
		}}}}
		r.timed(syncedCommit, func() { r.Must(db.Commit(record.Change{UID: pod.UID, Pod: record.Pod{Spec: pod, Allocation: grant}})) })
	}
	r.Must(db.Close())
}

func (r *run) runtimeFloors() {
	for i := range r.slowSamples() {
		name := fmt.Sprintf("floor-%d", i)
		config := &runtimeapi.PodSandboxConfig{
			Metadata:     &runtimeapi.PodSandboxMetadata{Name: name, Namespace: r.Namespace, Uid: name},
			LogDirectory: r.TempDir(),
			Linux: &runtimeapi.LinuxPodSandboxConfig{CgroupParent: "/floor", SecurityContext: &runtimeapi.LinuxSandboxSecurityContext{
				NamespaceOptions: ownPIDs,
			}},
		}
		var sandbox, container string
		r.timed(runtimeStart, func() {
			response, err := r.CRI.RunPodSandbox(r.Ctx, &runtimeapi.RunPodSandboxRequest{Config: config})
			r.Must(err)
			sandbox = response.GetPodSandboxId()
			container = r.startContainer(sandbox, config, 0)
		})
		for step := range 3 {
			r.timed(runtimeUpdate, func() {
				_, err := r.CRI.UpdateContainerResources(r.Ctx, &runtimeapi.UpdateContainerResourcesRequest{ContainerId: container, Linux: resources(step + 1)})
				r.Must(err)
			})
		}
		r.timed(runtimeRestart, func() {
			_, err := r.CRI.StopContainer(r.Ctx, &runtimeapi.StopContainerRequest{ContainerId: container, Timeout: 1})
			r.Must(err)
			r.startContainer(sandbox, config, 1)
		})
		_, err := r.CRI.StopPodSandbox(r.Ctx, &runtimeapi.StopPodSandboxRequest{PodSandboxId: sandbox})
		r.Must(err)
		_, err = r.CRI.RemovePodSandbox(r.Ctx, &runtimeapi.RemovePodSandboxRequest{PodSandboxId: sandbox})
		r.Must(err)
	}
}

// ownPIDs is Kubernetes' default, and not the CRI's.
var ownPIDs = &runtimeapi.NamespaceOption{Pid: runtimeapi.NamespaceMode_CONTAINER}

func resources(step int) *runtimeapi.LinuxContainerResources {
	return &runtimeapi.LinuxContainerResources{CpuShares: int64(100 + step), CpuPeriod: 100_000, CpuQuota: int64(100_000 + 1000*step), MemoryLimitInBytes: 64 << 20}
}

func (r *run) startContainer(sandbox string, sandboxConfig *runtimeapi.PodSandboxConfig, attempt uint32) (id string) {
	created, err := r.CRI.CreateContainer(r.Ctx, &runtimeapi.CreateContainerRequest{
		PodSandboxId: sandbox, SandboxConfig: sandboxConfig,
		Config: &runtimeapi.ContainerConfig{
			Metadata: &runtimeapi.ContainerMetadata{Name: "main", Attempt: attempt},
			Image:    &runtimeapi.ImageSpec{Image: cluster.Busybox},
			Command:  []string{"/bin/sh", "-c", cluster.Idle},
			LogPath:  fmt.Sprintf("%d.log", attempt),
			Linux: &runtimeapi.LinuxContainerConfig{
				Resources:       resources(0),
				SecurityContext: &runtimeapi.LinuxContainerSecurityContext{NamespaceOptions: ownPIDs},
			},
		},
	})
	r.Must(err)
	_, err = r.CRI.StartContainer(r.Ctx, &runtimeapi.StartContainerRequest{ContainerId: created.GetContainerId()})
	r.Must(err)
	return created.GetContainerId()
}
