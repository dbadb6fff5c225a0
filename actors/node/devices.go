package node

import (
	"maps"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// Devices is what the device plugins offer.
type Devices struct {
	Counts map[v1.ResourceName]DeviceCount
	// Fresh means that the disk did not say which resources are plugins'.
	Fresh bool
}

// DeviceCount is a resource's capacity and its allocatable.
type DeviceCount struct{ All, Healthy int64 }

// resources returns the Node's capacity and allocatable, with the extended resources
// that others have published on it.
func (f *facts) resources(published *v1.NodeStatus) (capacity, allocatable v1.ResourceList) {
	var devices Devices
	for _, c := range f.contributions {
		if c.Devices != nil {
			devices = *c.Devices
		}
	}
	extended := maps.Clone(published.Capacity)
	// A new machine under an old Node's name may lack what that offered.
	if was := published.NodeInfo.BootID; devices.Fresh && was != "" && was != f.machine.bootID {
		for name := range extended {
			extended[name] = *resource.NewQuantity(0, resource.DecimalSI)
		}
	}
	capacity = f.capacity(extended)
	allocatable = f.Reserved.allocatable(capacity)
	for name, count := range devices.Counts {
		capacity[name], allocatable[name] = *resource.NewQuantity(count.All, resource.DecimalSI), *resource.NewQuantity(count.Healthy, resource.DecimalSI)
	}
	return capacity, allocatable
}
