package executor

import (
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/resizelet/resizelet/actors/pod/plan/op"
	"github.com/resizelet/resizelet/actors/pod/volume"
)

// Volumes is the Preparer of a pod's volumes.
type Volumes struct {
	Manager     *volume.Manager
	Allocatable func() v1.ResourceList
}

func (Volumes) Name() string { return op.Volumes }

func (v Volumes) input(pod *v1.Pod, s op.VolumeSizes) volume.Input {
	return volume.Input{Pod: s.Sizes.Onto(pod), MemoryLimit: s.MemoryLimit, Allocatable: v.Allocatable()}
}

func (v Volumes) Prepare(ctx context.Context, pod *v1.Pod, s op.Prepare) (op.Prepared, error) {
	result, err := v.Manager.Sync(ctx, v.input(pod, s.VolumeSizes))
	return op.Prepared(result), err
}

func (v Volumes) EditSandbox(pod *v1.Pod, config *runtimeapi.PodSandboxConfig) {
	security := config.Linux.SecurityContext
	security.SupplementalGroups = slices.Concat(security.SupplementalGroups, v.Manager.SupplementalGroups(pod))
}

func (v Volumes) EditContainer(c Container, config *runtimeapi.ContainerConfig) error {
	security := config.Linux.SecurityContext
	security.SupplementalGroups = slices.Concat(security.SupplementalGroups, v.Manager.SupplementalGroups(c.Pod))
	mounts, err := v.Manager.Mounts(c.Pod, c.Spec, c.Env.Lookup, c.RecursiveReadOnly)
	if err != nil {
		return err
	}
	devices, err := v.Manager.Devices(c.Pod, c.Spec)
	config.Mounts, config.Devices = append(config.Mounts, mounts...), append(config.Devices, devices...)
	return err
}

func (v Volumes) Cleanup(ctx context.Context, uid types.UID) error {
	return v.Manager.TearDown(ctx, uid)
}
