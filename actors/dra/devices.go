package dra

import (
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	podresources "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/resizelet/resizelet/actors/pod/executor"
)

// held is a claim, and the requests in it that a container names. An empty one stands for all.
type held struct {
	claim
	requests []string
}

// heldBy leaves out an entry for which no claim was needed.
func (m *Manager) heldBy(uid types.UID, container *v1.Container) (all []held) {
	for _, ref := range container.Resources.Claims {
		c, ok := m.recorded(uid, ref.Name)
		if !ok {
			continue
		}
		i := slices.IndexFunc(all, func(h held) bool { return h.ClaimUID == c.ClaimUID })
		if i < 0 {
			i, all = len(all), append(all, held{claim: c})
		}
		all[i].requests = append(all[i].requests, ref.Request)
	}
	return all
}

// devices yields the container's devices with their drivers. One that names no request is for all.
func (h held) devices(yield func(string, preparedDevice) bool) {
	asked := func(request string) bool {
		parent, _, _ := strings.Cut(request, "/") // of a subrequest
		return slices.Contains(h.requests, parent)
	}
	for _, driver := range h.drivers() {
		for _, d := range h.DriverState[driver].Devices {
			if (asked("") || len(d.RequestNames) == 0 || slices.ContainsFunc(d.RequestNames, asked)) && !yield(driver, d) {
				return
			}
		}
	}
}

func (*Manager) EditSandbox(*v1.Pod, *runtimeapi.PodSandboxConfig) {}

// EditContainer names the container's CDI devices, which the runtime then adds to it.
func (m *Manager) EditContainer(c executor.Container, config *runtimeapi.ContainerConfig) error {
	for _, h := range m.heldBy(c.Pod.UID, c.Spec) {
		if !m.prepared(h.claim) {
			return fmt.Errorf("ResourceClaim %s is not prepared", h.ClaimName)
		}
		for _, device := range h.devices {
			for _, id := range device.CDIDeviceIDs {
				if !slices.ContainsFunc(config.CDIDevices, func(d *runtimeapi.CDIDevice) bool { return d.GetName() == id }) {
					config.CDIDevices = append(config.CDIDevices, &runtimeapi.CDIDevice{Name: id})
				}
			}
		}
	}
	return nil
}

// Resources is a container's claims, for the pod-resources API.
func (m *Manager) Resources(uid types.UID, container *v1.Container) (all []*podresources.DynamicResource) {
	for _, h := range m.heldBy(uid, container) {
		claim := &podresources.DynamicResource{ClaimName: h.ClaimName, ClaimNamespace: h.Namespace}
		for driver, d := range h.devices {
			device := &podresources.ClaimResource{DriverName: driver, PoolName: d.PoolName, DeviceName: d.DeviceName, ShareId: d.ShareID}
			for _, id := range d.CDIDeviceIDs {
				device.CdiDevices = append(device.CdiDevices, &podresources.CDIDevice{Name: id})
			}
			claim.ClaimResources = append(claim.ClaimResources, device)
		}
		all = append(all, claim)
	}
	return all
}
