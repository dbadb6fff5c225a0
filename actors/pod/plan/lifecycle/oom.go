package lifecycle

import (
	"time"

	"github.com/resizelet/resizelet/actors/pod/plan/op"
)

const reasonOOMKilled = "OOMKilled"

// oomKills is what the kernel has counted in the pod. The runtime misses a kill if
// the container's cgroup is removed before it has looked.
type oomKills struct {
	count  uint64    // in the cgroups of containers that have exited
	roseAt time.Time // when that was seen to rise
}

// OOMKilled reports whether the instance has exited, and had an OOM kill in its life.
func (i *Instance) OOMKilled() bool { return i.State == op.Exited && i.Reason == reasonOOMKilled }

// OOMKills is how many of the kernel's OOM kills have been accounted for.
func (p *Pod) OOMKills() uint64 { return p.oom.count }

// noteOOMKills gives an instance that has just been seen to exit the reason
// OOMKilled, if it was killed and the count has risen since. Containers that die
// together share one rise.
func (p *Pod) noteOOMKills(i *Instance) {
	if i.State != op.Exited || i.OOMKills == nil {
		return
	}
	if *i.OOMKills > p.oom.count {
		p.oom = oomKills{count: *i.OOMKills, roseAt: p.ops.Now}
	}
	if i.ExitCode == ExitKilled && i.Finished.Before(p.oom.roseAt) {
		i.Reason = reasonOOMKilled
	}
}
