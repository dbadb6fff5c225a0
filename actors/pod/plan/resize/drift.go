package resize

import (
	"fmt"
	"time"

	"github.com/resizelet/resizelet/actors/core/backoff"
	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
)

const driftPeriod = 30 * time.Second

// ReasonDrift is the reason of the event about a cgroup value that is put back.
const ReasonDrift = "CgroupDrift"

// drift is the periodic check that nobody else has changed the pod's cgroups.
type drift struct {
	dueAt      time.Time
	overlapped bool // a write has begun since the cgroups' read did, which voids that
}

// CheckDriftNow brings the next check forward.
func (p *Pod) CheckDriftNow() { p.drift.dueAt = p.ops.Now }

// inspected brings the next check forward if a container was hinted at and runs on. That
// is an OOM event, which cgroup v1 sends before the kernel has counted the kill.
func (p *Pod) inspected(s op.Inspect, o op.Outcome) {
	if c := p.runningAs(s.ID); c != nil && o.Failure == nil && c.Newest().State == op.Running && !c.Running.Stopping() {
		p.drift.dueAt = backoff.Earlier(p.drift.dueAt, p.ops.Now.Add(time.Second))
	}
}

func (p *Pod) readCgroups() {
	if p.drift.dueAt.IsZero() {
		p.drift.dueAt = p.ops.Now.Add(driftPeriod)
	}
	if !p.ops.Passed(p.drift.dueAt) || p.ops.AnyBusy(op.CPUKind, op.MemoryKind, op.UpdateKind, op.ReadCgroupsKind) {
		return
	}
	p.retryOverridden()
	var step op.ReadCgroups
	for _, g := range p.cgroups() {
		if g.wasRead {
			step.IDs = append(step.IDs, g.id)
		}
	}
	p.drift = drift{dueAt: p.ops.Now.Add(driftPeriod)}
	if len(step.IDs) > 0 {
		p.ops.Begin(step)
	}
}

func (p *Pod) checkDrift(s op.ReadCgroups, o op.Outcome) {
	if p.drift.overlapped {
		p.drift.dueAt = p.ops.Now.Add(time.Second)
		return
	}
	for _, id := range s.IDs {
		g := p.cgroupOf(id)
		switch values, read := o.Cgroups[id]; {
		case g == nil || o.Failure != nil:
		case read:
			p.compare(g, values)
		case id != "":
			p.life.Hint(id) // its cgroup is gone, and no event has said why
		}
	}
}

func (p *Pod) compare(g *cgroup, values resources.CgroupValues) {
	c, name := p.runningAs(g.id), ""
	if c != nil {
		name = c.Spec.Name
	}
	for _, r := range resources.All {
		if g.state[r] != clean || values.Of(r) == g.lastRead.Of(r) || c != nil && c.cgroup.update != updateDone {
			continue
		}
		g.state[r], g.unverified[r] = needsRewrite, true
		if c != nil && r == resources.CPU && p.in.Config.Kernel.Unified {
			c.cgroup.update = updateDue // for the weight
		}
		p.ops.Warn(name, ReasonDrift, fmt.Sprintf("Something else changed the cgroup of the %s from %s to %s. It is put back",
			p.describe(g), describeValues(r, g.lastRead), describeValues(r, values)))
	}
}

func describeValues(r resources.Resource, v resources.CgroupValues) string {
	if r == resources.CPU {
		return fmt.Sprintf("cpu weight %d, quota %d/%d", v.Weight, v.Quota, v.Period)
	}
	return fmt.Sprintf("memory limit %d", v.Memory)
}
