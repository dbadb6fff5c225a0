package lifecycle

import (
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
	"github.com/resizelet/resizelet/store/record"
)

// Found reports whether the runtime shows that some agent has admitted the pod.
func (p *Pod) Found() bool { return len(p.sandboxes) > 0 && !p.in.Deleted() || p.AnyRunning() }

// Adopt carries on from what the first Relist has found.
func (p *Pod) Adopt(o op.Outcome) {
	for _, s := range p.sandboxes {
		if s.Created.Before(p.StartTime) {
			p.StartTime = s.Created
		}
	}
	for _, c := range p.Containers {
		if saved, i := p.in.Saved.Containers[c.Spec.Name], c.Newest(); i != nil && i.ID == saved.ID {
			c.Restart = saved.Restart
		}
		if c.Running != nil && c.Restart != record.NoRestart {
			p.beginStop(c, p.grace()) // it may have been signalled already
		}
	}
	if _, ok := o.Cgroups[""]; !ok {
		p.oom.count = 0 // the next cgroup counts afresh
	}
}

// adoptInstance takes on a container's newest instance, which this daemon did not see start.
func (p *Pod) adoptInstance(c *Container, i *Instance, o op.Outcome) {
	if c.Role != resources.Ephemeral {
		p.resizer.Adopted(c, o)
	}
	if i.State == op.Running {
		// A hook runs at least once, so one that was cut off runs again.
		attempt, pending := p.in.Saved.PostStart[c.Spec.Name]
		c.setRunning(i.ID, !c.StartUnconfirmed && (!pending || attempt != i.Attempt))
		saved := p.in.Saved.Containers[c.Spec.Name]
		c.Running.Started = saved.ID == i.ID && saved.Started
	}
	c.replaced()
}

// Restore takes from the pod's last status what the node cannot know by itself.
func (p *Pod) Restore(s *v1.PodStatus) {
	if s.StartTime != nil {
		p.StartTime = s.StartTime.Time
	}
	for _, status := range slices.Concat(s.InitContainerStatuses, s.ContainerStatuses, s.EphemeralContainerStatuses) {
		if c := p.Named(status.Name); c != nil {
			p.restoreProbes(c, status)
			p.restoreInstances(c, status)
		}
	}
}

func (p *Pod) restoreProbes(c *Container, status v1.ContainerStatus) {
	r := c.Running
	if r == nil || r.ID != bareID(status.ContainerID) {
		return
	}
	started := status.Started != nil && *status.Started
	if started && r.InPostStart() { // it was not shown so before its hook had ended
		r.postStart = hookDone
		p.ops.Cancel(op.Key{Kind: op.HookKind, Of: r.ID})
	}
	if started && !r.Started || status.Ready && !r.Ready {
		r.Started, r.Ready = true, r.Ready || status.Ready
		p.ops.Cancel(op.Key{Kind: op.ProbeKind, Of: r.ID}) // to begin again from these
	}
}

func (p *Pod) restoreInstances(c *Container, status v1.ContainerStatus) {
	id, attempt := bareID(status.ContainerID), uint32(max(status.RestartCount, 0))
	last := status.LastTerminationState.Terminated
	switch state := status.State; {
	case state.Terminated != nil && id != "":
		p.restoreInstance(c, id, attempt, status, state.Terminated)
	case state.Running != nil && id != "":
		p.restoreInstance(c, id, attempt, status, &v1.ContainerStateTerminated{StartedAt: state.Running.StartedAt})
	case last != nil:
		p.restoreInstance(c, bareID(last.ContainerID), attempt, status, last)
		return
	}
	if last != nil && attempt > 0 {
		p.restoreInstance(c, bareID(last.ContainerID), attempt-1, status, last)
	}
}

// restoreInstance adds an instance of which only the API knows. One with no exit was
// lost while it ran.
func (p *Pod) restoreInstance(c *Container, id string, attempt uint32, status v1.ContainerStatus, t *v1.ContainerStateTerminated) {
	if _, i := p.instance(id); i != nil {
		// The last agent counted instances that it could no longer find.
		c.uncounted = max(c.uncounted, attempt-min(attempt, i.Attempt))
		if t.Reason == reasonOOMKilled && i.State == op.Exited { // which only the kernel may have told
			i.Reason = t.Reason
		}
		return
	}
	if id == "" {
		return
	}
	if c.Running != nil && c.Newest().Attempt <= attempt { // it was started without knowing of that one
		c.uncounted = max(c.uncounted, attempt+1-c.Newest().Attempt)
		return
	}
	i := c.add(op.ContainerInstance{
		ID: id, Container: c.Spec.Name, Attempt: attempt, State: op.Exited, Image: status.Image, ImageID: status.ImageID,
		Started: t.StartedAt.Time, Finished: t.FinishedAt.Time, ExitCode: t.ExitCode, Reason: t.Reason, Message: t.Message,
	})
	i.Removed = true
	if t.Reason == "" && t.FinishedAt.IsZero() {
		i.lose(p.ops.Now)
	}
	if saved := p.in.Saved.Containers[c.Spec.Name]; saved.ID == id && i == c.Newest() {
		c.Restart = saved.Restart
	}
}

func bareID(id string) string {
	_, bare, _ := strings.Cut(id, "://")
	return bare
}
