package checkpoint

import (
	"hash/fnv"
	"path/filepath"

	"k8s.io/utils/dump"
)

// DeviceManagerFile is in the device plugins' directory. The kubelet kills every pod with a
// device if its checksum is wrong, and that covers the names of the types below and their package.
const DeviceManagerFile Name = "kubelet_internal_checkpoint"

// PodDevicesEntry is one container's devices of one resource.
type PodDevicesEntry struct {
	PodUID        string
	ContainerName string
	ResourceName  string
	DeviceIDs     DevicesPerNUMA
	// AllocResp is the plugin's ContainerAllocateResponse, as protobuf.
	AllocResp []byte
}

// DevicesPerNUMA lists a device under each of its NUMA nodes, or under NoNUMANode.
type DevicesPerNUMA map[int64][]string

const NoNUMANode = -1

type checkpointData struct {
	PodDeviceEntries []PodDevicesEntry
	// RegisteredDevices has the healthy devices of each resource that is a plugin's.
	RegisteredDevices map[string][]string
}

type deviceManagerFile struct {
	Data     checkpointData
	Checksum Checksum
}

// Devices is the content of the file.
type Devices = checkpointData

// ReadDevices returns the zero value if there is no file.
func ReadDevices(dir string) (Devices, error) {
	file, err := readManager[deviceManagerFile](dir, DeviceManagerFile)
	return file.Data, err
}

// WriteDevices sums nil and empty values apart, as JSON keeps them.
func WriteDevices(dir string, d Devices) error {
	h := fnv.New32a()
	_, _ = h.Write([]byte(dump.ForHash(d))) // a hash takes everything
	return writeJSON(filepath.Join(dir, string(DeviceManagerFile)), deviceManagerFile{d, Checksum(h.Sum32())})
}
