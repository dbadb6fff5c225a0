package policy

import (
	"time"

	"github.com/resizelet/resizelet/actors/core/api/autosizeapi"
)

// boost applies startupCPU. While it lasts nothing else sizes the CPU, or learns from it.
type boost struct {
	on bool
	// from is the size to return to, and to the last that was asked for.
	from, to size
	endedAt  time.Time
}

func (b *boost) restore(unboosted size) { b.on, b.from = unboosted != size{}, unboosted }

// unboosted is the container's own size, given the desired one.
func (b *boost) unboosted(desired size) size {
	if b.on {
		return b.from
	}
	return desired
}

// affects reports whether there has been a boost since a moment.
func (b *boost) affects(since time.Time) bool { return b.on || since.Before(b.endedAt) }

// forget is for when the size is about to change for another cause.
func (b *boost) forget() { b.to = size{} }

// decide reports false if there is no boost to begin, keep or end.
func (b *boost) decide(z sizing, t *track, startupCPU int64) (autosizeapi.ResourceReport, bool) {
	possible := !z.recommend && !z.restarts && z.desired != size{}
	wanted := startupCPU > 0 && z.state != Ready && (!z.guaranteed || !z.bounds.KeepRequest)
	switch {
	case !possible:
		return autosizeapi.ResourceReport{}, false
	case b.on:
	case wanted && z.state == Starting:
		b.on, b.from = true, z.desired
	case z.desired == b.to: // the container was ready before the patch arrived
		b.on = true
	default:
		return autosizeapi.ResourceReport{}, false
	}
	if z.managed() {
		b.from = z.shape(b.from, b.from, z.bounds)
	}
	need, cause := b.from, autosizeapi.StartupOver
	if wanted {
		wish := atLeast(b.from, size{Request: startupCPU, Limit: startupCPU})
		bounds := autosizeapi.Bounds{Max: max(wish.Request, wish.Limit), KeepRequest: z.bounds.KeepRequest}
		need, cause = t.withinRoom(z, z.shape(b.from, wish, bounds)), autosizeapi.Startup
	} else if z.desired == b.from {
		b.on, b.endedAt = false, z.now
		return autosizeapi.ResourceReport{}, false
	}
	unboosted := z
	unboosted.desired = b.from
	r := t.report(unboosted, 0)
	if need != z.desired {
		r.Need, r.Cause = need, cause
	}
	if wanted && need != b.from {
		b.to = need
	}
	return r, true
}
