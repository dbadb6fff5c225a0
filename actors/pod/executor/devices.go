package executor

import (
	"context"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/resizelet/resizelet/actors/devices"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
)

// Devices is the Preparer for device plugins' devices.
type Devices struct{ Manager *devices.Manager }

func (Devices) Name() string { return "Devices" }

func (d Devices) Prepare(ctx context.Context, pod *v1.Pod, s op.Prepare) (op.Prepared, error) {
	err := d.Manager.Prepare(ctx, pod, s.Refresh)
	return op.Prepared{Ready: err == nil}, err
}

func (Devices) EditSandbox(*v1.Pod, *runtimeapi.PodSandboxConfig) {}

func (d Devices) EditContainer(c Container, config *runtimeapi.ContainerConfig) error {
	return d.Manager.Edit(c.Pod.UID, c.Spec.Name, config)
}

func (d Devices) Cleanup(_ context.Context, uid types.UID) error {
	d.Manager.Release(uid)
	return nil
}
