package usage

import (
	"errors"

	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/cri/cgroup"
	"github.com/resizelet/resizelet/cri/cgroup/units"
)

// ErrUnverified means that a limit fits now, and must be verified over time first.
var ErrUnverified = errors.New("usage has been above the new limit")

// IsShrink reports whether writing limit would lower the kernel's current one,
// which is in whole pages.
func IsShrink(current, limit, pageSize int64) bool {
	return limit != units.None && (current == units.None || limit-limit%pageSize < current)
}

// CheckShrink is the last check before a memory limit is lowered. It fails as Check
// does, or with ErrUnverified if the peak does not fit and no window of samples has
// verified the limit. It is pure, and the simulator calls it too.
func CheckShrink(m cgroup.Memory, limit int64, verified bool) error {
	if err := Check(m, limit, 0); err != nil || verified || PeakFits(m, limit) {
		return err
	}
	return ErrUnverified
}

// Check returns a *cgroup.InUseError unless the memory in use leaves headroom
// under the limit. Up to unreclaimed bytes of page cache count as in use.
func Check(m cgroup.Memory, limit, unreclaimed int64) error {
	used := m.Unreclaimable + min(unreclaimed, max(m.Usage-m.Unreclaimable, 0))
	if used > limit-resources.Headroom(limit) {
		return &cgroup.InUseError{Limit: limit, Usage: used}
	}
	return nil
}

// PeakFits reports whether usage has always left headroom under the limit.
func PeakFits(m cgroup.Memory, limit int64) bool {
	return m.Peak != units.None && m.Peak <= limit-resources.Headroom(limit)
}
