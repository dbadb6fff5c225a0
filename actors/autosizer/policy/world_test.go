package policy

import (
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/resizelet/resizelet/actors/core/api/autosizeapi"
	"github.com/resizelet/resizelet/actors/core/resources"
)

const (
	mi     = mebibyte
	tick   = 10 * time.Millisecond
	window = time.Minute
	cpuAt  = resources.CPU
	memAt  = resources.Memory
)

// world is one container with its kernel, node and controller, on a clock of its own.
type world struct {
	now    time.Time
	policy Container
	s      Situation
	trace  []string
	// decided is called after each decision.
	decided func(Decision)

	// The program takes memory at speed until it has its demand. All are in bytes, a second or not.
	demand, speed, used, cache, refaults int64
	cpuDemand                            int64
	contended                            bool // it gets no more CPU than its request
	noQuota                              bool // it has exclusive CPUs
	startup                              time.Duration
	startedAt                            time.Time
	counters                             Sample
	kills                                int

	unified          bool
	high, qosHigh    int64
	free             resources.Requests
	quota            resources.Requests // the controller refuses limits above it
	latency          time.Duration      // from a report to its patch
	controllerAway   bool
	last             Decision
	published        autosizeapi.Report
	publishedAt, due time.Time
	shrinkAt         time.Time
	generation       int64
	causes           map[autosizeapi.Cause]int
}

func pair(request, limit int64) resources.RequestLimit {
	return size{Request: request, Limit: limit}.Onto(resources.RequestLimit{})
}

func newWorld(cpu, memory resources.RequestLimit) *world {
	start := resources.Size{cpu, memory}
	w := &world{
		now: time.Unix(1e9, 0), policy: Container{Window: window}, decided: func(Decision) {}, causes: map[autosizeapi.Cause]int{},
		demand: 20 * mi, speed: 100 * mi, cpuDemand: 5, latency: 50 * time.Millisecond,
		free: resources.Requests{64_000, 64 << 30}, quota: resources.Requests{1 << 40, 1 << 40},
		s: Situation{
			Desired: start, Allocated: start, Actuated: start, State: Starting,
			Guaranteed: cpu.Request.Value() == cpu.Limit.Value() && memory.Request.Value() == memory.Limit.Value(),
		},
	}
	w.startedAt = w.now
	w.s.Settings.CPU, w.s.Settings.Memory = autosizeapi.Bounds{Min: 50, Max: 4000}, autosizeapi.Bounds{Min: 64 * mi, Max: 4096 * mi}
	return w
}

func (w *world) logf(format string, args ...fmt.Stringer) {
	line := w.now.UTC().Format("04:05.00 ") + format
	for _, a := range args {
		line += " " + a.String()
	}
	w.trace = append(w.trace, line)
}

func (w *world) limit(r resources.Resource) int64 { return w.s.Actuated[r].Limit.Value() }

func (w *world) run(d time.Duration) {
	for end := w.now.Add(d); w.now.Before(end); w.now = w.now.Add(tick) {
		woken := w.program()
		if changed := w.cluster(); changed || woken || !w.now.Before(w.due) {
			w.step()
		}
	}
}

// program runs the container for a tick, and reports whether anything wakes the node.
func (w *world) program() (woken bool) {
	if w.s.State == Down {
		return false
	}
	if w.s.State == Starting && w.now.Sub(w.startedAt) >= w.startup {
		w.s.State, woken = Ready, true
	}
	got := min(w.cpuDemand, w.s.Actuated[cpuAt].Bound())
	if !w.noQuota {
		w.counters.Throttled += tick * time.Duration(w.cpuDemand-got) / time.Duration(max(w.cpuDemand, 1))
	}
	if request := w.s.Actuated[cpuAt].Request.Value(); w.contended && got > request {
		got, w.counters.Waiting = request, w.counters.Waiting+tick/2
	}
	w.counters.CPU += tick * time.Duration(got) / 1000

	before, limit, high := w.used, w.limit(memAt), w.effectiveHigh()
	w.used = min(w.demand, before+w.speed/100)
	if high > 0 && w.used > high {
		w.used, woken = min(w.used, max(before, high)+2*mi/100), true
	}
	if limit > 0 && w.used > limit {
		w.kills++
		w.logf("killed")
		w.policy.Killed(w.now, limit)
		w.stop()
		return true
	}
	if limit > 0 && w.used+w.cache > limit {
		w.counters.Refaulted += w.refaults / 100
		woken = woken || w.used > before
	}
	if !w.unified && w.used > before {
		for _, level := range WakeAt(limit) {
			woken = woken || before+w.cache < level && level <= w.used+w.cache
		}
	}
	return woken
}

func (w *world) effectiveHigh() int64 {
	if w.high == 0 || w.qosHigh != 0 && w.qosHigh < w.high {
		return w.qosHigh
	}
	return w.high
}

func (w *world) stop() {
	w.s.State, w.used, w.high, w.startedAt = Down, 0, 0, w.now.Add(2*time.Second)
	w.policy.Started()
}

// cluster is the controller and the node's side of a resize. It reports whether the pod has changed.
func (w *world) cluster() bool {
	before := w.s
	if w.published.Generation == w.generation && w.now.Sub(w.publishedAt) >= w.latency && !w.controllerAway {
		report := w.published.Containers["main"]
		for _, r := range resources.All {
			switch need := report.Of(r); {
			case need.Need.Limit > max(w.quota[r], w.s.Desired[r].Limit.Value()):
				*w.s.Refused.Of(r) = "exceeded quota"
			case need.Cause != "":
				w.causes[need.Cause]++
				w.s.Desired[r] = need.Need.Onto(w.s.Desired[r])
				w.logf(string(need.Cause), w.s.Desired)
				fallthrough
			default:
				*w.s.Refused.Of(r) = ""
			}
		}
		if w.s.Desired != before.Desired {
			w.generation++
			w.shrinkAt = w.now.Add(time.Second)
		}
	}
	w.actuate()
	if w.s.State == Down && (!w.now.Before(w.startedAt) || w.s.Allocated[memAt] != before.Allocated[memAt]) {
		w.s.State, w.startedAt, w.counters = Starting, w.now, Sample{}
	}
	return w.s != before
}

func (w *world) actuate() {
	s := &w.s
	more := s.Desired.Requests().Minus(s.Allocated.Requests())
	if s.Progress = Deferred; more.Within(w.free) {
		s.Progress, s.Allocated, w.free = Moving, s.Desired, w.free.Minus(more)
	}
	s.Actuated[cpuAt] = s.Allocated[cpuAt]
	switch limit := s.Allocated[memAt].Bound(); {
	case limit >= s.Actuated[memAt].Bound(), w.used < limit && !w.now.Before(w.shrinkAt):
		s.Actuated[memAt] = s.Allocated[memAt]
	case w.used >= limit && s.Progress == Moving:
		s.Progress = Held
	}
}

// step is the node's actor.
func (w *world) step() {
	if w.s.State != Down && w.used > 0 {
		sample := w.counters
		sample.Memory, sample.Limit, sample.High = w.used, w.limit(memAt), w.effectiveHigh()
		sample.Charged = min(w.used+w.cache, w.s.Actuated[memAt].Bound())
		if sample.High > 0 {
			sample.Charged = min(sample.Charged, max(sample.High, w.used))
		}
		w.policy.Observe(w.now, sample)
	}
	w.s.Room = w.free
	w.last = w.policy.Decide(w.now, w.s)
	if w.due = w.now.Add(w.last.Within); w.unified {
		w.high = w.last.Brake
	}
	report := autosizeapi.Report{Generation: w.generation, Containers: map[string]autosizeapi.ContainerReport{"main": w.last.Report}}
	if change := Compare(w.published, report); change != Unchanged {
		if !w.published.HasNeed() || w.published.Generation != w.generation {
			w.publishedAt = w.now
		}
		w.published = report
	}
	w.decided(w.last)
}

func (w *world) restartDaemon() {
	w.logf("the daemon restarts")
	w.policy, w.high, w.due = Container{Window: window}, 0, w.now
	w.policy.Restore(w.now, w.published.Containers["main"])
}

// drawWorld draws a container of any shape.
func drawWorld(random *rand.Rand) *world {
	guaranteed := random.IntN(2) == 0
	draw := func(n int64) resources.RequestLimit {
		if guaranteed {
			return pair(n, n)
		}
		return []resources.RequestLimit{pair(n, n), pair(n/2, n), pair(n/4, n), pair(n, 0)}[random.IntN(4)]
	}
	w := newWorld(draw(200*(1+random.Int64N(5))), draw(256*mi*(1+random.Int64N(4))))
	w.unified, w.startup = random.IntN(2) == 0, time.Duration(random.IntN(3)*random.IntN(4000))*time.Millisecond
	w.s.Settings.StartupCPU = []int64{0, 2000, 6000}[random.IntN(3)]
	w.latency = time.Duration(10+random.IntN(150)) * time.Millisecond
	return w
}
