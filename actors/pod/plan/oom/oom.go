// Package oom counts the kernel's OOM kills in each of a pod's containers, through all
// of its instances, and notes what explains the last.
//
// A kill that a container survives shows in its cgroup's counter. One that ends it takes
// the cgroup along, and shows only in the reason for the exit.
package oom

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/resizelet/resizelet/actors/core/api/report"
	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/pod/plan/input"
	"github.com/resizelet/resizelet/actors/pod/plan/lifecycle"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
	"github.com/resizelet/resizelet/store/record"
)

// Reason is that of the event about a kill.
const Reason = "OOMKilled"

// recent is for how long a shrink is named beside a kill.
const recent = 24 * time.Hour

// Pod is the kills in one pod.
type Pod struct {
	// Kills is by container. It is replaced, never changed.
	Kills map[string]record.OOMKills

	in      *input.State
	ops     *op.Tracker
	life    *lifecycle.Pod
	resizes func() []record.Resize
}

// New carries on from the stored counts. resizes gives the pod's last ones, oldest first.
func New(in *input.State, ops *op.Tracker, life *lifecycle.Pod, resizes func() []record.Resize) *Pod {
	return &Pod{Kills: in.Saved.OOM, in: in, ops: ops, life: life, resizes: resizes}
}

// Done takes in the counters that a step has read.
func (p *Pod) Done(o op.Outcome) {
	for _, c := range p.life.Containers {
		i := c.Newest()
		if i == nil || o.OOM[i.ID].Kills == 0 {
			continue
		}
		read := o.OOM[i.ID]
		if kills, open := p.of(c, i); open && read.Kills > kills.InInstance {
			p.add(c, kills, read.Kills-kills.InInstance, record.OOMKill{At: p.ops.Now, Limit: max(o.Cgroups[i.ID].Memory, 0), Peak: read.Peak})
		}
	}
}

// Evaluate takes in the instances that have ended as OOMKilled. The runtime may give that
// reason late, when the next one already runs.
func (p *Pod) Evaluate() {
	for _, c := range p.life.Containers {
		for _, i := range [...]*lifecycle.Instance{c.Previous(), c.Newest()} {
			if i != nil && i.OOMKilled() {
				p.exited(c, i)
			}
		}
	}
}

func (p *Pod) exited(c *lifecycle.Container, i *lifecycle.Instance) {
	kills, open := p.of(c, i)
	if !open {
		return
	}
	// The runtime keeps the reason from any earlier kill, whatever ends the container.
	stopped := p.life.Phase > lifecycle.Admitted || c.Restart != record.NoRestart || i != c.Newest()
	fatal := i.ExitCode == lifecycle.ExitKilled && (kills.InInstance == 0 || !stopped)
	kills.Exited = true
	switch {
	case kills.InInstance > 0 && i.Finished.Sub(kills.Last.At) < timeToDie(kills.Last.Limit):
		kills.Last.Fatal = fatal // it was counted while its victim died
	case kills.InInstance == 0 || fatal:
		p.add(c, kills, 1, record.OOMKill{At: i.Finished, Limit: p.limitOf(c, i), PodPeak: i.PodPeak, Fatal: fatal})
		return
	}
	p.set(c, kills)
}

// timeToDie allows for the kernel to free the memory of a process that it has killed.
func timeToDie(bytes int64) time.Duration {
	return 2*time.Second + time.Duration(bytes>>32)*time.Second
}

// of returns the container's kills, turned to an instance, and whether that one can have more.
func (p *Pod) of(c *lifecycle.Container, i *lifecycle.Instance) (_ record.OOMKills, open bool) {
	kills := p.Kills[c.Spec.Name]
	if kills.ID == i.ID {
		return kills, !kills.Exited
	}
	attempt := c.RestartCount(i)
	return record.OOMKills{Count: kills.Count, ID: i.ID, Attempt: attempt}, kills.ID == "" || attempt > kills.Attempt
}

func (p *Pod) limitOf(c *lifecycle.Container, i *lifecycle.Instance) int64 {
	switch {
	case i.Limits != nil:
		return max(i.Limits.Memory, 0)
	case c.Role == resources.Ephemeral:
		return 0
	}
	return p.in.Allocated.Effective(c.Index)[resources.Memory].Limit.Value()
}

func (p *Pod) add(c *lifecycle.Container, kills record.OOMKills, more uint64, kill record.OOMKill) {
	kill.At = kill.At.UTC()
	p.noteShrink(c, &kill)
	kills.Count, kills.InInstance, kills.Last = kills.Count+more, kills.InInstance+more, kill
	p.set(c, kills)
	victims := "a process"
	if more > 1 {
		victims = "processes"
	}
	p.ops.Warn(c.Spec.Name, Reason, "The kernel killed "+victims+" in container "+c.Spec.Name+" for lack of memory. "+report.OOMKill(kill).Circumstances())
}

func (p *Pod) set(c *lifecycle.Container, kills record.OOMKills) {
	all := map[string]record.OOMKills{}
	maps.Copy(all, p.Kills)
	all[c.Spec.Name], p.Kills = kills, all
}

// noteShrink finds the resize that set the limit of a kill, and notes it if it was a recent shrink.
func (p *Pod) noteShrink(c *lifecycle.Container, kill *record.OOMKill) {
	if c.Role == resources.Ephemeral {
		return
	}
	memory := func(sizes record.Sizes) resources.RequestLimit {
		return resources.Stored(p.in.Spec, sizes).Effective(c.Index)[resources.Memory]
	}
	for _, z := range slices.Backward(p.resizes()) {
		from, to := memory(z.From), memory(z.To)
		rounding := to.Bound() - kill.Limit
		if z.Granted.IsZero() || z.Granted.After(kill.At) || from.Bound() == to.Bound() || rounding < 0 || rounding >= p.in.Config.Kernel.PageSize {
			continue
		}
		if at := cmp.Or(z.InKernel, z.Granted); to.Bound() < from.Bound() && kill.At.Sub(at) < recent {
			kill.ShrunkFrom, kill.ShrunkAt = from.Limit.Value(), at.UTC()
		}
		return
	}
}
