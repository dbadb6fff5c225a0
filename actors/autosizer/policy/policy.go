// Package policy decides the size of a container that an Autosizer selects. Sizes go up
// as soon as the container is short of a resource, and come down once it has done
// without for a window of time.
//
// It has no clock or I/O, and takes samples at any period, so the node, the simulation
// and the replay of a trace all run this code.
package policy

import (
	"cmp"
	"time"

	"github.com/resizelet/resizelet/actors/core/api/autosizeapi"
	"github.com/resizelet/resizelet/actors/core/resources"
)

// DefaultWindow is for how long a peak of usage keeps a size up.
const DefaultWindow = time.Hour

// Sample is one reading of a running container. What is not known stays zero.
type Sample struct {
	// Memory is what the kernel cannot reclaim, and Charged includes page cache.
	Memory, Charged int64
	// ActiveCache is the page cache that is in repeated use.
	ActiveCache int64
	// Limit and High are the kernel's memory limit and memory.high.
	Limit, High int64

	// The rest count from the container's start.
	Refaulted      int64 // bytes of page cache that were dropped and read again
	CPU, Throttled time.Duration
	Waiting        time.Duration // for a CPU, throttling included
}

// State is how far a container has come.
type State uint8

const (
	Down     State = iota // it has exited
	Starting              // it has not been ready since its start, or has yet to start for the first time
	Ready                 // it has been, even if it is not now
)

// Progress is where the resize to the desired size stands.
type Progress uint8

const (
	Moving   Progress = iota // or there is none
	Deferred                 // or infeasible
	Held                     // usage keeps the memory limit from being lowered
)

// Situation is all that a decision takes besides usage.
type Situation struct {
	Settings autosizeapi.ContainerSettings
	// Recommend leaves out all needs and the brake.
	Recommend bool
	Refused   autosizeapi.ByResource[string]
	// Restarts is true of a resource whose resizePolicy is RestartContainer.
	Restarts autosizeapi.ByResource[bool]

	// Actuated is zero unless the container runs.
	Desired, Allocated, Actuated resources.Size
	Progress                     Progress
	Guaranteed                   bool
	State                        State
	// Room is by how much the node could raise the allocated requests.
	Room resources.Requests
	// CPUStep is the millicores in which the static CPU policy gives this pod exclusive CPUs;
	// zero if it gives none.
	CPUStep int64
}

type Decision struct {
	Report autosizeapi.ContainerReport
	// Brake is the value for memory.high, or zero for none.
	Brake int64
	// Braking is true while the brake may be slowing the container.
	Braking bool
	// Within is how soon the next sample is due.
	Within time.Duration
}

// Container is what is remembered of one container, across its restarts. The zero value
// is one of which nothing is known.
type Container struct {
	// Window replaces DefaultWindow.
	Window time.Duration

	memory memory
	cpu    cpu
	boost  boost
	brake  brake
	// counters is the sample from which rates are next worked out.
	counters  Sample
	countedAt time.Time
}

func (c *Container) window() time.Duration { return cmp.Or(c.Window, DefaultWindow) }

// Period is the time between samples while nothing happens.
func (c *Container) Period() time.Duration { return min(5*time.Second, c.window()/10) }

// Restore takes in what an earlier daemon reported. Sizes come down no sooner than a
// whole window from now.
func (c *Container) Restore(now time.Time, last autosizeapi.ContainerReport) {
	c.memory.restore(now, last.Memory, c.window())
	c.cpu.restore(now, last.CPU, c.window())
	c.boost.restore(last.Unboosted)
}

// Started says that the samples that follow are of a new instance.
func (c *Container) Started() {
	c.countedAt, c.memory.recent, c.memory.last, c.brake = time.Time{}, nil, Sample{}, brake{}
}

// Killed says that the kernel has killed a process for want of memory, under this limit.
func (c *Container) Killed(now time.Time, limit int64) { c.memory.killed(now, limit, c.window()) }

// Observe takes in a sample.
func (c *Container) Observe(now time.Time, s Sample) {
	c.memory.observe(now, s, c.window())
	elapsed := now.Sub(c.countedAt)
	if !c.countedAt.IsZero() {
		if elapsed < c.Period()*4/5 { // a rate over less says little
			return
		}
		c.memory.count(c.countedAt, float64(s.Refaulted-c.counters.Refaulted)/elapsed.Seconds())
		if !c.boost.affects(c.countedAt) {
			c.cpu.count(c.countedAt, now, c.counters, s, c.window())
		}
	}
	c.counters, c.countedAt = s, now
}

// Decide says what size the container needs now.
func (c *Container) Decide(now time.Time, s Situation) Decision {
	mem, cpu := c.sizing(now, resources.Memory, s), c.sizing(now, resources.CPU, s)
	cpu.grid = gridFor(s.CPUStep, c.boost.unboosted(cpu.desired))
	d := Decision{Within: c.Period()}
	d.Report.CPUStep = cpu.grid.step
	d.Report.Memory = c.memory.decide(mem)
	if report, ok := c.boost.decide(cpu, &c.cpu.track, s.Settings.StartupCPU); ok {
		d.Report.CPU, d.Report.Unboosted = report, c.boost.from
	} else if d.Report.CPU = c.cpu.decide(cpu); d.Report.CPU.Cause != "" {
		c.boost.forget()
	}
	if mem.canRaiseLimit() && s.State != Down {
		d.Within = min(d.Within, c.memory.sampleWithin())
		d.Brake, d.Braking = c.brake.decide(now, c.memory.last)
	} else {
		c.brake = brake{}
	}
	if d.Braking {
		d.Within = soonest
	}
	return d
}

func (c *Container) sizing(now time.Time, r resources.Resource, s Situation) sizing {
	return sizing{
		now: now, window: c.window(), resource: r, bounds: *s.Settings.Of(r),
		desired: autosizeapi.SizeOf(s.Desired[r]), allocated: autosizeapi.SizeOf(s.Allocated[r]), actuated: autosizeapi.SizeOf(s.Actuated[r]),
		progress: s.Progress, state: s.State, room: max(s.Room[r], 0),
		guaranteed: s.Guaranteed, recommend: s.Recommend, restarts: *s.Restarts.Of(r), refused: *s.Refused.Of(r) != "",
	}
}
