package podspec

import (
	"math"
	"testing"

	v1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/resizelet/resizelet/actors/core/podutil"
)

func TestResourcesLeaveNothingStale(t *testing.T) {
	type resources = runtimeapi.LinuxContainerResources
	const sized = "containers: [{resources: {requests: {cpu: 250m}, limits: {cpu: 1500m, memory: 1Mi}}}]"
	v1Node := Node{SwapAccounting: true, HugePageSizes: []int64{2 << 20}}
	for name, c := range map[string]struct {
		node Node
		spec string
		want *resources
	}{
		"no limits": {v1Node, "", &resources{CpuShares: 2, CpuPeriod: 100_000, CpuQuota: -1, MemoryLimitInBytes: -1, MemorySwapLimitInBytes: -1}},
		"v1":        {v1Node, sized, &resources{CpuShares: 256, CpuPeriod: 100_000, CpuQuota: 150_000, MemoryLimitInBytes: 1 << 20, MemorySwapLimitInBytes: 1 << 20}},
		"v2": {Node{CgroupV2: true, SwapAccounting: true, CPUPeriod: 10_000}, sized, &resources{CpuShares: 256, CpuPeriod: 10_000, CpuQuota: 15_000,
			MemoryLimitInBytes: 1 << 20, MemorySwapLimitInBytes: 1 << 20, Unified: map[string]string{"memory.oom.group": "1", "memory.swap.max": "0", "memory.high": "max"}}},
		"all off":   {Node{CgroupV2: true, SingleProcessOOMKill: true, NoCPUQuota: true}, sized, &resources{CpuShares: 256, CpuQuota: -1, MemoryLimitInBytes: 1 << 20, Unified: map[string]string{"memory.high": "max"}}},
		"pod-level": {Node{}, "{resources: {limits: {cpu: 2, memory: 2Mi}}, containers: [{resources: {limits: {memory: 1Mi}}}]}", &resources{CpuShares: 2, CpuPeriod: 100_000, CpuQuota: 200_000, MemoryLimitInBytes: 1 << 20}},
		"absurd":    {Node{}, "containers: [{resources: {requests: {cpu: 9E}, limits: {cpu: 9E, memory: 100E}}}]", &resources{CpuShares: 262_144, CpuPeriod: 100_000, CpuQuota: 1<<44 - 1, MemoryLimitInBytes: math.MaxInt64}},
	} {
		same(t, name, c.node.Resources(parse(t, c.spec)), c.want)
	}
}

func TestHugePagesNotAskedForAreForbidden(t *testing.T) {
	node := Node{HugePageSizes: []int64{64 << 10, 2 << 20, 1 << 30}}
	got := node.startResources(parse(t, "{resources: {limits: {hugepages-1Gi: 2Gi, hugepages-2Mi: 8Mi}}, containers: [{resources: {limits: {hugepages-2048Ki: 4Mi}}}]}"))
	same(t, "limits", got.HugepageLimits, []*runtimeapi.HugepageLimit{{PageSize: "64KB"}, {PageSize: "2MB", Limit: 4 << 20}, {PageSize: "1GB", Limit: 2 << 30}})
}

func TestOOMScore(t *testing.T) {
	const mains = "containers: [{name: a, resources: {requests: {memory: 300}}}, {name: b, resources: {requests: {memory: 100}}}]"
	for _, c := range []struct {
		class           v1.PodQOSClass
		spec, container string
		want            int
	}{
		{v1.PodQOSGuaranteed, mains, "a", -997},
		{v1.PodQOSBestEffort, "", "main", 1000},
		{v1.PodQOSBestEffort, "{priority: 2000001000, priorityClassName: system-node-critical}", "main", -997},
		{v1.PodQOSBurstable, "{priority: 2000000000, priorityClassName: system-cluster-critical}", "main", 999},
		{v1.PodQOSBurstable, mains, "a", 700},
		{v1.PodQOSBurstable, mains + "\ninitContainers: [{name: i}]", "i", 999},
		{v1.PodQOSBurstable, mains + "\ninitContainers: [{name: s, restartPolicy: Always}]", "s", 900},
		{v1.PodQOSBurstable, mains + "\nresources: {requests: {memory: 500}}", "b", 850},
	} {
		pod, _ := parse(t, c.spec)
		pod.Status.QOSClass = c.class
		same(t, c.container+" of "+c.spec, Node{Memory: 1000}.OOMScore(pod, podutil.FindContainer(pod, c.container)), c.want)
	}
}
