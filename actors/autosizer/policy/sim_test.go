package policy

import (
	"fmt"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/resizelet/resizelet/actors/core/api/autosizeapi"
	"github.com/resizelet/resizelet/actors/core/resources"
)

// forSeeds runs a story for each seed. SEEDS changes how many there are.
func forSeeds(t *testing.T, story func(*checked, *rand.Rand)) {
	t.Parallel()
	seeds, err := strconv.ParseUint(os.Getenv("SEEDS"), 10, 64)
	if err != nil {
		seeds = 20
	}
	for seed := range seeds {
		random := rand.New(rand.NewPCG(seed, 0))
		story(check(t, fmt.Sprint("seed ", seed), drawWorld(random)), random)
	}
}

// checked is a world whose every decision is held against the invariants.
type checked struct {
	*world
	t    *testing.T
	name string

	guaranteed bool
	heldSince  time.Time
	heldLimit  int64
}

func check(t *testing.T, name string, w *world) *checked {
	c := &checked{world: w, t: t, name: name, guaranteed: w.s.Guaranteed}
	w.decided = c.invariants
	return c
}

func (c *checked) want(holds bool, what string) {
	if !holds {
		c.t.Helper()
		c.t.Fatalf("%s: want %s\nat %s, using %dMi: %s\n%+v\n%+v\n%s", c.name, what, c.now.UTC().Format("04:05.00"), c.used/mi, c.s.Desired,
			c.s.Settings, c.last, strings.Join(c.trace[max(len(c.trace)-20, 0):], "\n"))
	}
}

func (c *checked) invariants(d Decision) {
	s, guaranteed := c.s, true
	for _, r := range resources.All {
		report, bounds, desired := *d.Report.Of(r), *s.Settings.Of(r), autosizeapi.SizeOf(s.Desired[r])
		guaranteed = guaranteed && desired.Request == desired.Limit
		need := report.Need
		if report.Cause == "" {
			continue
		}
		c.want(!s.Recommend, "no need in mode Recommend")
		c.want(need != desired, "a need that changes something")
		c.want((need.Limit == 0) == (desired.Limit == 0) && need.Request > 0, "no request or limit added or removed")
		c.want(need.Limit == 0 || need.Request <= need.Limit, "a request within its limit")
		c.want(need.Request <= max(desired.Request, s.Allocated[r].Request.Value()+s.Room[r]), "a request that fits the node")
		c.want(!bounds.KeepRequest || need.Request == desired.Request, "a request that an HPA reads left alone")
		c.want(!*s.Restarts.Of(r) || report.Cause == autosizeapi.OOMKilled || report.Cause == autosizeapi.Withdrawn, "no restart but after a kill")
		switch report.Cause {
		case autosizeapi.Startup:
			c.want(s.State != Ready && max(need.Request, need.Limit) <= max(s.Settings.StartupCPU, bounds.Max), "a boost only before Ready, up to startupCPU")
		case autosizeapi.StartupOver:
			c.want(s.State == Ready && need == d.Report.Unboosted, "a boost that ends at Ready, with the size from before")
		case autosizeapi.Unused:
			c.want(need.Request >= desired.Request/2 && need.Request >= bounds.Min && (r == cpuAt || need.Limit == 0 || Threshold(need.Limit) > report.Peak),
				"a shrink by half at most, that leaves room for the peak")
		default:
			c.want(max(need.Request, need.Limit) <= bounds.Max, "a need within maxAllowed")
		}
	}
	c.want(guaranteed == c.guaranteed, "the QoS class kept")

	limit := c.limit(memAt)
	c.want(d.Brake == 0 || !s.Recommend && s.Refused.Memory == "" && limit < s.Settings.Memory.Max && d.Brake > Threshold(limit),
		"a brake only above the threshold, and while a raise can be had")
	held := c.high != 0 && c.used > c.high
	if !held || limit != c.heldLimit {
		c.heldSince, c.heldLimit = c.now, 0
	}
	if held {
		c.heldLimit = limit
	}
	c.want(c.now.Sub(c.heldSince) <= BrakeTime, "the brake off in time")
}

// converge ends all faults, and demands a size that fits and stays.
func (c *checked) converge() {
	c.controllerAway, c.contended, c.cache, c.quota = false, false, 0, resources.Requests{1 << 40, 1 << 40}
	c.free, c.demand, c.speed, c.cpuDemand = resources.Requests{64_000, 64 << 30}, 300*mi, 20*mi, 300
	c.run(22 * window) // the longest window, and four halvings
	generation := c.generation
	c.run(window)
	s := c.s
	c.want(s.Recommend || c.generation == generation && !c.published.HasNeed() && s.Desired == s.Actuated && s.State == Ready, "a size that stays")
	if s.Recommend || s.Restarts != (autosizeapi.ByResource[bool]{}) {
		return
	}
	c.want(c.used == c.demand && c.used < Threshold(s.Desired[memAt].Bound()), "room for its memory")
	c.want(s.Desired[memAt].Request.Value() < c.demand*3/2, "a memory request near its usage")
	if !s.Settings.CPU.KeepRequest {
		c.want(s.Desired[cpuAt].Request.Value() < c.cpuDemand*3/2 && s.Desired[cpuAt].Bound() > c.cpuDemand*4/5, "CPU near its usage")
	}
}

func TestFaultsBreakNoInvariant(t *testing.T) {
	forSeeds(t, func(c *checked, random *rand.Rand) {
		c.s.Recommend, c.s.Settings.CPU.KeepRequest = random.IntN(10) == 0, random.IntN(6) == 0
		c.s.Restarts.CPU, c.s.Restarts.Memory = random.IntN(10) == 0, random.IntN(10) == 0
		for range 30 {
			switch random.IntN(12) {
			case 0, 1, 2:
				c.demand, c.speed = (20+random.Int64N(1+random.Int64N(6000)))*mi, mi<<random.IntN(12)
			case 3, 4:
				c.cpuDemand, c.contended = random.Int64N(5000), random.IntN(3) == 0
			case 5:
				c.controllerAway = !c.controllerAway
			case 6:
				c.quota = resources.Requests{random.Int64N(8000), random.Int64N(8192) * mi}
			case 7:
				c.free = resources.Requests{random.Int64N(3) * 500, random.Int64N(3) * 300 * mi}
			case 8:
				c.restartDaemon()
				c.heldLimit = 0 // the brake was off meanwhile
			case 9:
				c.logf("it crashes")
				c.stop()
			case 10:
				c.cache, c.refaults = random.Int64N(2048)*mi, random.Int64N(2)*100*mi
			case 11:
				c.latency = 10 * time.Millisecond << random.IntN(9)
			}
			c.run(10 * time.Millisecond << random.IntN(14))
		}
		c.converge()
	})
}

// Without a brake the climb must be one that a raise can outrun.
func TestNoKillBelowTheCeiling(t *testing.T) {
	forSeeds(t, func(c *checked, random *rand.Rand) {
		if c.unified {
			c.latency = time.Duration(random.IntN(1800)) * time.Millisecond
		}
		for range 20 {
			c.demand, c.speed, c.cache = (20+random.Int64N(3500))*mi, (1+random.Int64N(100))*mi, random.Int64N(2)*random.Int64N(1024)*mi
			if c.unified {
				c.speed <<= random.IntN(6)
			}
			c.run(time.Second << random.IntN(8))
			c.want(c.kills == 0, "no kill")
		}
	})
}
