package sim

import (
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/resizelet/resizelet/actors/allocator/topology"
	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
)

const gpu v1.ResourceName = "vendor.test/gpu"

// Fewer than the pods ask for, so that some wait for one and some are refused.
var gpus = []topology.Device{{ID: "gpu0", Healthy: true}, {ID: "gpu1", Healthy: true}, {ID: "gpu2", Healthy: true}}

// askForDevices may give some containers of a new pod a device each.
func (w *world) askForDevices(pod *v1.Pod) {
	for c := range podutil.Containers(pod) {
		if w.hasDevices && !podutil.IsStatic(pod) && w.chance(40) {
			if c.Resources.Limits == nil {
				c.Resources.Limits = v1.ResourceList{}
			}
			c.Resources.Limits[gpu] = resource.MustParse("1")
			c.Resources.Requests[gpu] = resource.MustParse("1")
		}
	}
}

// awaitPlugin is a device plugin that registers some time after the daemon has started.
func (a *allocator) awaitPlugin() {
	a.ledger.SetDevices(map[v1.ResourceName][]topology.Device{gpu: nil})
	a.after(a.delay(a.fault()), func() {
		a.inbox.Put("devices", func() { a.ledger.SetDevices(map[v1.ResourceName][]topology.Device{gpu: gpus}) })
	})
}

// askPlugin answers late, and at random, so that another pod may have taken the device meanwhile.
func (a *allocator) askPlugin() {
	for _, q := range a.ledger.Questions() {
		a.after(a.delay(a.fault()), func() {
			a.inbox.Put("answer "+string(q.UID), func() { a.ledger.Answer(q, []string{pick(a.world, q.Available...)}) })
		})
	}
}

// devicesOf is what the executor would hand a container, from the allocation on disk.
func (j *job) devicesOf(spec *v1.Container) []string {
	stored := j.pod.record.Allocation
	if _, asks := spec.Resources.Limits[gpu]; !asks || j.storeLost || stored == nil {
		return nil
	}
	ids := stored.Assigned[spec.Name].Devices[gpu]
	if len(ids) != 1 {
		j.violate(oneOwner, "%s starts %s with the devices %q", j.pod.uid, spec.Name, ids)
	}
	return ids
}

// checkDeviceOwners runs after a container has started.
func (w *world) checkDeviceOwners(of *pod, r *run) {
	for _, p := range w.pods {
		for _, other := range p.runs {
			switch same := slices.Equal(r.devices, other.devices); {
			case other == r || r.devices == nil || other.devices == nil:
			case same && other.State == op.Running:
				w.violate(oneOwner, "%s and %s both have %s", r.ID, other.ID, r.devices)
			case !same && p == of && other.index == r.index:
				w.violate(oneOwner, "%s has %s, and %s had %s", r.ID, r.devices, other.ID, other.devices)
			}
		}
	}
}
