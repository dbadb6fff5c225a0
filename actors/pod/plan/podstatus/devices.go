package podstatus

import (
	"maps"
	"slices"

	v1 "k8s.io/api/core/v1"
)

// deviceHealth shows a container's devices. One that its plugin does not list is Unknown.
func (v View) deviceHealth(container string) (all []v1.ResourceStatus) {
	if v.Node.DeviceHealth == nil || v.stopped() {
		return nil
	}
	devices := v.Assigned[container].Devices
	for _, name := range slices.Sorted(maps.Keys(devices)) {
		status := v1.ResourceStatus{Name: name}
		for _, id := range slices.Sorted(slices.Values(devices[name])) {
			health := v1.ResourceHealthStatusUnknown
			if healthy, listed := v.Node.DeviceHealth[name][id]; healthy {
				health = v1.ResourceHealthStatusHealthy
			} else if listed {
				health = v1.ResourceHealthStatusUnhealthy
			}
			status.Resources = append(status.Resources, v1.ResourceHealth{ResourceID: v1.ResourceID(id), Health: health})
		}
		all = append(all, status)
	}
	return all
}
