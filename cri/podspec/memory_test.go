package podspec

import (
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/cri/cgroup/units"
)

func TestMemoryControls(t *testing.T) {
	const mi, none = 1 << 20, units.None
	node := Node{
		CgroupV2: true, SwapAccounting: true, Memory: 1000 * mi, AllocatableMemory: 900 * mi, Swap: 500 * mi,
		MemoryPolicy: MemoryPolicy{LimitedSwap: true, ThrottlingFactor: 0.5, Reservation: TieredReservation},
	}
	const ranged = "containers: [{resources: {requests: {memory: 125Mi}, limits: {memory: 325Mi}}}]"
	const fixed = "containers: [{resources: {requests: {memory: 125Mi}, limits: {memory: 125Mi}}}]"
	const unlimited = "containers: [{resources: {requests: {memory: 250Mi}}}]"
	for name, c := range map[string]struct {
		class                v1.PodQOSClass
		spec                 string
		min, low, high, swap int64
	}{
		"ranged":     {v1.PodQOSBurstable, ranged, 0, 125 * mi, 225 * mi, 125 * mi / 2},
		"critical":   {v1.PodQOSBurstable, ranged + "\npriority: 2000000000", 0, 125 * mi, 225 * mi, 0},
		"fixed":      {v1.PodQOSBurstable, fixed, 0, 125 * mi, none, 0},
		"unlimited":  {v1.PodQOSBurstable, unlimited, 0, 250 * mi, 575 * mi, 125 * mi},
		"pod-level":  {v1.PodQOSBurstable, unlimited + "\nresources: {limits: {memory: 300Mi}}", 0, 250 * mi, none, 125 * mi},
		"guaranteed": {v1.PodQOSGuaranteed, fixed, 125 * mi, 0, none, 0},
		"besteffort": {v1.PodQOSBestEffort, "", 0, 0, 450 * mi, 0},
		"absurd":     {v1.PodQOSBurstable, "containers: [{resources: {limits: {memory: 100E}}}]", 0, 0, 1 << 60, 0},
	} {
		pod, container := parse(t, c.spec)
		pod.Status.QOSClass = c.class
		same(t, name, node.MemoryControls(pod, container), units.MemoryControls{Protection: units.Protection{Min: c.min, Low: c.low}, High: c.high, Swap: c.swap})
	}

	pod, _ := parse(t, "resources: {}")
	same(t, "a pod's own", node.PodMemoryControls(pod, 100*mi, 300*mi), units.MemoryControls{Protection: units.Protection{Low: 100 * mi}, High: 200 * mi})
	same(t, "a pod with no limit", node.PodMemoryControls(pod, 100*mi, 0).High, none)
	same(t, "at start", node.startResources(parse(t, fixed)).Unified,
		map[string]string{"memory.oom.group": "1", "memory.low": "131072000", "memory.swap.max": "0"})
	same(t, "in an update", node.Resources(parse(t, fixed)).Unified,
		map[string]string{"memory.oom.group": "1", "memory.min": "0", "memory.low": "131072000", "memory.high": "max", "memory.swap.max": "0"})
	same(t, "memory and swap together", node.Resources(parse(t, ranged)).MemorySwapLimitInBytes, 325*mi+125*mi/2)
}
