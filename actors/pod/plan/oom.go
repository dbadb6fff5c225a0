package plan

import "time"

const (
	// exitKilled is the exit code of a process that SIGKILL has ended.
	exitKilled      = 137
	reasonOOMKilled = "OOMKilled"
)

// oom is what the kernel has counted of OOM kills in the pod. The runtime misses
// a kill if the container's cgroup is removed before it has looked.
type oom struct {
	kills uint64    // in the cgroups of containers that have exited
	at    time.Time // when that count was seen to rise
}

// noteOOMKills gives a run that has just been seen to exit the reason OOMKilled,
// if it was killed and the count has risen since. Containers that die together
// share one rise.
func (p *Pod) noteOOMKills(r *run) {
	if r.State != Exited || r.OOMKills == nil {
		return
	}
	if *r.OOMKills > p.oom.kills {
		p.oom = oom{kills: *r.OOMKills, at: p.now}
	}
	if r.ExitCode == exitKilled && r.Finished.Before(p.oom.at) {
		r.Reason = reasonOOMKilled
	}
}
