package policy

import (
	"time"

	"github.com/resizelet/resizelet/actors/core/api/autosizeapi"
	"github.com/resizelet/resizelet/actors/core/resources"
)

type size = autosizeapi.Size

const mebibyte = 1 << 20

// unit is what amounts are rounded to.
func unit(r resources.Resource) int64 {
	if r == resources.CPU {
		return 10 // systemd keeps no finer quota
	}
	return mebibyte
}

func roundUp(r resources.Resource, n int64) int64 { return (n + unit(r) - 1) / unit(r) * unit(r) }

// suiting is the amount that suits a peak of usage. For memory it lies far enough above
// the peak for the threshold to do so too.
func suiting(r resources.Resource, peak int64) int64 {
	least := int64(1)
	if r == resources.Memory {
		least = min(64*mebibyte, peak/2+8*mebibyte)
	}
	return roundUp(r, peak+max(peak*15/100, least))
}

// limitFactor is how far above its request the memory limit of a container stays, if the
// two differ. Such a limit takes no room on the node, so little is won by a lower one.
const limitFactor = 2

func atLeast(a, b size) size {
	return size{Request: max(a.Request, b.Request), Limit: max(a.Limit, b.Limit)}
}

// shape brings a wish within bounds, and into the form of the current size. No request or
// limit is added, and two that differ go on differing, which keeps the QoS class.
func shape(r resources.Resource, current, wish size, b autosizeapi.Bounds) size {
	clamp := func(n int64) int64 { return min(max(n, b.Min, 1), b.Max) }
	s := size{Request: clamp(wish.Request), Limit: clamp(wish.Limit)}
	keepRequest := b.KeepRequest || current.Request == 0
	if keepRequest {
		s.Request = current.Request
	}
	switch {
	case current.Limit == 0:
		s.Limit = 0
	case current.Request == current.Limit && !keepRequest:
		s.Limit = max(s.Request, s.Limit)
		s.Request = s.Limit
	case s.Request < s.Limit:
	case keepRequest || s.Limit <= unit(r):
		return current
	default:
		s.Request = max(s.Limit-unit(r), min(current.Request, s.Limit-1))
	}
	return s
}

// sizing is a Situation for one resource, at one moment.
type sizing struct {
	now      time.Time
	window   time.Duration
	resource resources.Resource
	bounds   autosizeapi.Bounds

	desired, allocated, actuated size
	progress                     Progress
	state                        State
	room                         int64
	grid                         grid

	guaranteed, recommend, restarts, refused bool
}

// managed reports whether the Autosizer has a say in the resource.
func (z sizing) managed() bool {
	return z.bounds.Max != 0 && z.desired != size{} && (!z.guaranteed || !z.bounds.KeepRequest)
}

// shape is the function of that name, on the grid.
func (z sizing) shape(current, wish size, b autosizeapi.Bounds) size {
	return z.grid.fit(current, shape(z.resource, current, wish, b), b.Min, b.Max)
}

// deferred reports whether a higher request waits for room.
func (z sizing) deferred() bool {
	return z.progress == Deferred && z.desired.Request > z.allocated.Request
}

// canRaiseLimit reports whether a higher limit is on its way, or could be had in place.
func (z sizing) canRaiseLimit() bool {
	if !z.managed() || z.recommend || z.restarts || z.refused || z.desired.Limit == 0 {
		return false
	}
	if z.guaranteed && (z.deferred() || z.room < unit(z.resource) && z.actuated.Limit >= z.desired.Limit) {
		return false
	}
	return z.actuated.Limit < z.bounds.Max
}

// withinRoom cuts a size down to what the node can grant. A Guaranteed container takes
// what there is. Any other raises its limit alone, which is always granted.
func (z sizing) withinRoom(s size) size {
	most := z.allocated.Request + z.room
	switch {
	case s.Request <= max(most, z.desired.Request):
	case z.guaranteed:
		least := z.desired.Request
		most = max(least, most-most%unit(z.resource))
		s = z.grid.fit(size{Request: least, Limit: least}, size{Request: most, Limit: most}, least, most)
	default:
		s.Request = z.desired.Request
	}
	return s
}
