package resize

import (
	"slices"

	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
)

// recordFor says how much of a write must reach systemd before the next may begin.
//
// systemd can put its own values back at any time. That only throttles a program that had more
// CPU, so a CPU raise goes to the kernel alone. It kills one that has used more memory, so a memory
// raise waits for systemd, and takes along the CPU values that the call would otherwise undo.
func (p *Pod) recordFor(g *cgroup, r resources.Resource, to resources.RequestLimit) op.Record {
	switch {
	case !p.in.Config.Systemd || !g.state[r].inKernel():
		return op.RecordAll
	case r == resources.CPU && p.in.Config.DirectWrites && !to.Within(g.written[r]):
		return op.RecordNothing
	case r == resources.Memory && to.Bound() > g.written[r].Bound() && g.state[resources.CPU] == clean:
		return op.RecordMemoryLimit
	}
	return op.RecordAll
}

// awaitsCPU reports whether a memory raise must wait until it can take along the CPU values in flight.
func (p *Pod) awaitsCPU(g *cgroup, r resources.Resource, to resources.RequestLimit) bool {
	return p.in.Config.Systemd && r == resources.Memory && to.Bound() > g.written[r].Bound() && p.ops.Busy(g.key(op.CPUKind))
}

// recordCPU repeats the CPU writes that systemd has not heard of, once that delays no raise. The
// pod's goes last, since systemd may answer it by writing the containers' cgroups too.
func (p *Pod) recordCPU() {
	all := p.cgroups()
	if slices.ContainsFunc(all, p.raising) {
		return
	}
	for _, g := range all {
		if g.state[resources.CPU] != unrecorded {
			continue
		}
		step := op.Write{ID: g.id, Resource: resources.CPU, Size: g.written, Was: g.written}
		if c := p.runningAs(g.id); c != nil {
			if c.cgroup.update == updateUnknown || p.ops.Busy(g.key(op.UpdateKind)) {
				continue // the runtime tells systemd
			}
			step.Container = c.Spec.Name
		} else if p.ops.AnyBusy(op.CPUKind) || p.ops.Busy(op.CreateCgroup{}.Key()) {
			continue
		}
		if p.ops.Begin(step) {
			p.drift.overlapped = true
		}
	}
}

// raising reports whether a write in flight gives the cgroup more CPU, or a higher memory limit.
func (p *Pod) raising(g *cgroup) bool {
	return p.ops.Busy(g.key(op.CPUKind)) && !g.most[resources.CPU].Within(g.written[resources.CPU]) ||
		p.ops.Busy(g.key(op.MemoryKind)) && g.most[resources.Memory].Bound() > g.written[resources.Memory].Bound()
}
