package executor

import (
	"context"
	"errors"
	"strings"
	"time"

	v1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/utils/cpuset"

	"github.com/resizelet/resizelet/actors/pod/plan/op"
	"github.com/resizelet/resizelet/cri"
	"github.com/resizelet/resizelet/cri/cgroup/units"
	"github.com/resizelet/resizelet/cri/podspec"
)

func (j *job) relist(ctx context.Context) error {
	mine := map[string]string{cri.LabelPodUID: string(j.pod.UID)}
	sandboxes, err := j.Runtime.ListPodSandbox(ctx, &runtimeapi.PodSandboxFilter{LabelSelector: mine})
	if err != nil {
		return err
	}
	for _, s := range sandboxes {
		if err := j.readSandbox(ctx, s.GetId()); err != nil && !errors.Is(err, cri.ErrNotFound) {
			return err
		}
	}
	if len(sandboxes) > 0 {
		containers, err := j.Runtime.ListContainers(ctx, &runtimeapi.ContainerFilter{LabelSelector: mine})
		if err != nil {
			return err
		}
		for _, c := range containers {
			if err := j.readContainer(ctx, c.GetId(), c.GetPodSandboxId()); err != nil && !errors.Is(err, cri.ErrNotFound) {
				return err
			}
		}
	}
	return j.readCgroup("")
}

func (j *job) inspect(ctx context.Context, s op.Inspect) error {
	if s.Sandbox {
		return j.readSandbox(ctx, s.ID)
	}
	return j.readContainer(ctx, s.ID, "")
}

func (j *job) readSandbox(ctx context.Context, id string) error {
	status, err := j.Runtime.PodSandboxStatus(ctx, id)
	if err != nil {
		return err
	}
	s := op.Sandbox{
		ID: id, Attempt: status.GetMetadata().GetAttempt(), Created: instant(status.GetCreatedAt()),
		Ready: status.GetState() == runtimeapi.PodSandboxState_SANDBOX_READY,
	}
	if ip := status.GetNetwork().GetIp(); ip != "" && !j.pod.Spec.HostNetwork {
		s.IPs = []string{ip}
		for _, more := range status.GetNetwork().GetAdditionalIps() {
			s.IPs = append(s.IPs, more.GetIp())
		}
		s.IPs = onePerFamily(s.IPs, j.View().HostIPs)
	}
	j.outcome.Sandboxes = append(j.outcome.Sandboxes, s)
	return nil
}

// onePerFamily keeps what the API accepts, with the node's own family first.
func onePerFamily(ips, hostIPs []string) []string {
	v6 := func(ip string) bool { return strings.Contains(ip, ":") }
	primary := len(hostIPs) > 0 && v6(hostIPs[0])
	var kept []string
	for _, family := range []bool{primary, !primary} {
		for _, ip := range ips {
			if v6(ip) == family {
				kept = append(kept, ip)
				break
			}
		}
	}
	return kept
}

// readContainer reads a container, and its cgroup if it runs. The sandbox's ID, which
// no status has, may be left out for an instance that the planner knows.
func (j *job) readContainer(ctx context.Context, id, sandboxID string) error {
	status, err := j.Runtime.ContainerStatus(ctx, id)
	if err != nil {
		return err
	}
	annotations := podspec.Annotations(status.GetAnnotations())
	r := op.ContainerInstance{
		ID: id, SandboxID: sandboxID, Container: status.GetMetadata().GetName(), State: stateOf(status),
		Attempt: max(status.GetMetadata().GetAttempt(), uint32(annotations.RestartCount())), // never negative
		Started: instant(status.GetStartedAt()), Image: status.GetImage().GetImage(), ImageID: status.GetImageRef(),
		LogPath: status.GetLogPath(), User: userOf(status), Mounts: j.mountsOf(status), VolumeImages: j.volumeImagesOf(status),
	}
	r.StopSignal = j.Node().ReportedStopSignal(j.container(r.Container), status.GetStopSignal())
	r.Hash, _ = annotations.Hash()
	r.MemoryRequest = annotations.MemoryRequest()
	r.Unknown = r.State == op.Running && status.GetState() == runtimeapi.ContainerState_CONTAINER_UNKNOWN
	if linux := status.GetResources().GetLinux(); linux != nil {
		r.Limits = &units.Limits{Shares: linux.GetCpuShares(), Quota: linux.GetCpuQuota(), Period: linux.GetCpuPeriod(), Memory: linux.GetMemoryLimitInBytes()}
		r.CPUs, _ = cpuset.Parse(linux.GetCpusetCpus()) // one that cannot be read counts as all
	}
	if r.State == op.Exited {
		r.Finished, r.ExitCode, r.Reason = instant(status.GetFinishedAt()), status.GetExitCode(), status.GetReason()
		r.Message = j.terminationMessage(j.pod, status)
		if kills, err := j.podCgroup().OOMKillsOfExited(id); err == nil { // else the runtime's reason stands
			r.OOMKills = &kills
		}
		r.PodPeak = j.podCgroup().MemoryPeak()
		if cutOff(status) { // its process may live on, unknown to CRI
			if err := j.Runtime.RemoveTask(ctx, id); err != nil {
				return err
			}
		}
	}
	if r.State == op.Running {
		if err := j.readCgroup(id); err != nil {
			return err
		}
		if !r.CPUs.IsEmpty() {
			r.KernelCPUs = j.kernelCPUs(id)
		}
	}
	j.outcome.Containers = append(j.outcome.Containers, r)
	return nil
}

// kernelCPUs is empty if the container's cgroup does not say. The runtime's record then stands.
func (j *job) kernelCPUs(id string) (cpus cpuset.CPUSet) {
	if g, err := j.cgroup(id); err == nil {
		cpus, _ = g.CPUs()
	}
	return cpus
}

func stateOf(status *runtimeapi.ContainerStatus) op.ContainerState {
	switch status.GetState() {
	case runtimeapi.ContainerState_CONTAINER_RUNNING:
		return op.Running
	case runtimeapi.ContainerState_CONTAINER_EXITED:
		if !abandoned(status) {
			return op.Exited
		}
	case runtimeapi.ContainerState_CONTAINER_UNKNOWN: // the runtime has lost track of one that may run
		if status.GetStartedAt() != 0 {
			return op.Running
		}
	case runtimeapi.ContainerState_CONTAINER_CREATED:
	}
	return op.Created
}

// cutOff reports whether the daemon or the runtime died during a container's start.
func cutOff(status *runtimeapi.ContainerStatus) bool {
	message := status.GetMessage()
	return status.GetStartedAt() == 0 && (strings.Contains(message, context.Canceled.Error()) || strings.Contains(message, "ttrpc: closed"))
}

// abandoned reports whether a start was cut off before the container's program
// could run. That is no failure of the container's. Once containerd has asked for
// the task's start the program may have run, so that counts as a run.
func abandoned(status *runtimeapi.ContainerStatus) bool {
	return cutOff(status) && !strings.Contains(status.GetMessage(), "failed to start containerd task") ||
		status.GetStartedAt() == 0 && status.GetReason() == "Unknown"
}

func userOf(status *runtimeapi.ContainerStatus) *v1.ContainerUser {
	u := status.GetUser().GetLinux()
	if u == nil {
		return nil
	}
	return &v1.ContainerUser{Linux: &v1.LinuxContainerUser{UID: u.GetUid(), GID: u.GetGid(), SupplementalGroups: u.GetSupplementalGroups()}}
}

func (j *job) mountsOf(status *runtimeapi.ContainerStatus) (mounts []v1.VolumeMountStatus) {
	c := j.container(status.GetMetadata().GetName())
	if c == nil {
		return nil
	}
	for _, m := range c.VolumeMounts {
		mount := v1.VolumeMountStatus{Name: m.Name, MountPath: m.MountPath, ReadOnly: m.ReadOnly}
		if m.ReadOnly {
			mount.RecursiveReadOnly = new(v1.RecursiveReadOnlyDisabled)
			for _, made := range status.GetMounts() {
				if made.GetContainerPath() == m.MountPath && made.GetRecursiveReadOnly() {
					mount.RecursiveReadOnly = new(v1.RecursiveReadOnlyEnabled)
				}
			}
		}
		mounts = append(mounts, mount)
	}
	return mounts
}

func instant(nanos int64) time.Time {
	if nanos <= 0 {
		return time.Time{}
	}
	return time.Unix(0, nanos)
}
