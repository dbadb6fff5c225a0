package cluster

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"

	v1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/resizelet/resizelet/test/cluster/tools"
)

// Runtime is a way to set containerd up.
type Runtime string

const (
	// Stock is containerd's defaults, with runc.
	Stock Runtime = "stock"
	// Tuned is what docs/install.md advises: crun, statistics once a minute, and no CNI plugin for loopback.
	Tuned Runtime = "tuned"
)

// Program is the name of the OCI runtime, which is on the PATH.
func (r Runtime) Program() string {
	if r == Tuned {
		return "crun"
	}
	return "runc"
}

// NodeRuntime is how this process's cluster has set containerd up.
func NodeRuntime() Runtime { return shared.options.Runtime }

// OtherHandler is a second runtime handler, for RuntimeClass. It is the same as the first.
const OtherHandler = "other"

// CrunHandler runs crun, whatever the other handlers run. It is there if Options.Programs has crun.
const CrunHandler = "crun"

// CNIConfig is the pod network's configuration, as a .conflist file.
const CNIConfig = `{"cniVersion": "0.4.0", "name": "test", "plugins": [
	{"type": "bridge", "bridge": "pods0", "isDefaultGateway": true, "hairpinMode": true, "ipam": {"type": "host-local", "subnet": "` + podSubnet + `"}},
	{"type": "portmap", "capabilities": {"portMappings": true}}]}`

// Version 2 is the format that containerd 1.6 to 2.x all read.
const containerdConfig = `version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
# A restarted containerd kills the containers of a shim that is slow to answer.
[timeouts]
"io.containerd.timeout.shim.load" = "2m"
"io.containerd.timeout.task.state" = "1m"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = %[1]q
restrict_oom_score_adj = %[2]t
disable_apparmor = true
disable_hugetlb_controller = true
[plugins."io.containerd.grpc.v1.cri".registry]
config_path = "` + registriesDir + `"
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = %[3]q
conf_dir = %[4]q
use_internal_loopback = %[5]t
`

const handlerConfig = `[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.%s]
runtime_type = "io.containerd.runc.v2"
options = { SystemdCgroup = %t, BinaryName = %q }
`

// In io.containerd.grpc.v1.cri, a key of this name is the period for snapshots. containerd 1 ignores this section.
const rareStats = `[plugins."io.containerd.cri.v1.runtime"]
stats_collect_period = "60s"
`

// SystemdDriver reports whether the node's cgroup driver is systemd rather than cgroupfs.
func SystemdDriver() bool { return nodeIsGuest() }

func (c *Cluster) writeRuntimeConfig() error {
	runtime := c.options.Runtime
	// Outside the guest there may be no right to lower an OOM score.
	config := fmt.Sprintf(containerdConfig, Pause, !nodeIsGuest(), binDir, CNIConfigDir, runtime == Tuned)
	for _, handler := range []string{"runc", OtherHandler} {
		config += fmt.Sprintf(handlerConfig, handler, SystemdDriver(), runtime.Program())
	}
	if slices.Contains(c.options.Programs, Tuned.Program()) {
		config += fmt.Sprintf(handlerConfig, CrunHandler, SystemdDriver(), Tuned.Program())
	}
	if runtime == Tuned {
		config += rareStats
	}
	if err := os.WriteFile(Dir+"/containerd.toml", []byte(config), 0o644); err != nil {
		return err
	}
	if c.options.NoNetwork {
		return nil
	}
	return os.WriteFile(CNIConfigDir+"/10-test.conflist", []byte(CNIConfig), 0o644)
}

func (c *Cluster) bootRuntime(ctx context.Context) error {
	if err := c.writeRuntimeConfig(); err != nil {
		return err
	}
	if err := c.startContainerd(ctx); err != nil {
		return err
	}
	archives, err := filepath.Glob(imageDir + "/*.tar")
	if err != nil {
		return err
	}
	for _, archive := range archives {
		if err := tools.Run(ctr(ctx, "images", "import", archive)); err != nil {
			return err
		}
	}
	return nil
}

func (c *Cluster) startContainerd(ctx context.Context) (err error) {
	if c.containerd, err = launch("containerd", nil, "containerd", "--config", Dir+"/containerd.toml"); err != nil {
		return err
	}
	return c.containerd.await(ctx, func(ctx context.Context) error {
		_, err := c.CRI.Status(ctx, &runtimeapi.StatusRequest{})
		return err
	})
}

func ctr(ctx context.Context, args ...string) *exec.Cmd {
	return exec.CommandContext(ctx, "ctr", append([]string{"--namespace=k8s.io"}, args...)...)
}

// Ctr runs containerd's client in the CRI's namespace and returns its output.
func (e *Env) Ctr(args ...string) string {
	e.t.Helper()
	out, err := output(ctr(e.waitContext(), args...))
	e.Must(err)
	return out
}

// StopContainerd sends SIGTERM or SIGKILL and waits for the exit. Containers go
// on running. It is not for parallel tests, and is undone when the test ends.
func (e *Env) StopContainerd(signal syscall.Signal) {
	e.t.Helper()
	e.needsRestore = true
	e.Must(e.containerd.stop(e.waitContext(), signal))
}

// StartContainerd returns once containerd answers again.
func (e *Env) StartContainerd() {
	e.t.Helper()
	e.Must(e.startContainerd(e.waitContext()))
}

// SetRuntime changes how containerd is set up from its next start. Tuned needs crun in Options.Programs.
func (e *Env) SetRuntime(runtime Runtime) {
	e.t.Helper()
	e.options.Runtime = runtime
	e.Must(e.writeRuntimeConfig())
}

// LostByContainerd reports whether a containerd that started again has killed a
// sandbox or container. 1.7 takes a shim for leaked if one call to it fails.
func (e *Env) LostByContainerd(id string) bool {
	e.t.Helper()
	text, err := os.ReadFile(e.containerd.logFile())
	e.Must(err)
	return bytes.Contains(text, []byte(`"cleaning leaked shim process" id=`+id))
}

// ContainerdPID is the runtime's process ID, for SIGSTOP and SIGCONT.
func (e *Env) ContainerdPID() int { return e.containerd.cmd.Process.Pid }

const podUIDLabel = "io.kubernetes.pod.uid"

// Sandboxes lists what the runtime has of a pod's sandboxes, in any state.
func (e *Env) Sandboxes(pod *v1.Pod) []*runtimeapi.PodSandbox {
	e.t.Helper()
	list, err := e.CRI.ListPodSandbox(e.waitContext(), &runtimeapi.ListPodSandboxRequest{
		Filter: &runtimeapi.PodSandboxFilter{LabelSelector: map[string]string{podUIDLabel: string(pod.UID)}},
	})
	e.Must(err)
	return list.GetItems()
}

// Containers lists what the runtime has of a pod's containers, in any state.
func (e *Env) Containers(pod *v1.Pod) []*runtimeapi.Container {
	e.t.Helper()
	list, err := e.CRI.ListContainers(e.waitContext(), &runtimeapi.ListContainersRequest{
		Filter: &runtimeapi.ContainerFilter{LabelSelector: map[string]string{podUIDLabel: string(pod.UID)}},
	})
	e.Must(err)
	return list.GetContainers()
}

// Container is the runtime's status of the newest run of the named container.
func (e *Env) Container(pod *v1.Pod, name string) *runtimeapi.ContainerStatus {
	e.t.Helper()
	var newest *runtimeapi.Container
	for _, container := range e.Containers(pod) {
		if container.GetMetadata().GetName() == name && container.GetCreatedAt() > newest.GetCreatedAt() {
			newest = container
		}
	}
	if newest == nil {
		e.t.Fatalf("the runtime has no container %s of pod %s", name, pod.Name)
	}
	status, err := e.CRI.ContainerStatus(e.waitContext(), &runtimeapi.ContainerStatusRequest{ContainerId: newest.GetId()})
	e.Must(err)
	return status.GetStatus()
}
