package runtime_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"syscall"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/resizelet/resizelet/cri"
	"github.com/resizelet/resizelet/test/cluster"
	"github.com/resizelet/resizelet/test/cluster/isolate"
)

func (r rig) hungRuntime() {
	id := r.start(r.sandbox(), "main", cluster.Idle)
	pid := r.ContainerdPID()
	r.Must(syscall.Kill(pid, syscall.SIGSTOP))
	defer func() { r.Must(syscall.Kill(pid, syscall.SIGCONT)) }()
	r.Eventually("containerd to stand still", func() error {
		if stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid)); !strings.Contains(string(stat), ") T ") {
			return errors.Join(err, errors.New("containerd runs"))
		}
		return nil
	})
	ctx, cancel := context.WithTimeout(r.Ctx, time.Second)
	defer cancel()
	err := r.client.UpdateContainerResources(ctx, id, &runtimeapi.LinuxContainerResources{CpuShares: 512})
	if !errors.Is(err, cri.ErrUnknownOutcome) || errors.Is(err, cri.ErrUnreachable) {
		r.t.Errorf("a call that got no answer gave %v, want ErrUnknownOutcome", err)
	}
}

func (r rig) update() {
	id := r.start(r.sandbox(), "main", cluster.Idle)
	files := "memory/memory.limit_in_bytes cpu/cpu.cfs_quota_us cpu/cpu.cfs_period_us"
	if isolate.CgroupV2() {
		files = "memory.max cpu.max"
	}
	want := func(values string) {
		r.t.Helper()
		// A container may be shown the node's cgroups rather than its own.
		script := "cd /sys/fs/cgroup; cd system.slice/*" + id + ".scope; echo -n $(cat " + files + ")"
		if got := string(r.shell(id, script).GetStdout()); got != values {
			r.t.Errorf("the kernel has %q, want %q", got, values)
		}
	}
	r.Must(r.client.UpdateContainerResources(r.Ctx, id, &runtimeapi.LinuxContainerResources{
		CpuQuota: 50_000, CpuPeriod: 100_000, MemoryLimitInBytes: 128 << 20, MemorySwapLimitInBytes: 128 << 20,
	}))
	want("134217728 50000 100000")
	r.Must(r.client.UpdateContainerResources(r.Ctx, id, &runtimeapi.LinuxContainerResources{CpuQuota: 70_000}))
	want("134217728 70000 100000")

	// A refusal is final, so it is in no class.
	err := r.client.UpdateContainerResources(r.Ctx, id, &runtimeapi.LinuxContainerResources{CpusetCpus: "99999"})
	if err == nil || errors.Is(err, cri.ErrUnknownOutcome) || errors.Is(err, cri.ErrUnreachable) || errors.Is(err, cri.ErrNotFound) {
		r.t.Errorf("an impossible update gave %v", err)
	}
}

func (r rig) exec() {
	id := r.start(r.sandbox(), "main", cluster.Idle)
	if got := r.shell(id, "echo -n out; exit 3"); got.GetExitCode() != 3 || string(got.GetStdout()) != "out" {
		r.t.Errorf("the command gave %v", got)
	}
}

// A start that is cut off leaves a task that CRI does not know of, as ctr does here.
func (r rig) strayTask() {
	s := r.sandbox()
	id := r.create(s, "main", cluster.Idle)
	r.Ctr("task", "start", "--detach", "--null-io", id)
	if _, err := r.CRI.RemoveContainer(r.Ctx, &runtimeapi.RemoveContainerRequest{ContainerId: id}); err == nil {
		r.t.Fatal("this containerd removes such a container by itself")
	}
	r.Must(r.client.RemoveContainer(r.Ctx, id))
	r.start(s, "main", cluster.Idle)
}

func (r rig) absentThings() {
	id := strings.Repeat("f", 64)
	_, containerErr := r.client.ContainerStatus(r.Ctx, id)
	_, sandboxErr := r.client.PodSandboxStatus(r.Ctx, id)
	updateErr := r.client.UpdateContainerResources(r.Ctx, id, &runtimeapi.LinuxContainerResources{CpuShares: 2})
	for _, err := range []error{containerErr, sandboxErr, updateErr} {
		if !errors.Is(err, cri.ErrNotFound) {
			r.t.Errorf("got %v, want ErrNotFound", err)
		}
	}
	image := &runtimeapi.ImageSpec{Image: "resizelet.test/absent:1"}
	if found, err := r.client.ImageStatus(r.Ctx, image); found != nil || err != nil {
		r.t.Errorf("an absent image gave %v (%v)", found, err)
	}
	r.Must(errors.Join(
		r.client.StopContainer(r.Ctx, id, 0), r.client.RemoveContainer(r.Ctx, id),
		r.client.StopPodSandbox(r.Ctx, id), r.client.RemovePodSandbox(r.Ctx, id),
		r.client.RemoveImage(r.Ctx, image.GetImage()),
	))
}
