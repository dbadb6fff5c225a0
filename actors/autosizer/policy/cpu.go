package policy

import (
	"time"

	"github.com/resizelet/resizelet/actors/core/api/autosizeapi"
	"github.com/resizelet/resizelet/actors/core/resources"
)

// Shares of the time between two samples.
const (
	someThrottling  = 0.01 // keeps a size from coming down
	muchThrottling  = 0.1  // raises the limit by half
	heavyThrottling = 0.5  // doubles it
	muchWaiting     = 0.2  // raises the request by half, if it is used
)

type cpu struct {
	track
	// average smooths usage over a sixtieth of the window. A request need not cover every burst.
	average float64
	// last is the newest period, until a decision has used it.
	last *cpuPeriod
}

type cpuPeriod struct {
	from               time.Time
	throttled, waiting float64
}

func (c *cpu) count(from, now time.Time, before, after Sample, window time.Duration) {
	elapsed := now.Sub(from)
	share := func(d time.Duration) float64 { return max(d.Seconds()/elapsed.Seconds(), 0) }
	usage := 1000 * share(after.CPU-before.CPU)
	c.average += (usage - c.average) * min(elapsed.Seconds()/(window/60).Seconds(), 1)
	c.usage = int64(usage)
	c.see(now, int64(c.average), window)
	throttled := after.Throttled - before.Throttled
	c.last = &cpuPeriod{from: from, throttled: share(throttled), waiting: share(after.Waiting - before.Waiting - throttled)}
}

// decide grows by a factor, since usage at the limit hides the demand.
func (c *cpu) decide(z sizing) autosizeapi.ResourceReport {
	c.noteSize(z)
	if p, now := c.last, z.desired; p != nil && !p.from.Before(c.resizedAt) {
		byHalf := func(n int64) int64 { return roundUp(resources.CPU, n+n/2) }
		switch {
		case z.grid.step != 0 && c.usage >= now.Request*9/10: // exclusive CPUs have no quota to be throttled by
			c.short(z.now, autosizeapi.CPUPressure, size{Request: now.Request + max(z.grid.step, now.Request/4)}, shortageLasts)
		case now.Limit > 0 && p.throttled >= heavyThrottling:
			c.short(z.now, autosizeapi.Throttled, size{Limit: roundUp(resources.CPU, 2*now.Limit)}, shortageLasts)
		case now.Limit > 0 && p.throttled >= muchThrottling:
			c.short(z.now, autosizeapi.Throttled, size{Limit: byHalf(now.Limit)}, shortageLasts)
		case now.Request > 0 && !z.bounds.KeepRequest && p.waiting >= muchWaiting && c.usage >= now.Request*4/5:
			want := size{Request: byHalf(now.Request)}
			if now.Limit > now.Request && want.Request >= now.Limit {
				want.Limit = byHalf(now.Limit)
			}
			c.short(z.now, autosizeapi.CPUPressure, want, shortageLasts)
		case now.Request == now.Limit && p.throttled >= someThrottling:
			c.shortAt = z.now
		}
	}
	c.last = nil
	return c.need(z, c.report(z, 0))
}
