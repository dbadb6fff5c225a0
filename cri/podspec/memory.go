package podspec

import (
	"cmp"
	"math"
	"os"
	"strconv"

	v1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/cri/cgroup/units"
)

// MemoryPolicy is what a node on cgroup v2 makes of memory requests. The zero value makes nothing of them.
type MemoryPolicy struct {
	LimitedSwap bool
	// ThrottlingFactor places memory.high between the request and the limit; 0 for none.
	ThrottlingFactor float64
	Reservation      Reservation
}

// Reservation is how requested memory is protected from reclaim.
type Reservation uint8

const (
	NoReservation     Reservation = iota
	HardReservation               // memory.min for every class, as up to Kubernetes 1.35
	TieredReservation             // memory.min for Guaranteed pods, and memory.low for the rest
)

// Protection is that of a cgroup of the class with so many bytes requested.
func (r Reservation) Protection(class v1.PodQOSClass, request int64) units.Protection {
	switch {
	case r == NoReservation:
		return units.Protection{}
	case r == TieredReservation && class != v1.PodQOSGuaranteed:
		return units.Protection{Low: request}
	}
	return units.Protection{Min: request}
}

// MemoryControls are a container's. Its pod's class is pod.Status.QOSClass.
func (n Node) MemoryControls(pod *v1.Pod, c *v1.Container) units.MemoryControls {
	request, own := scaled(*c.Resources.Requests.Memory(), 0), scaled(*c.Resources.Limits.Memory(), 0)
	controls := units.MemoryControls{Protection: n.MemoryPolicy.Reservation.Protection(pod.Status.QOSClass, request), High: units.None}
	// One that has only its pod's limit is throttled by the pod's cgroup.
	if own != 0 || new(limit(pod, c, v1.ResourceMemory)).IsZero() {
		controls.High = n.high(request, cmp.Or(own, n.AllocatableMemory))
	}
	swaps := n.MemoryPolicy.LimitedSwap && pod.Status.QOSClass == v1.PodQOSBurstable && !podutil.IsCritical(pod)
	if swaps && request != own && request < n.Memory {
		controls.Swap = int64(float64(request) / float64(n.Memory) * float64(n.Swap))
	}
	return controls
}

// PodMemoryControls are those of a pod's cgroup with this request and limit, which is 0 if it has none.
func (n Node) PodMemoryControls(pod *v1.Pod, request, limit int64) units.MemoryControls {
	controls := units.MemoryControls{Protection: n.MemoryPolicy.Reservation.Protection(pod.Status.QOSClass, request), High: units.None}
	if pod.Spec.Resources != nil {
		controls.High = n.high(request, limit)
	}
	return controls
}

func (n Node) high(request, limit int64) int64 {
	const most = 1 << 60 // keeps the conversion in range
	page := int64(os.Getpagesize())
	high := int64(min(math.Floor(float64(request)+float64(limit-request)*n.MemoryPolicy.ThrottlingFactor), most)) / page * page
	if high <= request {
		return units.None
	}
	return high
}

// setMemoryControls leaves out the kernel's defaults, unless a value from before might stand.
func (n Node) setMemoryControls(r *runtimeapi.LinuxContainerResources, c units.MemoryControls, running bool) {
	if n.SwapAccounting {
		r.MemorySwapLimitInBytes = r.MemoryLimitInBytes // it counts memory and swap together
	}
	if !n.CgroupV2 {
		return
	}
	set := func(file string, value int64, wanted bool) {
		if wanted {
			r.Unified[file] = strconv.FormatInt(value, 10)
		}
	}
	if n.SwapAccounting && r.MemoryLimitInBytes > 0 {
		r.MemorySwapLimitInBytes += min(c.Swap, math.MaxInt64-r.MemoryLimitInBytes)
	}
	reserves := running && n.MemoryPolicy.Reservation != NoReservation
	set("memory.swap.max", c.Swap, n.SwapAccounting)
	set("memory.min", c.Min, reserves || c.Min > 0)
	set("memory.low", c.Low, reserves || c.Low > 0)
	set("memory.high", c.High, c.High != units.None)
	if running && c.High == units.None { // even with no policy: one that is left would throttle below a raised limit
		r.Unified["memory.high"] = "max"
	}
}
