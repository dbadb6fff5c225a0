package podspec

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/cri/cgroup/units"
)

// Resources is a container's size for UpdateContainerResources. It holds every
// CPU and memory value, with no limit as -1, since zero would keep a stale one.
func (n Node) Resources(pod *v1.Pod, c *v1.Container) *runtimeapi.LinuxContainerResources {
	r := n.containerResources(pod, c)
	r.CpuQuota = cmp.Or(r.CpuQuota, units.None)
	r.MemoryLimitInBytes = cmp.Or(r.MemoryLimitInBytes, units.None)
	n.setMemoryControls(r, n.MemoryControls(pod, c), true)
	return r
}

func (n Node) startResources(pod *v1.Pod, c *v1.Container) *runtimeapi.LinuxContainerResources {
	r := n.containerResources(pod, c)
	n.setMemoryControls(r, n.MemoryControls(pod, c), false)
	r.OomScoreAdj = int64(n.OOMScore(pod, c))
	for _, size := range n.HugePageSizes { // a size that is not asked for is limited to none
		r.HugepageLimits = append(r.HugepageLimits, &runtimeapi.HugepageLimit{PageSize: pageName(size), Limit: hugeLimit(pod, c, size)})
	}
	return r
}

func (n Node) containerResources(pod *v1.Pod, c *v1.Container) *runtimeapi.LinuxContainerResources {
	return n.convert(c.Resources.Requests, v1.ResourceList{
		v1.ResourceCPU:    limit(pod, c, v1.ResourceCPU),
		v1.ResourceMemory: limit(pod, c, v1.ResourceMemory),
	})
}

// sandboxResources is for runtimes that size a virtual machine by it.
func (n Node) sandboxResources(pod *v1.Pod) (total, overhead *runtimeapi.LinuxContainerResources) {
	bare := resourcehelper.PodResourcesOptions{ExcludeOverhead: true}
	total, overhead = n.convert(resourcehelper.PodRequests(pod, bare), resourcehelper.PodLimits(pod, bare)), &runtimeapi.LinuxContainerResources{}
	if pod.Spec.Overhead != nil {
		overhead = n.convert(pod.Spec.Overhead, pod.Spec.Overhead)
	}
	return total, overhead
}

// convert gives no limit as zero, which is how a new container is told.
func (n Node) convert(requests, limits v1.ResourceList) *runtimeapi.LinuxContainerResources {
	r := &runtimeapi.LinuxContainerResources{
		CpuShares:          units.Shares(scaled(*requests.Cpu(), resource.Milli)),
		MemoryLimitInBytes: scaled(*limits.Memory(), 0),
	}
	if !n.NoCPUQuota {
		r.CpuPeriod = cmp.Or(n.CPUPeriod, units.DefaultPeriod)
		r.CpuQuota = max(units.Quota(scaled(*limits.Cpu(), resource.Milli), r.CpuPeriod), 0)
	}
	if n.CgroupV2 {
		r.Unified = map[string]string{}
		if !n.SingleProcessOOMKill {
			r.Unified["memory.oom.group"] = "1"
		}
	}
	return r
}

// scaled rounds up, and caps what the API allows and an int64 does not hold.
func scaled(q resource.Quantity, scale resource.Scale) int64 {
	if q.Cmp(*resource.NewScaledQuantity(math.MaxInt64, scale)) >= 0 {
		return math.MaxInt64
	}
	return max(q.ScaledValue(scale), 0)
}

// hugeLimit compares sizes as numbers: hugepages-2048Ki is hugepages-2Mi.
func hugeLimit(pod *v1.Pod, c *v1.Container, pageSize int64) uint64 {
	for _, asked := range []*v1.ResourceRequirements{&c.Resources, pod.Spec.Resources} {
		if asked == nil {
			continue
		}
		for name, amount := range asked.Limits {
			if size, ok := HugePageSize(name); ok && size == pageSize {
				return uint64(scaled(amount, 0))
			}
		}
	}
	return 0
}

// HugePageSize reads the size of a page, in bytes, out of a name like hugepages-2Mi.
func HugePageSize(name v1.ResourceName) (size int64, ok bool) {
	text, ok := strings.CutPrefix(string(name), v1.ResourceHugePagesPrefix)
	q, err := resource.ParseQuantity(text)
	return q.Value(), ok && err == nil
}

// pageName spells a page size as the hugetlb controller's files do.
func pageName(size int64) string {
	switch {
	case size >= 1<<30:
		return strconv.FormatInt(size>>30, 10) + "GB"
	case size >= 1<<20:
		return strconv.FormatInt(size>>20, 10) + "MB"
	}
	return strconv.FormatInt(size>>10, 10) + "KB"
}

// OOMScore is a container's oom_score_adj. The class is pod.Status.QOSClass.
func (n Node) OOMScore(pod *v1.Pod, c *v1.Container) int {
	switch {
	case pod.Status.QOSClass == v1.PodQOSGuaranteed, podutil.IsCritical(pod) && pod.Spec.PriorityClassName == "system-node-critical":
		return units.GuaranteedOOMScore
	case pod.Status.QOSClass == v1.PodQOSBestEffort:
		return units.BestEffortOOMScore
	}
	memory := func(c v1.Container) int64 { return scaled(*c.Resources.Requests.Memory(), 0) }
	request := memory(*c)
	if podutil.IsSidecar(c) && len(pod.Spec.Containers) > 0 { // it is not to die before those it serves
		smallest := slices.MinFunc(pod.Spec.Containers, func(a, b v1.Container) int { return cmp.Compare(memory(a), memory(b)) })
		request = max(request, memory(smallest))
	}
	return units.BurstableOOMScore(min(request, n.Memory)+min(spareMemory(pod), n.Memory), n.Memory)
}

// spareMemory is each container's share of what the pod requests beyond their sum.
func spareMemory(pod *v1.Pod) int64 {
	if pod.Spec.Resources == nil {
		return 0
	}
	claimed := resourcehelper.AggregateContainerRequests(pod, resourcehelper.PodResourcesOptions{})
	spare := scaled(*pod.Spec.Resources.Requests.Memory(), 0) - scaled(*claimed.Memory(), 0)
	return max(spare, 0) / int64(max(len(pod.Spec.InitContainers)+len(pod.Spec.Containers), 1))
}
