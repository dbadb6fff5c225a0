// Package units turns requests and limits into the numbers that the kernel
// takes. It imports nothing, so that pure code can use it.
package units

// None stands for "no limit" in a quota or a memory limit, here as in CRI.
const None = -1

// DefaultPeriod is the kernel's CFS period, in microseconds.
const DefaultPeriod = 100_000

// The range of cpu.shares.
const (
	MinShares = 2
	MaxShares = 262_144
)

// The range of a CFS quota, in microseconds.
const (
	minQuota = 1000
	maxQuota = 1<<44 - 1
)

// Limits are the values of one cgroup that a resize changes.
type Limits struct {
	Shares int64 // always in v1's unit
	Quota  int64 // microseconds per period, or None; zero is read as None
	Period int64 // microseconds; zero is read as DefaultPeriod
	Memory int64 // bytes, or None; zero is read as None
}

// Shares converts a CPU request.
func Shares(millicores int64) int64 {
	return min(max(min(max(millicores, 0), MaxShares)*1024/1000, MinShares), MaxShares)
}

// Quota converts a CPU limit to microseconds per period. No limit gives None.
func Quota(millicores, period int64) int64 {
	if millicores <= 0 {
		return None
	}
	if period <= 0 {
		period = DefaultPeriod
	}
	if millicores > maxQuota*1000/period {
		return maxQuota
	}
	return max(millicores*period/1000, minQuota)
}

// Weight converts shares to the cpu.weight of a pod or a QoS cgroup. A container's
// weight is the runtime's business, and runtimes differ.
func Weight(shares int64) int64 {
	return 1 + (min(max(shares, MinShares), MaxShares)-MinShares)*9999/(MaxShares-MinShares)
}

// The oom_score_adj of containers whose request does not matter.
const (
	GuaranteedOOMScore = -997 // node-critical pods too
	BestEffortOOMScore = 1000
)

// BurstableOOMScore is the oom_score_adj for a memory request on a node with
// the given memory. It keeps the container between the two other classes.
func BurstableOOMScore(request, capacity int64) int {
	const lowest, highest = 1000 + GuaranteedOOMScore, BestEffortOOMScore - 1
	switch {
	case request <= 0 || capacity <= 0:
		return highest
	case request >= capacity:
		return lowest
	}
	return int(min(max(1000-1000*request/capacity, lowest), highest))
}
