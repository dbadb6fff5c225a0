package parity

import (
	"errors"
	"fmt"
	"strconv"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/resizelet/resizelet/test/cluster"
	"github.com/resizelet/resizelet/test/cluster/deviceplugin"
)

const (
	dongle v1.ResourceName = "resizelet.test/dongle" // only counted
	gpu    v1.ResourceName = "resizelet.test/gpu"    // the device plugin's

	// deviceCount of each is more than all the pods of a round ask for.
	deviceCount = 200
)

func startDevicePlugin(e *cluster.Env) *deviceplugin.Plugin {
	e.Must(deviceplugin.WriteCDISpec())
	var ids []string
	for i := range deviceCount {
		ids = append(ids, strconv.Itoa(i))
	}
	plugin := deviceplugin.New(string(gpu), ids...)
	plugin.Start(e.Ctx)
	return plugin
}

// offerDevices returns once the agent counts both resources as allocatable.
func (n *node) offerDevices() {
	e := n.env
	patch := fmt.Appendf(nil, `{"status": {"capacity": {%q: "%d"}}}`, dongle, deviceCount)
	_, err := e.Admin.CoreV1().Nodes().Patch(e.Ctx, cluster.NodeName, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
	e.Must(err)
	e.WaitNode("its devices to be allocatable", func(node *v1.Node) bool {
		return !node.Status.Allocatable.Name(dongle, "").IsZero() && !node.Status.Allocatable.Name(gpu, "").IsZero()
	})
}

// requestDevice also has the program report what it has got.
func (r *run) requestDevice(spec *v1.Container) {
	count := resource.MustParse("1")
	if r.scenario.Oddity == tooManyDevices {
		count.Set(deviceCount + 1)
	}
	switch r.scenario.Device {
	case extendedResource:
		spec.Resources.Limits[dongle] = count
	case pluginDevice:
		spec.Resources.Limits[gpu] = count
		spec.Command = append(spec.Command, "open:/dev/gpu", "open:/driver/gpu.json", "env:BY_CDI")
	case claimedDevice:
		spec.Resources.Claims = []v1.ResourceClaim{{Name: claimName}}
		spec.Command = append(spec.Command, "env:BY_CDI")
	}
}

// deviceOf is the plugin's device that the status shows for a container.
func deviceOf(status v1.ContainerStatus) (device v1.ResourceHealth) {
	for _, allocated := range status.AllocatedResourcesStatus {
		if allocated.Name == gpu && len(allocated.Resources) == 1 {
			device = allocated.Resources[0]
		}
	}
	return device
}

// failDevice lasts until the run ends.
func (r *run) failDevice(pod *v1.Pod, name string) error {
	if pod == nil {
		return errors.New("there is no pod")
	}
	id := string(deviceOf(cluster.Status(pod, name)).ResourceID)
	if id == "" {
		return fmt.Errorf("%s shows no device", name)
	}
	r.plugin.SetHealth(pluginapi.Unhealthy, id)
	r.failedDevice = id
	return nil
}

func (r *run) mendDevice() {
	if r.failedDevice != "" {
		r.plugin.SetHealth(pluginapi.Healthy, r.failedDevice)
	}
}
