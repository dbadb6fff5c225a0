package resources

import (
	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/cri/cgroup/units"
)

// Kernel says how a node turns sizes into cgroup values.
type Kernel struct {
	Unified  bool  // cgroup v2
	NoQuotas bool  // CPU limits are not enforced
	Period   int64 // of a CPU quota, in microseconds
	PageSize int64
	// MemoryRequests is true where cgroups hold values that follow a memory request.
	MemoryRequests bool
	// ExclusiveCPUs means that a container with whole CPUs has those to itself, and so no quota.
	ExclusiveCPUs bool
}

// Same reports whether two sizes come to the same values.
func (k Kernel) Same(s, t Size) bool {
	return s[CPU].Same(t[CPU]) && s[Memory].Bound() == t[Memory].Bound() && (!k.MemoryRequests || s[Memory].Same(t[Memory]))
}

// OfContainers is the Kernel for one pod's containers.
func (k Kernel) OfContainers(pod *v1.Pod) Kernel {
	k.ExclusiveCPUs = k.ExclusiveCPUs && Pinnable(pod)
	return k
}

// OfPod is the Kernel for their pod's cgroup, whose quota would throttle them all the same.
func (k Kernel) OfPod() Kernel {
	k.NoQuotas, k.ExclusiveCPUs = k.NoQuotas || k.ExclusiveCPUs, false
	return k
}

// HasQuota reports whether the CPU limit of a size is enforced by a quota.
func (k Kernel) HasQuota(s Size) bool { return !k.NoQuotas && (!k.ExclusiveCPUs || s.WholeCPUs() == 0) }

// CgroupValues is what the kernel holds for a cgroup, after everyone's rounding.
type CgroupValues struct {
	Weight int64 // cpu.shares on v1, cpu.weight on v2
	Quota  int64 // microseconds, or units.None
	Period int64 // microseconds
	Memory int64 // bytes, or units.None
}

// Of keeps the values of one resource.
func (g CgroupValues) Of(r Resource) CgroupValues { return CgroupValues{}.With(r, g) }

// With takes one resource's values from another reading.
func (g CgroupValues) With(r Resource, from CgroupValues) CgroupValues {
	if r == CPU {
		from.Memory = g.Memory
		return from
	}
	g.Memory = from.Memory
	return g
}

// Limits converts a size.
func (k Kernel) Limits(s Size) units.Limits {
	l := units.Limits{Shares: units.Shares(s[CPU].Request.value), Quota: units.None, Period: k.Period, Memory: units.None}
	if k.HasQuota(s) {
		l.Quota = units.Quota(s[CPU].Limit.value, k.Period)
	}
	if limit := s[Memory].Limit.value; limit != 0 {
		l.Memory = limit
	}
	return l
}

// Recorded names the size behind a runtime's record. Converting a size loses
// its spelling and some precision, so each figure is that of the first candidate
// which converts to it, and is worked out only if none does. No record has the
// memory request. It is the first candidate's, unless the limit is less, or the request
// of the candidate that has the limit: a lower request is written no later than its limit.
func (k Kernel) Recorded(l units.Limits, candidates ...Size) Size {
	return k.recognise(l, candidates, func(c units.Limits) units.Limits { return c })
}

// Read is Recorded for a cgroup, whose values systemd and the kernel may have
// rounded. On v2 the CPU request is the first candidate's too, since runtimes
// differ in how they make a weight of it.
func (k Kernel) Read(g CgroupValues, candidates ...Size) Size {
	l := units.Limits{Shares: g.Weight, Quota: g.Quota, Period: g.Period, Memory: g.Memory}
	if k.Unified {
		l.Shares = k.Limits(candidates[0]).Shares
	}
	return k.recognise(l, candidates, func(c units.Limits) units.Limits {
		if step := max(k.Period/100, 1); c.Quota > 0 && c.Quota != l.Quota {
			c.Quota = (c.Quota + step - 1) / step * step
		}
		if c.Memory > 0 {
			c.Memory -= c.Memory % k.PageSize
		}
		return c
	})
}

func (k Kernel) recognise(l units.Limits, candidates []Size, round func(units.Limits) units.Limits) Size {
	var s Size
	s[CPU].Request = Exactly((l.Shares*1000 + 1023) / 1024)
	if l.Shares == units.MinShares { // any smaller request has these too
		s[CPU].Request = Exactly(1)
	}
	if l.Quota > 0 && l.Period > 0 {
		s[CPU].Limit = Exactly(l.Quota * 1000 / l.Period)
	}
	s[Memory] = RequestLimit{candidates[0][Memory].Request, Exactly(min(max(l.Memory, 0), most))}
	for i := len(candidates) - 1; i >= 0; i-- {
		c := candidates[i]
		made := round(k.Limits(c))
		if made.Shares == l.Shares {
			s[CPU].Request = c[CPU].Request
		}
		if max(made.Quota, 0) == max(l.Quota, 0) {
			s[CPU].Limit = c[CPU].Limit
		}
		if max(made.Memory, 0) == max(l.Memory, 0) {
			s[Memory].Limit = c[Memory].Limit
			if s[Memory].Request = candidates[0][Memory].Request; c[Memory].Request.value < s[Memory].Request.value {
				s[Memory].Request = c[Memory].Request
			}
		}
	}
	if k.ExclusiveCPUs && l.Quota <= 0 { // the pod is Guaranteed
		s[CPU].Limit = s[CPU].Request
	}
	if s[Memory].Request.value-k.PageSize > s[Memory].Bound() {
		s[Memory].Request = s[Memory].Limit
	}
	return s
}

// Headroom is how much of a new memory limit must be free when it is written.
// The runtime takes a few MiB of a container's memory to start any command in it.
func Headroom(limit int64) int64 { return min(4<<20, limit/4) }
