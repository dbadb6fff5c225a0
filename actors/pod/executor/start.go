package executor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	v1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/utils/ptr"

	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
	"github.com/resizelet/resizelet/cri"
	"github.com/resizelet/resizelet/cri/podspec"
)

// The kubelet's reasons for a start that has failed.
const (
	reasonConfig   = "CreateContainerConfigError"
	reasonCreate   = "CreateContainerError"
	reasonPreStart = "PreStartHookError"
	reasonRun      = "RunContainerError"
)

// starting is a Start in progress. Its pod and container have the step's size.
type starting struct {
	op.Start
	pod       *v1.Pod
	container *v1.Container
}

func (j *job) start(ctx context.Context, step op.Start) error {
	// Before the throttle, which a plugin that hangs would fill.
	if err := j.Devices.Manager.PreStart(ctx, j.pod.UID, step.Container); err != nil {
		return withReason(reasonPreStart, err)
	}
	release, err := j.starts.acquire(ctx)
	if err != nil {
		return err
	}
	defer release()
	ctx, cancel := lingering(ctx)
	defer cancel()
	s := starting{Start: step}
	s.pod, s.container = j.sized(s.Container, s.Size)
	if s.pod.Spec.HostNetwork {
		s.Sandbox.IPs = j.View().HostIPs
	}
	id, err := j.create(ctx, s)
	if err != nil {
		return err
	}
	j.outcome.Reached = op.ContainerCreated
	if err = withReason(reasonRun, j.Runtime.StartContainer(ctx, id)); err == nil {
		j.outcome.Reached = op.ContainerStarted
	}
	err = errors.Join(err, j.readContainer(ctx, id, s.Sandbox.ID))
	if signal := podspec.StopSignal(s.container); err == nil && signal != nil && j.outcome.Containers[0].StopSignal == nil {
		j.warn(s.Container, "StopSignalIgnored", fmt.Sprintf("The runtime does not support lifecycle.stopSignal, and will not send %s", *signal))
	}
	return err
}

func (j *job) create(ctx context.Context, s starting) (id string, err error) {
	sandbox, err := j.Node().Sandbox(s.pod, s.Sandbox.Attempt, j.podCgroup().Parent())
	if err != nil {
		return "", withReason(reasonConfig, err)
	}
	config, err := j.configure(ctx, s)
	if err == nil {
		err = j.mapUsers(ctx, sandbox, config)
	}
	if err != nil {
		return "", withReason(reasonConfig, err)
	}
	logFile := filepath.Join(sandbox.LogDirectory, config.LogPath)
	if err := os.MkdirAll(filepath.Dir(logFile), 0o755); err != nil {
		return "", withReason(reasonConfig, err)
	}
	if id, err = j.Runtime.CreateContainer(ctx, s.Sandbox.ID, config, sandbox); err != nil {
		return "", withReason(reasonCreate, err)
	}
	// The link comes before the start, so that no running container is ever left without one.
	if err := j.linkLog(podspec.OwnerOf(config.Labels), id, logFile); err != nil {
		j.Log.Warn("Linking a container's log failed; log shippers will miss it", "pod", podutil.Name(s.pod), "container", s.Container, "error", err)
	}
	return id, nil
}

var errImageRemoved = errors.New("has been removed from the node")

// containerConfig is the part of a configuration that mounts and makes nothing.
func (j *job) containerConfig(ctx context.Context, s starting) (_ *runtimeapi.ContainerConfig, run podspec.Run, err error) {
	run = podspec.Run{Attempt: s.Attempt, ImageRef: s.ImageRef}
	if run.Image, err = j.Runtime.ImageStatus(ctx, &runtimeapi.ImageSpec{Image: s.ImageRef}); err != nil {
		return nil, run, err
	}
	if run.Image == nil {
		return nil, run, fmt.Errorf("image %q %w", s.container.Image, errImageRemoved)
	}
	if run.Env, err = j.env(ctx, s); err != nil {
		return nil, run, err
	}
	if run.TargetID, err = j.targetID(ctx, s); err != nil {
		return nil, run, err
	}
	config, err := j.Node().Container(s.pod, s.container, run)
	return config, run, err
}

func (j *job) configure(ctx context.Context, s starting) (*runtimeapi.ContainerConfig, error) {
	config, run, err := j.containerConfig(ctx, s)
	if err != nil {
		return nil, err
	}
	j.pin(config.Linux.Resources, s.Size, s.CPUs)
	config.Linux.Resources.CpuQuota = max(config.Linux.Resources.GetCpuQuota(), 0) // crun 1.21 takes -1 for the least quota
	config.Linux.Resources.CpusetMems = s.MemoryNodes.String()
	recursive, err := j.recursiveReadOnly(ctx, s)
	if err != nil {
		return nil, err
	}
	for _, p := range j.Preparers {
		if err := p.EditContainer(Container{Pod: s.pod, Spec: s.container, Env: run.Env, RecursiveReadOnly: recursive}, config); err != nil {
			return nil, err
		}
	}
	if err := j.mountImages(s, config.Mounts); err != nil {
		return nil, err
	}
	config.Mounts, err = j.withOwnMounts(s, config.Mounts)
	return config, err
}

func (j *job) env(ctx context.Context, s starting) (podspec.Environment, error) {
	objects, namespace := j.Objects, s.pod.Namespace
	links, err := j.serviceLinks(ctx, s.pod)
	if err != nil {
		return nil, err
	}
	return podspec.Env(s.pod, s.container, podspec.Sources{
		ConfigMap: func(name string) (*v1.ConfigMap, error) { return objects.ConfigMap(ctx, namespace, name) },
		Secret:    func(name string) (*v1.Secret, error) { return objects.Secret(ctx, namespace, name) },
		File: func(volume, path string, limit int64) ([]byte, error) {
			return j.Volumes.Manager.ReadFile(s.pod, volume, path, limit)
		},
		Links:       links,
		PodIPs:      s.Sandbox.IPs,
		HostIPs:     j.View().HostIPs,
		Allocatable: j.View().Allocatable,
	})
}

// targetID finds the container whose processes an ephemeral one asks to see.
func (j *job) targetID(ctx context.Context, s starting) (id string, err error) {
	name := podspec.Target(s.pod, s.Container)
	if name == "" {
		return "", nil
	}
	running, err := j.Runtime.ListContainers(ctx, &runtimeapi.ContainerFilter{
		PodSandboxId:  s.Sandbox.ID,
		State:         &runtimeapi.ContainerStateValue{State: runtimeapi.ContainerState_CONTAINER_RUNNING},
		LabelSelector: map[string]string{cri.LabelContainerName: name},
	})
	if err != nil {
		return "", err
	}
	if len(running) == 0 {
		return "", fmt.Errorf("targetContainerName: container %s is not running", name)
	}
	return running[0].Id, nil
}

// withOwnMounts adds the files that the node gives every container.
func (j *job) withOwnMounts(s starting, mounts []*runtimeapi.Mount) ([]*runtimeapi.Mount, error) {
	ownHosts := slices.ContainsFunc(mounts, func(m *runtimeapi.Mount) bool { return m.ContainerPath == etcHosts })
	if !ownHosts && (len(s.Sandbox.IPs) > 0 || s.pod.Spec.HostNetwork) {
		file, err := j.writeHosts(s.pod, s.Sandbox.IPs)
		if err != nil {
			return nil, fmt.Errorf("writing the pod's hosts file: %w", err)
		}
		mounts = append(mounts, &runtimeapi.Mount{ContainerPath: etcHosts, HostPath: file, SelinuxRelabel: true})
	}
	if inside := s.container.TerminationMessagePath; inside != "" {
		file, err := j.makeMessageFile(s.pod, s.Container, s.Attempt)
		if err != nil {
			return nil, fmt.Errorf("making the file for a termination message: %w", err)
		}
		mounts = append(mounts, &runtimeapi.Mount{ContainerPath: inside, HostPath: file, SelinuxRelabel: true})
	}
	for _, m := range mounts {
		m.SelinuxRelabel = m.SelinuxRelabel && seLinuxEnabled()
	}
	return mounts, nil
}

// recursiveReadOnly asks the runtime only for a container that cares.
func (j *job) recursiveReadOnly(ctx context.Context, s starting) (bool, error) {
	if !slices.ContainsFunc(s.container.VolumeMounts, func(m v1.VolumeMount) bool {
		return ptr.Deref(m.RecursiveReadOnly, v1.RecursiveReadOnlyDisabled) != v1.RecursiveReadOnlyDisabled
	}) {
		return false, nil
	}
	handler, err := j.handler(ctx)
	if err != nil {
		return false, err
	}
	status, err := j.Runtime.Status(ctx, false)
	return slices.ContainsFunc(status.GetRuntimeHandlers(), func(h *runtimeapi.RuntimeHandler) bool {
		return h.GetName() == handler && h.GetFeatures().GetRecursiveReadOnlyMounts()
	}), err
}
