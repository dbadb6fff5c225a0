package cluster

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/moby/sys/mountinfo"
	v1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// SandboxPID is the process that holds a pod's namespaces.
func (e *Env) SandboxPID(pod *v1.Pod) int {
	e.t.Helper()
	status, err := e.CRI.PodSandboxStatus(e.Ctx, &runtimeapi.PodSandboxStatusRequest{PodSandboxId: e.Sandboxes(pod)[0].GetId(), Verbose: true})
	e.Must(err)
	var info struct{ PID int }
	e.Must(json.Unmarshal([]byte(status.GetInfo()["info"]), &info))
	if info.PID <= 1 {
		e.t.Fatalf("the sandbox of pod %s has the process ID %d", pod.Name, info.PID)
	}
	return info.PID
}

// CutPower leaves of the node what a power cut would: its disk. It must be
// given every pod that runs, and reaches no further than the cluster's own namespaces.
func (e *Env) CutPower(pods ...*v1.Pod) {
	e.t.Helper()
	var shims []int
	for _, pod := range pods {
		stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", e.SandboxPID(pod)))
		e.Must(err)
		parent, err := strconv.Atoi(strings.Fields(string(stat))[3])
		e.Must(err)
		shims = append(shims, parent)
	}
	e.KillAgent()
	e.StopContainerd(syscall.SIGKILL)
	for _, pid := range shims {
		e.Must(syscall.Kill(pid, syscall.SIGKILL))
	}
	for _, pod := range pods {
		e.Eventually("the cgroups of pod "+pod.Name+" to go", func() error { return destroyCgroup(e.PodCgroup(pod).Path) })
	}
	mounts, err := mountinfo.GetMounts(nil)
	e.Must(err)
	for _, mount := range slices.Backward(mounts) {
		for _, under := range []string{RootDir + "/pods/", RootDir + "/plugins/", "/run/containerd/", "/run/netns/"} {
			if strings.HasPrefix(mount.Mountpoint, under) {
				e.Must(syscall.Unmount(mount.Mountpoint, syscall.MNT_DETACH))
			}
		}
	}
	namespaces, err := filepath.Glob("/run/netns/*")
	e.Must(err)
	for _, path := range append(namespaces, "/run/containerd") {
		e.Must(os.RemoveAll(path))
	}
}

// destroyCgroup kills a pod's processes, and removes its cgroups once they are empty.
func destroyCgroup(path string) (err error) {
	for _, pattern := range []string{"*" + path + "/*/cgroup.procs", "*" + path + "/cgroup.procs", path + "/*/cgroup.procs", path + "/cgroup.procs"} {
		lists, _ := filepath.Glob(filepath.Join("/sys/fs/cgroup", pattern))
		for _, list := range lists {
			pids, _ := os.ReadFile(list)
			for field := range strings.FieldsSeq(string(pids)) {
				if pid, _ := strconv.Atoi(field); pid > 1 {
					_ = syscall.Kill(pid, syscall.SIGKILL)
				}
			}
			if failure := os.Remove(filepath.Dir(list)); !errors.Is(failure, fs.ErrNotExist) {
				err = cmp.Or(err, failure)
			}
		}
	}
	return err
}
