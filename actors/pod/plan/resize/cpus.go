package resize

import (
	"fmt"
	"time"

	"k8s.io/utils/cpuset"

	"github.com/resizelet/resizelet/actors/allocator/ledger"
	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/pod/plan/lifecycle"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
)

// ReasonCPUsBusy is the reason of the event about exclusive CPUs that another pod is slow to leave.
const ReasonCPUsBusy = "ExclusiveCPUsBusy"

// cpusets is where the pod's containers run under the static CPU policy. Only the
// runtime writes a cpuset, since it would put its own copy back.
type cpusets struct {
	running  map[string]*cpusetState  // by ID, the ephemeral containers' too
	starting map[string]cpuset.CPUSet // of each container's last Start, by its name
	// busySince is when other pods began to keep it from its exclusive CPUs.
	busySince time.Time
	warned    bool
}

type cpusetState struct {
	has  cpuset.CPUSet // as last confirmed
	most cpuset.CPUSet // that the calls begun since can have made it
	// pending is that of a call whose outcome is unknown, which alone may be repeated.
	pending cpuset.CPUSet
}

func (p *Pod) pinned() bool { return !p.in.Config.CPUs.IsEmpty() }

// recorded reads a runtime's record of a cpuset, in which none means all.
func (p *Pod) recorded(i *lifecycle.Instance) cpuset.CPUSet {
	if i == nil || i.CPUs.IsEmpty() {
		return p.in.Config.CPUs
	}
	return i.CPUs
}

// cpusetOf returns the state of a container that runs.
func (p *Pod) cpusetOf(c *lifecycle.Container) *cpusetState {
	s := p.cpus.running[c.Running.ID]
	if s == nil {
		// An update that has failed may have moved it, and left no record. Then has differs from most.
		recorded, kernel := p.recorded(c.Newest()), c.Newest().KernelCPUs
		s = &cpusetState{has: recorded, most: recorded.Union(kernel)}
		if !kernel.IsEmpty() && kernel.IsSubsetOf(recorded) {
			s.has = kernel
		}
		p.cpus.running[c.Running.ID] = s
	}
	return s
}

// cpusInUse is every CPU that a container may be on, or be about to start on.
func (p *Pod) cpusInUse(c *lifecycle.Container) cpuset.CPUSet {
	switch started, ok := p.cpus.starting[c.Spec.Name]; {
	case c.Running != nil:
		return p.cpusetOf(c).most
	case !p.life.MayStart(c):
		return cpuset.New()
	case ok:
		return started
	}
	return p.recorded(c.Unstarted())
}

// CPUUse is the pod's report to the ledger.
func (p *Pod) CPUUse() ledger.CPUUse {
	told := p.in.Decision.CPUs
	if told == nil || !p.life.Listed() {
		return ledger.CPUUse{}
	}
	var inUse cpuset.CPUSet
	for _, c := range p.life.Containers {
		inUse = inUse.Union(p.cpusInUse(c))
	}
	return ledger.CPUUse{Serial: told.Serial, InUse: inUse.String()}
}

func (p *Pod) exclusiveCPUs(c *lifecycle.Container) cpuset.CPUSet {
	return cpuset.New(p.in.Assigned[c.Spec.Name].CPUs...)
}

// vacantCPUs is those of a container's exclusive CPUs that no other container may be on.
func (p *Pod) vacantCPUs(c *lifecycle.Container) cpuset.CPUSet {
	vacant := p.exclusiveCPUs(c).Difference(p.in.Decision.CPUs.Busy)
	for _, other := range p.life.Containers {
		if other != c && !vacant.IsEmpty() {
			vacant = vacant.Difference(p.cpusInUse(other))
		}
	}
	return vacant
}

// reachableCPUs is the cpuset that a container is to have now, beside a size. One that
// waits for some of its CPUs gives up those that it has lost, so two can never wait for each other.
func (p *Pod) reachableCPUs(c *container, size resources.Size) cpuset.CPUSet {
	told := p.in.Decision.CPUs
	if c.Running != nil && !size[resources.CPU].Same(c.target[resources.CPU]) {
		if has := p.cpusetOf(c.Container).has; size.WholeCPUs() > 0 && has.IsSubsetOf(told.Held.Difference(told.Busy)) {
			return has // it keeps its CPUs for as long as it keeps its size
		}
		return told.Shared
	}
	if vacant := p.vacantCPUs(c.Container); !vacant.IsEmpty() {
		return vacant
	}
	return told.Shared
}

// StartCPUs implements lifecycle.Resizer. A program sizes its thread pools as it starts,
// so it waits for all its exclusive CPUs, unless a sibling that has one is stuck.
func (p *Pod) StartCPUs(of *lifecycle.Container) (cpus cpuset.CPUSet, ok bool) {
	told := p.in.Decision.CPUs
	if !p.pinned() || told == nil {
		return cpus, !p.pinned()
	}
	if cpus = told.Shared; of.Role != resources.Ephemeral {
		c, exclusive := p.containers[of.Index], p.exclusiveCPUs(of)
		if !p.vacantCPUs(of).Equals(exclusive) && (!exclusive.Intersection(told.Busy).IsEmpty() || !p.siblingStuck(c, resources.CPU)) {
			return cpus, false
		}
		cpus = p.reachableCPUs(c, c.next)
	}
	p.cpus.starting[of.Spec.Name] = cpus
	return cpus, true
}

// cpusetDue reports whether a running container needs a call for its cpuset alone.
func (p *Pod) cpusetDue(c *container) bool {
	if p.in.Decision.CPUs == nil {
		return false
	}
	s := p.cpusetOf(c.Container)
	return !s.has.Equals(s.most) || !s.has.Equals(p.reachableCPUs(c, c.cgroup.written))
}

// nextCPUs is the cpuset that goes with an Update. An empty one changes nothing.
func (p *Pod) nextCPUs(c *container, size resources.Size) cpuset.CPUSet {
	switch {
	case p.in.Decision.CPUs == nil:
		return cpuset.New()
	case c.cgroup.update == updateUnknown:
		return p.cpusetOf(c.Container).pending
	}
	return p.reachableCPUs(c, size)
}

// beginCPUs notes a call that is about to begin.
func (p *Pod) beginCPUs(c *lifecycle.Container, cpus cpuset.CPUSet) {
	if !cpus.IsEmpty() {
		s := p.cpusetOf(c)
		s.most = s.most.Union(cpus)
	}
}

func (p *Pod) cpusDone(id string, cpus cpuset.CPUSet, o op.Outcome) {
	switch s := p.cpus.running[id]; {
	case s == nil || cpus.IsEmpty():
	case o.Failure == nil:
		*s = cpusetState{has: cpus, most: cpus}
	case o.Is(op.Unknown):
		s.pending = cpus
	}
}

// actuateCPUs does what no Update does: it moves the ephemeral containers, and says when the wait is long.
func (p *Pod) actuateCPUs() {
	told := p.in.Decision.CPUs
	if told == nil {
		return
	}
	for id := range p.cpus.running {
		if p.life.RunningAs(id) == nil {
			delete(p.cpus.running, id)
		}
	}
	for _, c := range p.life.Containers {
		if c.Role != resources.Ephemeral || c.Running == nil {
			continue
		}
		s, to := p.cpusetOf(c), told.Shared
		if !s.pending.IsEmpty() {
			to = s.pending
		}
		if (!s.pending.IsEmpty() || !s.has.Equals(to) || !s.most.Equals(to)) && p.ops.Begin(op.SetCPUs{ID: c.Running.ID, CPUs: to}) {
			p.beginCPUs(c, to)
		}
	}
	switch z := &p.cpus; {
	case told.Busy.IsEmpty():
		z.busySince, z.warned = time.Time{}, false
	case z.busySince.IsZero():
		z.busySince = p.ops.Now
	case !z.warned && p.ops.Passed(z.busySince.Add(silenceShown)):
		z.warned = true
		p.ops.Warn("", ReasonCPUsBusy, fmt.Sprintf("Waiting for the containers of other pods to leave CPUs %s. The runtime has not confirmed that they have", told.Busy))
	}
}

// matchCPUs is how well a running container's cpuset matches its allocation. To follow
// the shared set is no resize.
func (p *Pod) matchCPUs(c *container) match {
	told := p.in.Decision.CPUs
	switch {
	case !p.pinned():
		return confirmed
	case told == nil:
		return unconfirmed
	}
	s, exclusive := p.cpusetOf(c.Container), p.exclusiveCPUs(c.Container)
	if exclusive.IsEmpty() && !s.has.IsSubsetOf(told.Held.Difference(told.Busy)) || s.has.Equals(exclusive) && s.most.Equals(exclusive) {
		return confirmed
	}
	return differs
}

// busyCPUs lists the pod's exclusive CPUs that other pods have yet to leave.
func (p *Pod) busyCPUs() string {
	if told := p.in.Decision.CPUs; told != nil {
		return told.Busy.String()
	}
	return ""
}
