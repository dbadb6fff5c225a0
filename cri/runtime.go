package cri

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

func (c *Client) Version(ctx context.Context) (*runtimeapi.VersionResponse, error) {
	return c.runtime.Version(ctx, &runtimeapi.VersionRequest{Version: "0.1.0"})
}

func (c *Client) Status(ctx context.Context, verbose bool) (*runtimeapi.StatusResponse, error) {
	return c.runtime.Status(ctx, &runtimeapi.StatusRequest{Verbose: verbose})
}

// CgroupDriver returns "systemd" or "cgroupfs", as the kubelet's configuration
// spells them, or "" from containerd 1.x, which cannot say.
func (c *Client) CgroupDriver(ctx context.Context) (string, error) {
	r, err := c.runtime.RuntimeConfig(ctx, &runtimeapi.RuntimeConfigRequest{})
	switch {
	case err != nil && status.Code(err) != codes.Unimplemented:
		return "", err
	case r.GetLinux() == nil:
		return "", nil
	case r.GetLinux().GetCgroupDriver() == runtimeapi.CgroupDriver_SYSTEMD:
		return "systemd", nil
	}
	return "cgroupfs", nil
}

// UpdateRuntimeConfig tells the runtime the node's pod CIDRs, joined by commas.
func (c *Client) UpdateRuntimeConfig(ctx context.Context, podCIDR string) error {
	_, err := c.runtime.UpdateRuntimeConfig(ctx, &runtimeapi.UpdateRuntimeConfigRequest{
		RuntimeConfig: &runtimeapi.RuntimeConfig{NetworkConfig: &runtimeapi.NetworkConfig{PodCidr: podCIDR}},
	})
	return err
}

// RunPodSandbox creates and starts a sandbox and returns its ID. It has twice
// the usual time, since it may pull an image and waits for the network plugin.
func (c *Client) RunPodSandbox(ctx context.Context, config *runtimeapi.PodSandboxConfig, handler string) (string, error) {
	r, err := c.runtime.RunPodSandbox(ctx, &runtimeapi.RunPodSandboxRequest{Config: config, RuntimeHandler: handler}, within{timeout: 2 * c.timeout})
	return r.GetPodSandboxId(), err
}

// StopPodSandbox kills what runs in a sandbox and frees its network. An absent one is no error.
func (c *Client) StopPodSandbox(ctx context.Context, id string) error {
	_, err := c.runtime.StopPodSandbox(ctx, &runtimeapi.StopPodSandboxRequest{PodSandboxId: id})
	return ignoreNotFound(err)
}

// RemovePodSandbox removes a sandbox and its containers. An absent one is no error.
func (c *Client) RemovePodSandbox(ctx context.Context, id string) error {
	_, err := c.runtime.RemovePodSandbox(ctx, &runtimeapi.RemovePodSandboxRequest{PodSandboxId: id})
	return ignoreNotFound(err)
}

func (c *Client) PodSandboxStatus(ctx context.Context, id string) (*runtimeapi.PodSandboxStatus, error) {
	r, err := c.runtime.PodSandboxStatus(ctx, &runtimeapi.PodSandboxStatusRequest{PodSandboxId: id})
	return r.GetStatus(), err
}

// ListPodSandbox lists the sandboxes that match; a nil filter matches all.
func (c *Client) ListPodSandbox(ctx context.Context, filter *runtimeapi.PodSandboxFilter) ([]*runtimeapi.PodSandbox, error) {
	r, err := c.runtime.ListPodSandbox(ctx, &runtimeapi.ListPodSandboxRequest{Filter: filter})
	return r.GetItems(), err
}

// CreateContainer creates a container in a sandbox and returns its ID.
func (c *Client) CreateContainer(ctx context.Context, sandboxID string, config *runtimeapi.ContainerConfig, sandbox *runtimeapi.PodSandboxConfig) (string, error) {
	r, err := c.runtime.CreateContainer(ctx, &runtimeapi.CreateContainerRequest{PodSandboxId: sandboxID, Config: config, SandboxConfig: sandbox})
	return r.GetContainerId(), err
}

func (c *Client) StartContainer(ctx context.Context, id string) error {
	_, err := c.runtime.StartContainer(ctx, &runtimeapi.StartContainerRequest{ContainerId: id})
	return err
}

// StopContainer signals a container, kills it once the grace period (rounded up
// to seconds) is over, and returns when it has exited. An absent one is no error.
func (c *Client) StopContainer(ctx context.Context, id string, grace time.Duration) error {
	grace = wholeSeconds(grace)
	_, err := c.runtime.StopContainer(ctx, &runtimeapi.StopContainerRequest{ContainerId: id, Timeout: int64(grace / time.Second)}, within{timeout: grace + c.timeout})
	return ignoreNotFound(err)
}

// RemoveContainer removes a container, by force if it runs. An absent one is no error.
func (c *Client) RemoveContainer(ctx context.Context, id string) error {
	request := &runtimeapi.RemoveContainerRequest{ContainerId: id}
	_, err := c.runtime.RemoveContainer(ctx, request)
	if err != nil && strings.Contains(err.Error(), "cannot delete running task") { // 1.6 gives it no code
		if taskErr := c.RemoveTask(ctx, id); taskErr != nil {
			return errors.Join(err, taskErr)
		}
		_, err = c.runtime.RemoveContainer(ctx, request)
	}
	return ignoreNotFound(err)
}

func (c *Client) ContainerStatus(ctx context.Context, id string) (*runtimeapi.ContainerStatus, error) {
	r, err := c.runtime.ContainerStatus(ctx, &runtimeapi.ContainerStatusRequest{ContainerId: id})
	return r.GetStatus(), err
}

// ListContainers lists the containers that match; a nil filter matches all.
func (c *Client) ListContainers(ctx context.Context, filter *runtimeapi.ContainerFilter) ([]*runtimeapi.Container, error) {
	r, err := c.runtime.ListContainers(ctx, &runtimeapi.ListContainersRequest{Filter: filter})
	return r.GetContainers(), err
}

// UpdateContainerResources merges resources into the runtime's record, which
// the runtime then writes whole: zero means unchanged, and -1 no limit.
func (c *Client) UpdateContainerResources(ctx context.Context, id string, resources *runtimeapi.LinuxContainerResources) error {
	request := &runtimeapi.UpdateContainerResourcesRequest{ContainerId: id, Linux: resources}
	_, err := c.runtime.UpdateContainerResources(ctx, request, within{timeout: min(c.timeout, longestUpdate)})
	return err
}

// ReopenContainerLog makes the runtime open a running container's log file anew.
func (c *Client) ReopenContainerLog(ctx context.Context, id string) error {
	_, err := c.runtime.ReopenContainerLog(ctx, &runtimeapi.ReopenContainerLogRequest{ContainerId: id})
	return err
}

// ExecSync runs a command to its end. Only ctx and the request limit its time,
// since a hook or a probe takes as long as its pod allows. A reply of more than
// maxReply bytes, unless that is zero, fails with the code ResourceExhausted.
func (c *Client) ExecSync(ctx context.Context, req *runtimeapi.ExecSyncRequest, maxReply int) (*runtimeapi.ExecSyncResponse, error) {
	return c.runtime.ExecSync(ctx, req, within{}, grpc.MaxCallRecvMsgSize(cmp.Or(maxReply, maxMessageSize)))
}

// Exec returns the URL at which the runtime streams a new command.
func (c *Client) Exec(ctx context.Context, req *runtimeapi.ExecRequest) (string, error) {
	r, err := c.runtime.Exec(ctx, req)
	return r.GetUrl(), err
}

// Attach returns the URL at which the runtime streams a container's own process.
func (c *Client) Attach(ctx context.Context, req *runtimeapi.AttachRequest) (string, error) {
	r, err := c.runtime.Attach(ctx, req)
	return r.GetUrl(), err
}

// PortForward returns the URL at which the runtime forwards a sandbox's ports.
func (c *Client) PortForward(ctx context.Context, req *runtimeapi.PortForwardRequest) (string, error) {
	r, err := c.runtime.PortForward(ctx, req)
	return r.GetUrl(), err
}

// ListContainerStats returns the runtime's figures for the containers that match.
func (c *Client) ListContainerStats(ctx context.Context, filter *runtimeapi.ContainerStatsFilter) ([]*runtimeapi.ContainerStats, error) {
	r, err := c.runtime.ListContainerStats(ctx, &runtimeapi.ListContainerStatsRequest{Filter: filter})
	return r.GetStats(), err
}

// wholeSeconds rounds up, within a range that sums cannot overflow.
func wholeSeconds(d time.Duration) time.Duration {
	const century = 100 * 365 * 24 * time.Hour
	return (min(max(d, 0), century) + time.Second - 1).Truncate(time.Second)
}
