package gceviction_test

import (
	"errors"
	"fmt"
	"os/exec"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/resizelet/resizelet/test/cluster"
)

// smallImageDisk moves containerd to a filesystem with so many MiB free, until the test ends.
func smallImageDisk(t *testing.T, e *cluster.Env, free uint64) {
	const root = "/var/lib/containerd"
	e.StopContainerd(syscall.SIGTERM)
	disk := e.TempDir()
	mount(e, "tmpfs", disk, "tmpfs", 0, "")
	if out, err := exec.Command("cp", "-a", root+"/.", disk).CombinedOutput(); err != nil {
		t.Fatalf("copying containerd's files: %v: %s", err, out)
	}
	var st unix.Statfs_t
	e.Must(unix.Statfs(disk, &st))
	mount(e, "tmpfs", disk, "tmpfs", unix.MS_REMOUNT, fmt.Sprintf("size=%d", (st.Blocks-st.Bfree)*uint64(st.Bsize)+free*mi))
	mount(e, disk, root, "", unix.MS_BIND, "")
	t.Cleanup(func() {
		if !t.Failed() {
			e.Kubectl("delete", "pods", "--all", "--now")
		}
		e.StopContainerd(syscall.SIGTERM)
		e.Must(errors.Join(unix.Unmount(root, unix.MNT_DETACH), unix.Unmount(disk, unix.MNT_DETACH)))
	})
	e.StartContainerd()
}

// layerMeasured is when containerd last measured the pod's writable layer; 0 if it never has.
func layerMeasured(e *cluster.Env, pod *v1.Pod) int64 {
	stats, err := e.CRI.ContainerStats(e.Ctx, &runtimeapi.ContainerStatsRequest{ContainerId: e.Container(pod, "main").GetId()})
	e.Must(err)
	return stats.GetStats().GetWritableLayer().GetTimestamp()
}

func TestAFullImageDiskCostsNoInnocentPod(t *testing.T) {
	cluster.ResizeletOnly(t, "the kubelet ranks pods by old figures, and does not wait for removed layers to be deleted")
	e := cluster.New(t)
	smallImageDisk(t, e, 100)
	e.StartAgent(cluster.Settings{Config: cluster.Config{"evictionHard": cluster.Config{"imagefs.available": "40Mi"}}})
	create := func(name string, kib int) *v1.Pod {
		return e.Create(cluster.Pod(name, cluster.Container("main", fill("/tmp/f", kib), "")))
	}
	idle, writer := []*v1.Pod{create("idle-1", 1024), create("idle-2", 2048)}, create("writer", 1)
	for _, pod := range append(idle, writer) {
		e.WaitLog(e.WaitReady(pod), "main", "filled")
	}

	t.Run("a running pod fills it", func(t *testing.T) {
		e := e.With(t)
		// Just after a measurement, so that the shortage is seen before the next.
		before := layerMeasured(e, writer)
		e.Eventually("containerd to measure the layers", func() error {
			if layerMeasured(e, writer) == before {
				return errors.New("the layers are not measured yet")
			}
			return nil
		})
		e.Exec(writer, "main", "dd if=/dev/zero of=/tmp/more bs=1M count=75 2>/dev/null")
		waitEvicted(t, e, writer, "Container main was using")
		waitCondition(e, v1.NodeDiskPressure, v1.ConditionFalse)
		checkUntouched(t, e, idle...)
	})

	t.Run("a finished pod fills it", func(t *testing.T) {
		e := e.With(t)
		job := cluster.Pod("job", cluster.Container("main", "dd if=/dev/zero of=/tmp/f bs=1M count=75 && exit 3", ""))
		job.Spec.RestartPolicy = v1.RestartPolicyNever
		job = e.WaitPhase(e.Create(job), v1.PodFailed)
		waitCondition(e, v1.NodeDiskPressure, v1.ConditionTrue)
		waitCondition(e, v1.NodeDiskPressure, v1.ConditionFalse)
		checkUntouched(t, e, idle...)
		if left := e.Containers(job); len(left) > 0 {
			t.Errorf("the finished pod still has %d containers", len(left))
		}
		job = e.Get(job)
		if ended := cluster.Status(job, "main").State.Terminated; job.Status.Reason != "" || ended == nil || ended.ExitCode != 3 {
			t.Errorf("the finished pod has the reason %q, and its container ended with %+v", job.Status.Reason, ended)
		}
	})
}
