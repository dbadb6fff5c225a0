package launch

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
	"github.com/resizelet/resizelet/actors/pod/probe"
	"github.com/resizelet/resizelet/cri"
	"github.com/resizelet/resizelet/cri/podspec"
)

// Start asks for one run of a container.
type Start struct {
	Pod       *v1.Pod
	Container *v1.Container
	Sandbox   Sandbox
	ImageRef  string // from EnsureImage
	Attempt   uint32 // the restart count
}

// StartContainer creates and starts a container, once the pod's volumes are
// ready. The ID is set if the container was created, even beside an error.
func (l *Launcher) StartContainer(ctx context.Context, s Start) (id string, err error) {
	about := podutil.Reference(s.Pod, s.Container.Name)
	fail := func(reason string, err error) (string, error) {
		l.warn(ctx, about, "Failed", "Error: %v", err)
		return id, failure(reason, err)
	}
	if s.Pod.Spec.HostNetwork {
		s.Sandbox.IPs = l.opts.NodeIPs()
	}
	sandbox, err := l.node().Sandbox(s.Pod, s.Sandbox.Attempt, s.Sandbox.CgroupParent)
	if err != nil {
		return fail(ReasonConfig, err)
	}
	config, err := l.configure(ctx, s)
	if err != nil {
		return fail(ReasonConfig, err)
	}
	logFile := filepath.Join(sandbox.LogDirectory, config.LogPath)
	if err := os.MkdirAll(filepath.Dir(logFile), 0o755); err != nil {
		return fail(ReasonConfig, err)
	}
	if id, err = l.opts.Runtime.CreateContainer(ctx, s.Sandbox.ID, config, sandbox); err != nil {
		return fail(ReasonCreate, err)
	}
	l.tell(about, "Created", "Created container: %s", s.Container.Name)
	// The link comes first, so that no running container is ever left without one.
	if err := l.linkLog(podspec.OwnerOf(config.Labels), id, logFile); err != nil {
		l.opts.Log.Warn("Log shippers will miss a container", "pod", s.Pod.Namespace+"/"+s.Pod.Name, "container", s.Container.Name, "error", err)
	}
	if err := l.opts.Runtime.StartContainer(ctx, id); err != nil {
		return fail(ReasonRun, err)
	}
	l.tell(about, "Started", "Started container %s", s.Container.Name)
	return id, nil
}

// PostStart runs a container's postStart hook, if it has one. A container whose
// hook fails is the caller's to stop.
func (l *Launcher) PostStart(ctx context.Context, pod *v1.Pod, c *v1.Container, id, podIP string) error {
	if c.Lifecycle == nil || c.Lifecycle.PostStart == nil {
		return nil
	}
	err := l.opts.Hooks.Hook(ctx, probe.Target{Pod: pod, Container: c, ID: id, PodIP: podIP}, c.Lifecycle.PostStart)
	if err == nil || errors.Is(err, cri.ErrUnreachable) {
		return err
	}
	l.warn(ctx, podutil.Reference(pod, c.Name), "FailedPostStartHook", "PostStartHook failed: %v", err)
	return failure(ReasonPostStart, err)
}

func (l *Launcher) configure(ctx context.Context, s Start) (*runtimeapi.ContainerConfig, error) {
	image, err := l.opts.Runtime.ImageStatus(ctx, &runtimeapi.ImageSpec{Image: s.ImageRef})
	if err != nil {
		return nil, err
	}
	if image == nil {
		return nil, fmt.Errorf("image %q has been removed from the node", s.Container.Image)
	}
	run := podspec.Run{Attempt: s.Attempt, ImageRef: s.ImageRef, Image: image}
	if run.Env, err = l.env(ctx, s); err != nil {
		return nil, err
	}
	if run.TargetID, err = l.target(ctx, s); err != nil {
		return nil, err
	}
	config, err := l.node().Container(s.Pod, s.Container, run)
	if err != nil {
		return nil, err
	}
	security := config.Linux.SecurityContext
	security.SupplementalGroups = slices.Concat(security.SupplementalGroups, l.opts.Volumes.SupplementalGroups(s.Pod))
	config.Mounts, err = l.mounts(ctx, s, run.Env)
	return config, err
}

func (l *Launcher) env(ctx context.Context, s Start) (podspec.Environment, error) {
	objects, namespace := l.opts.Objects, s.Pod.Namespace
	links, err := l.serviceLinks(ctx, s.Pod)
	if err != nil {
		return nil, err
	}
	return podspec.Env(s.Pod, s.Container, podspec.Sources{
		ConfigMap:   func(name string) (*v1.ConfigMap, error) { return objects.ConfigMap(ctx, namespace, name) },
		Secret:      func(name string) (*v1.Secret, error) { return objects.Secret(ctx, namespace, name) },
		Links:       links,
		PodIPs:      s.Sandbox.IPs,
		HostIPs:     l.opts.NodeIPs(),
		Allocatable: l.opts.Allocatable(),
	})
}

// target finds the container whose processes an ephemeral one asks to see.
func (l *Launcher) target(ctx context.Context, s Start) (id string, err error) {
	name := podspec.Target(s.Pod, s.Container.Name)
	if name == "" {
		return "", nil
	}
	running, err := l.opts.Runtime.ListContainers(ctx, &runtimeapi.ContainerFilter{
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

func (l *Launcher) mounts(ctx context.Context, s Start, env podspec.Environment) ([]*runtimeapi.Mount, error) {
	recursive, err := l.recursiveReadOnly(ctx, s)
	if err != nil {
		return nil, err
	}
	mounts, err := l.opts.Volumes.Mounts(s.Pod, s.Container, env.Lookup, recursive)
	if err != nil {
		return nil, err
	}
	ownHosts := slices.ContainsFunc(mounts, func(m *runtimeapi.Mount) bool { return m.ContainerPath == etcHosts })
	if !ownHosts && (len(s.Sandbox.IPs) > 0 || s.Pod.Spec.HostNetwork) {
		file, err := l.writeHosts(s.Pod, s.Sandbox.IPs)
		if err != nil {
			return nil, fmt.Errorf("writing the pod's hosts file: %w", err)
		}
		mounts = append(mounts, &runtimeapi.Mount{ContainerPath: etcHosts, HostPath: file, SelinuxRelabel: true})
	}
	if inside := s.Container.TerminationMessagePath; inside != "" {
		file, err := l.makeMessageFile(s)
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
func (l *Launcher) recursiveReadOnly(ctx context.Context, s Start) (bool, error) {
	if !slices.ContainsFunc(s.Container.VolumeMounts, func(m v1.VolumeMount) bool {
		return ptr.Deref(m.RecursiveReadOnly, v1.RecursiveReadOnlyDisabled) != v1.RecursiveReadOnlyDisabled
	}) {
		return false, nil
	}
	handler, err := l.handler(ctx, s.Pod)
	if err != nil {
		return false, err
	}
	status, err := l.opts.Runtime.Status(ctx, false)
	return slices.ContainsFunc(status.GetRuntimeHandlers(), func(h *runtimeapi.RuntimeHandler) bool {
		return h.GetName() == handler && h.GetFeatures().GetRecursiveReadOnlyMounts()
	}), err
}
