package policy

import (
	"testing"
	"time"

	"github.com/resizelet/resizelet/actors/core/api/autosizeapi"
)

func guaranteedWorld(t *testing.T) *checked {
	return check(t, "Guaranteed", newWorld(pair(200, 200), pair(256*mi, 256*mi)))
}

func burstableWorld(t *testing.T) *checked {
	return check(t, "Burstable", newWorld(pair(100, 1000), pair(128*mi, 256*mi)))
}

func TestOnlyThrashingGrowsForPageCache(t *testing.T) {
	c := guaranteedWorld(t)
	c.cache = 500 * mi
	c.run(window * 9 / 10)
	c.want(c.generation == 0, "no resize for page cache")
	c.refaults = 50 * mi
	c.run(window * 9 / 10)
	c.want(c.causes[autosizeapi.Thrashing] == 2 && c.limit(memAt) == 576*mi, "two raises by half, which end the thrashing")
}

func TestAClimbTakesFewSteps(t *testing.T) {
	for _, speed := range []int64{2 * mi, 20 * mi, 100 * mi} {
		c := guaranteedWorld(t)
		c.demand, c.speed = 1024*mi, speed
		c.run(time.Duration(1024*mi/speed+1) * time.Second)
		c.want(c.kills == 0 && c.causes[autosizeapi.MemoryGrowth] <= 12 && c.limit(memAt) < 1600*mi, "a climb to 1Gi in a dozen steps, ending near it")
	}
}

func TestAKillDoublesTheLimit(t *testing.T) {
	c := guaranteedWorld(t)
	c.s.Restarts.Memory, c.demand = true, 250*mi
	c.run(10 * time.Second)
	c.want(c.generation == 0 && c.last.Report.Memory.Blocked == autosizeapi.NeedsRestart, "no restart ahead of a kill")
	c.demand = 300 * mi
	c.run(10 * time.Second)
	c.want(c.kills == 1 && c.limit(memAt) == 512*mi && c.last.Report.Memory.Target == 512*mi, "one kill, and twice the limit")
}

func TestWhatBlocksGrowthIsNamed(t *testing.T) {
	for obstacle, block := range map[autosizeapi.Obstacle]func(*checked){
		autosizeapi.AtCeiling: func(c *checked) { c.s.Settings.Memory.Max = 256 * mi },
		autosizeapi.NodeFull:  func(c *checked) { c.free[memAt] = 0 },
		autosizeapi.Refused:   func(c *checked) { c.quota[memAt] = 256 * mi },
	} {
		c := guaranteedWorld(t)
		block(c)
		c.unified, c.demand = true, 240*mi
		c.run(7 * time.Second)
		c.want(c.last.Report.Memory.Blocked == obstacle && c.high == 0 && c.used == c.demand, string(obstacle)+", and no brake")
	}
}

func TestARefusalIsFollowedByASmallerNeed(t *testing.T) {
	c := guaranteedWorld(t)
	c.quota[memAt], c.demand = 320*mi, 230*mi
	c.run(5 * time.Second)
	c.want(c.limit(memAt) > 256*mi, "a raise within the quota")
}

func TestOnAFullNodeTheLimitGrowsAlone(t *testing.T) {
	c := check(t, "Burstable", newWorld(pair(100, 1000), pair(256*mi, 256*mi)))
	c.latency, c.demand = tick, 400*mi
	for !c.published.HasNeed() {
		c.run(tick)
	}
	request := c.s.Allocated[memAt].Request
	c.free[memAt] = 0 // after the need was written
	c.run(10 * time.Second)
	c.want(c.causes[autosizeapi.Withdrawn] == 1 && c.s.Desired[memAt].Request.Value() == request.Value() && c.used == c.demand && c.kills == 0, "the deferred request taken back")
}

func TestMemoryQoSIsOutgrown(t *testing.T) {
	c := burstableWorld(t)
	c.unified, c.qosHigh, c.demand = true, 180*mi, 190*mi
	c.run(3 * time.Second)
	c.want(c.causes[autosizeapi.MemoryGrowth] > 0, "a raise at a memory.high below the threshold")
}

func TestSizesComeDownSlowly(t *testing.T) {
	c := check(t, "large", newWorld(pair(2000, 2000), pair(2048*mi, 2048*mi)))
	c.demand = 400 * mi
	c.run(window - time.Second)
	c.want(c.generation == 0 && c.last.Report.Memory.Target == 0, "no shrink or target within a window")
	c.run(window / 6)
	c.want(c.limit(memAt) == 1024*mi && c.limit(cpuAt) == 1000, "half")
	c.restartDaemon()
	c.run(window - time.Second)
	c.want(c.limit(memAt) == 1024*mi && c.last.Report.Memory.Target == 464*mi, "the target kept, and a whole window after a restart")
	c.run(2 * window)
	c.want(c.limit(memAt) == 512*mi && c.limit(cpuAt) == 50, "within a tenth of the target, or at minAllowed")
}

func TestTheStepToMinAllowedMayBeSmall(t *testing.T) {
	c := check(t, "nearly least", newWorld(pair(54, 54), pair(256*mi, 256*mi)))
	c.run(2 * window)
	c.want(c.limit(cpuAt) == 50, "minAllowed")
}

func TestAHeldShrinkIsWithdrawn(t *testing.T) {
	c := check(t, "large", newWorld(pair(50, 50), pair(1024*mi, 1024*mi)))
	c.latency = 900 * time.Millisecond
	for !c.published.HasNeed() {
		c.run(tick)
	}
	c.run(c.latency)
	c.demand, c.speed = 700*mi, 100_000*mi
	c.run(window * 3 / 2)
	c.want(c.causes[autosizeapi.Withdrawn] == 1 && c.limit(memAt) >= 1024*mi && c.s.Desired == c.s.Actuated && c.kills == 0, "the old size back")
}

func TestCPUFollowsThrottlingAndPressure(t *testing.T) {
	c := guaranteedWorld(t)
	c.cpuDemand = 1000
	c.run(40 * time.Second)
	c.want(c.limit(cpuAt) == 1200 && c.causes[autosizeapi.Throttled] == 3, "200m doubled twice and raised by half")

	c = check(t, "no limit", newWorld(pair(200, 0), pair(256*mi, 256*mi)))
	c.cpuDemand, c.contended = 1000, true
	c.run(50 * time.Second)
	c.want(c.s.Actuated[cpuAt].Request.Value() >= 1000 && c.causes[autosizeapi.CPUPressure] > 0, "a request that ends the waiting")
}

func TestStartupCPU(t *testing.T) {
	for _, c := range []*checked{guaranteedWorld(t), burstableWorld(t)} {
		before := c.s.Desired[cpuAt]
		c.s.Settings.CPU, c.s.Settings.StartupCPU = autosizeapi.Bounds{}, 3000
		for _, startup := range []time.Duration{5 * time.Second, 20 * time.Millisecond, 5 * time.Second} { // the second is over before its patch
			c.startup = startup
			if c.run(time.Second); startup > time.Second {
				c.want(c.limit(cpuAt) == 3000, "a boost")
				c.restartDaemon()
			}
			c.run(5 * time.Second)
			c.want(c.s.Actuated[cpuAt].Same(before), "the old size once it is ready")
			c.stop()
			c.run(2*time.Second - tick)
			c.want(c.s.Desired[cpuAt].Same(before), "no boost while it is down")
		}
	}
}

func TestABoostEndsWithinBounds(t *testing.T) {
	c := guaranteedWorld(t)
	c.s.Settings.CPU.Min, c.s.Settings.StartupCPU, c.startup = 300, 3000, time.Second
	c.run(2 * time.Second)
	c.want(c.limit(cpuAt) == 300 && c.causes[autosizeapi.StartupOver] == 1 && c.causes[autosizeapi.OutOfBounds] == 0, "minAllowed in one step")
}

func TestTheStaticCPUPolicyKeepsItsSides(t *testing.T) {
	for _, want := range []struct{ step, start, boosted, busy, idle int64 }{
		{step: 1000, start: 2000, boosted: 7000, busy: 5000, idle: 1000},
		{step: 2000, start: 2000, boosted: 6000, busy: 4000, idle: 2000},
		{step: 2000, start: 500, boosted: 6990, busy: 5500, idle: 300},
	} {
		c := check(t, "static", newWorld(pair(want.start, want.start), pair(256*mi, 256*mi)))
		c.s.CPUStep, c.s.Settings.CPU, c.s.Settings.StartupCPU, c.startup = want.step, autosizeapi.Bounds{Min: 300, Max: 5500}, 7000, 2*time.Second
		exclusive := want.start%1000 == 0
		c.decided = func(d Decision) {
			c.invariants(d)
			cpu := c.s.Desired[cpuAt].Request.Value()
			c.want(exclusive && cpu%want.step == 0 && d.Report.CPUStep == want.step || !exclusive && cpu%1000 != 0 && d.Report.CPUStep == 0, "its kind of CPUs kept")
		}
		c.noQuota = exclusive
		c.run(time.Second)
		c.want(c.limit(cpuAt) == want.boosted, "the most of startupCPU")
		c.cpuDemand = 9000
		c.run(2 * window)
		c.want(c.limit(cpuAt) == want.busy && c.last.Report.CPU.Blocked == autosizeapi.AtCeiling, "the most within maxAllowed")
		c.cpuDemand = 5
		c.run(12 * window)
		c.want(c.limit(cpuAt) == want.idle, "the least within minAllowed")
	}
}
