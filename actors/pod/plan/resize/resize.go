// Package resize decides how a pod's cgroups get from the sizes that they have to
// the allocated ones: in which order, when a lower memory limit is safe, and what
// the pod's owner is told. It reads the pod's lifecycle, whose Resizer it is.
package resize

import (
	"time"

	"k8s.io/utils/cpuset"

	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/pod/plan/input"
	"github.com/resizelet/resizelet/actors/pod/plan/lifecycle"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
	"github.com/resizelet/resizelet/cri/podspec"
)

// StatusDelay is how long a resize may take and still cost only one write to the
// API. Calls that could be merged with later ones wait no longer than this.
const StatusDelay = 100 * time.Millisecond

// Pod is the sizes of one pod.
type Pod struct {
	// Reserved is the most that the requests in force can be.
	Reserved resources.Requests

	in   *input.State
	ops  *op.Tracker
	life *lifecycle.Pod

	containers []*container // all but the ephemeral ones
	cgroup     podCgroup
	cpus       cpusets
	volumes    volumes
	drift      drift
	progress   progress
}

// container is the sizes of one container.
type container struct {
	*lifecycle.Container
	target resources.Size // allocated
	// inherited is what was allocated when this daemon took the pod over.
	inherited resources.Size
	// next is the size at which its next instance would start.
	next resources.Size
	// short means that it is to start at that size, which is not its allocation.
	short  bool
	cgroup *containerCgroup // nil unless it runs

	hook     *podspec.ResizeHook // nil if it has none that is valid
	hookRead bool
}

// New returns the sizes of a pod, and the lifecycle that starts its containers at
// them. fresh promises that the node has nothing of the pod.
func New(in *input.State, ops *op.Tracker, fresh bool) (*Pod, *lifecycle.Pod) {
	p := &Pod{in: in, ops: ops, progress: progress{blockedSince: in.Saved.BlockedSince, history: in.Saved.History}}
	p.cpus = cpusets{running: map[string]*cpusetState{}, starting: map[string]cpuset.CPUSet{}}
	if in.Request.Grant != nil {
		p.Reserved = in.Request.Actuated
	}
	p.life = lifecycle.New(in, ops, p, fresh)
	return p, p.life
}

// SpecChanged takes the containers' targets from the allocation.
func (p *Pod) SpecChanged() {
	for i, c := range p.life.Sized() {
		if i == len(p.containers) {
			p.containers = append(p.containers, &container{Container: c, inherited: p.in.Allocated.Effective(i)})
		}
		p.containers[i].target = p.in.Allocated.Effective(i)
	}
	if p.in.Grant != nil {
		p.cgroup.target = p.in.Allocated.Total()
		p.Reserved = p.Reserved.Max(p.cgroup.target.Requests())
	}
}

// Done takes in the outcome of a step.
func (p *Pod) Done(o op.Outcome) {
	switch s := o.Step.(type) {
	case op.CreateCgroup:
		p.cgroupCreated(s, o)
	case op.Write:
		p.written(s, o)
	case op.Update:
		p.cpusDone(s.ID, s.CPUs, o)
		p.updated(s, o)
	case op.SetCPUs:
		p.cpusDone(s.ID, s.CPUs, o)
	case op.SampleMemory:
		p.sampled(s, o)
	case op.ResizeHook:
		p.hookDone(s, o)
	case op.Inspect:
		p.inspected(s, o)
	case op.ReadCgroups:
		p.checkDrift(s, o)
	case op.Prepare:
		if s.Preparer == op.Volumes {
			p.volumesSynced(s)
		}
	case op.ResizeVolumes:
		p.volumesResized(s, o)
	case op.RunSandbox:
		p.cgroup.complete = p.cgroup.complete && o.Failure == nil
	case op.StopSandbox:
		p.cgroup.complete = p.cgroup.complete && o.Failure != nil
	case op.Release:
		p.cgroup.exists = p.cgroup.exists && o.Failure != nil
	}
}

// releaseReserved gives up the surplus of each resource that has reached its allocated
// size in the kernel and in the runtime alike.
func (p *Pod) releaseReserved() {
	for _, r := range resources.All {
		if p.match(r) == confirmed {
			p.Reserved[r] = p.cgroup.target[r].Request.Value()
		}
	}
}

// match is how well a resource matches its allocation.
type match uint8

const (
	differs     match = iota
	unconfirmed       // it matches as far as is known, and is being written again to be sure
	confirmed
)

func (p *Pod) match(r resources.Resource) match {
	worst := confirmed
	compare := func(g *cgroup, target resources.RequestLimit) {
		switch {
		case g.state[r] == writePending || !g.written[r].Same(target):
			worst = differs
		case g.state[r] != clean:
			worst = min(worst, unconfirmed)
		}
	}
	for _, c := range p.containers {
		g := c.cgroup
		if g == nil {
			if !c.next[r].Same(c.target[r]) {
				return differs
			}
			continue
		}
		if compare(&g.cgroup, c.target[r]); !g.runtime[r].Same(c.target[r]) {
			return differs
		}
		if g.update != updateDone {
			worst = min(worst, unconfirmed)
		}
		if r == resources.CPU {
			worst = min(worst, p.matchCPUs(c))
		}
	}
	if p.cgroup.exists {
		compare(&p.cgroup.cgroup, p.cgroup.target[r])
	}
	return worst
}
