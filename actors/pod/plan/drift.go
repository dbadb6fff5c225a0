package plan

import (
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/resources"
)

const auditPeriod = 30 * time.Second

// ReasonDrift is the reason of the event about a cgroup value that is put back.
const ReasonDrift = "CgroupDrift"

// audit is the periodic check that nobody has changed the pod's cgroups.
type audit struct {
	due    time.Time
	writes uint64 // how many have been begun; an audit that one overlaps is void
}

func (p *Pod) auditGroups() {
	if p.audit.due.IsZero() {
		p.audit.due = p.now.Add(auditPeriod)
	}
	if !p.reached(p.audit.due) || p.anyBusy(CPUKind, MemoryKind, UpdateKind, ReadCgroupsKind) {
		return
	}
	step := ReadCgroups{Writes: p.audit.writes}
	for _, g := range p.groups() {
		if g.measured {
			step.IDs = append(step.IDs, g.id)
		}
	}
	p.retryOverridden()
	p.audit.due = p.now.Add(auditPeriod)
	p.reached(p.audit.due)
	if len(step.IDs) > 0 {
		p.try(step)
	}
}

func (p *Pod) doneReadCgroups(s ReadCgroups, o Outcome) {
	if s.Writes != p.audit.writes {
		p.audit.due = p.now.Add(time.Second)
		return
	}
	for _, id := range s.IDs {
		g := p.groupOf(id)
		reading, read := o.Cgroups[id]
		switch {
		case g == nil || o.Failure != nil:
		case read:
			p.compare(g, reading)
		case id != "":
			p.Hint(id) // its cgroup is gone, and no event has said why
		}
	}
}

func (p *Pod) compare(g *group, reading resources.CgroupValues) {
	for _, r := range resources.All {
		if g.state[r] != clean || reading.Of(r) == g.yardstick.Of(r) {
			continue
		}
		c := p.running(g.id)
		if c != nil && c.live.record != agreed {
			continue
		}
		g.state[r], g.blind[r] = suspect, true
		if c != nil && r == resources.CPU && p.config.Kernel.Unified {
			c.live.record = stale // for the weight
		}
		p.event(v1.EventTypeWarning, ReasonDrift, fmt.Sprintf("Something else changed the cgroup of the %s from %s to %s. It is put back",
			p.describe(g), values(r, g.yardstick), values(r, reading)), c)
	}
}

func values(r resources.Resource, g resources.CgroupValues) string {
	if r == resources.CPU {
		return fmt.Sprintf("cpu weight %d, quota %d/%d", g.Weight, g.Quota, g.Period)
	}
	return fmt.Sprintf("memory limit %d", g.Memory)
}
