package volume

import (
	"context"
	"errors"
	"path/filepath"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/resizelet/resizelet/actors/csi"
)

// deviceTearDowns has the plugins whose volumes can be raw block devices. Each
// function takes away the device behind one link in a pod's directory, from the
// disk alone.
var deviceTearDowns = map[string]func(ctx context.Context, opts Options, uid types.UID, link string) error{
	csi.Plugin:  removeUnpublishedDevice,
	localPlugin: unmapLocal,
}

func pluginAt(path string) string { return filepath.Base(filepath.Dir(path)) }

// block reports whether the volume is a raw block device.
func (s spec) block() bool { return s.pv != nil && s.pv.Block }

// devicePath is where the kubelet would keep the link to a raw block device.
func (s spec) devicePath() string { return s.dir.join(devicesDir, s.plugin, s.name) }

// Devices returns a container's raw block devices, after a Sync that was Ready.
func (m *Manager) Devices(pod *v1.Pod, c *v1.Container) ([]*runtimeapi.Device, error) {
	var devices []*runtimeapi.Device
	for _, asked := range c.VolumeDevices {
		_, s, err := m.find(pod, asked.Name)
		if err == nil && !s.block {
			err = errors.New("it is in volumeDevices, but its volumeMode is not Block")
		}
		if err != nil {
			return nil, named(asked.Name, err)
		}
		device := &runtimeapi.Device{ContainerPath: filepath.Join("/", asked.DevicePath), HostPath: s.path, Permissions: "mrw"}
		if s.readOnly {
			device.Permissions = "r"
		}
		devices = append(devices, device)
	}
	return devices, nil
}
