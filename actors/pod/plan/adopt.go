package plan

import (
	"cmp"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/allocator/ledger"
	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/store/record"
)

// adopt takes over what the first survey found.
func (p *Pod) adopt(o Outcome) {
	orphan := p.desired.Source == Removed // its spec is made up, and has no sizes to grant
	if p.account.grant == nil && p.end.decided == nil && !orphan && (len(p.sandboxes) > 0 && !p.deleted() || p.anyRunning()) {
		// No record says so, but some agent has admitted the pod.
		p.allocate(&ledger.Grant{Generation: p.desired.Pod.Generation, Sizes: p.allocated})
	}
	for _, s := range p.sandboxes {
		if s.Created.Before(p.shown.startTime) {
			p.shown.startTime = s.Created
		}
	}
	for _, c := range p.containers {
		if stored, r := p.saved.Containers[c.spec.Name], c.newest(); r != nil && r.ID == stored.ID {
			c.restart = stored.Restart
		}
		if c.live != nil && c.restart != record.NoRestart {
			p.halt(c, p.grace()) // it may have been signalled already
		}
	}
	for _, c := range p.sized() {
		if c.live == nil {
			p.adoptIdle(c)
		}
	}
	p.fundIdle()
	reading, grouped := o.Cgroups[""]
	if !grouped {
		p.oom.kills = 0 // the next cgroup counts afresh
		return
	}
	// The pod's values are written afresh: systemd's copy may not have them, and
	// no request can be read back from the kernel.
	p.group.made = true
	for _, r := range resources.All {
		at := p.ceiling(r)
		at.Request = resources.Exactly(min(at.Request.Value(), p.account.held[r]))
		if p.overshoots(r) { // it was sized for an earlier allocation
			at = at.Max(p.config.Kernel.Read(reading, p.group.target)[r])
			at.Request = resources.Exactly(p.account.held[r])
		}
		p.group.assume(r, at, suspect)
	}
}

// adoptIdle guesses the size of a container that does not run: that of its last
// run, or its allocation where that is less.
func (p *Pod) adoptIdle(c *container) {
	c.size = c.target
	if r := c.unstarted(); r != nil && r.Limits != nil { // the last daemon's start may yet land
		c.size = p.config.Kernel.Recorded(*r.Limits, p.candidates(c, r)...)
		_, c.short = p.saved.Short[c.spec.Name]
	} else if r := c.newest(); r != nil && r.Limits != nil {
		last := p.config.Kernel.Recorded(*r.Limits, p.candidates(c, r)...)
		for _, res := range resources.All {
			c.size[res] = last[res].Min(c.target[res])
		}
	}
}

// fundIdle takes back the guesses that would count room twice, because a sibling
// has yet to give it up. Those containers get their request once it has.
func (p *Pod) fundIdle() {
	for _, r := range resources.All {
		for _, c := range slices.Backward(p.sized()) {
			if c.live == nil && c.unstarted() == nil && p.ceiling(r).Request.Value() > p.account.held[r] {
				c.size[r].Request = resources.Amount{}
			}
		}
	}
}

// candidates are the sizes that a run may have, the likeliest first.
func (p *Pod) candidates(c *container, r *run) []resources.Size {
	short, wasShort := p.saved.Short[c.spec.Name]
	switch stored, ok := p.saved.Containers[c.spec.Name]; {
	case ok && stored.ID == r.ID && stored.Actuated != (record.Size{}):
		return []resources.Size{resources.StoredSize(stored.Actuated), c.inherited, c.target}
	case c.attempted:
		return []resources.Size{c.size, c.target}
	case wasShort:
		return []resources.Size{resources.StoredSize(short), c.inherited, c.target}
	}
	return []resources.Size{c.inherited, c.target}
}

// adoptRun works out the size of a running container that this daemon did not
// see start.
func (p *Pod) adoptRun(c *container, r *run, o Outcome) {
	candidates := p.candidates(c, r)
	recorded := candidates[0]
	if r.Limits != nil && c.role != resources.Ephemeral {
		recorded = p.config.Kernel.Recorded(*r.Limits, candidates...)
	}
	// A hook runs at least once, so one that was cut off runs again.
	attempt, pending := p.saved.PostStart[c.spec.Name]
	unhooked := c.attempted || pending && attempt == r.Attempt
	l := p.enliven(c, r, recorded, o)
	if !unhooked {
		l.hook = hookDone
	}
	stored := p.saved.Containers[c.spec.Name]
	l.started = stored.ID == r.ID && stored.Started
	if c.role == resources.Ephemeral {
		return
	}
	kernel := recorded
	if reading, ok := o.Cgroups[r.ID]; ok {
		kernel = p.config.Kernel.Read(reading, slices.Insert(candidates, 0, recorded)...)
	}
	for _, res := range resources.All {
		l.assume(res, kernel[res], clean)
	}
	// If a resize was under way, so may the last daemon's call be.
	if !kernel.Same(recorded) || !recorded.Same(c.target) || !recorded.Same(candidates[0]) || !c.attempted && !recorded.Same(c.inherited) {
		l.record, l.call = unsure, kernel
	}
}

// seed takes from the pod's status in the API what the node cannot know by
// itself. It is done once, and no status is published before.
func (p *Pod) seed() {
	reported := cmp.Or(p.shown.inherited, p.desired.Reported)
	if reported == nil || p.shown.seeded {
		return
	}
	p.shown.seeded = true
	p.shown.status = *reported
	if reported.StartTime != nil {
		p.shown.startTime = reported.StartTime.Time
	}
	for _, status := range slices.Concat(reported.InitContainerStatuses, reported.ContainerStatuses, reported.EphemeralContainerStatuses) {
		if c := p.named(status.Name); c != nil {
			p.seedContainer(c, status)
		}
	}
	if c := condition(reported.Conditions, v1.PodResizeInProgress); c != nil {
		p.resumeResize(c)
	}
}

func (p *Pod) seedContainer(c *container, status v1.ContainerStatus) {
	id, attempt := bareID(status.ContainerID), uint32(max(status.RestartCount, 0))
	if l := c.live; l != nil && l.id == id {
		started := status.Started != nil && *status.Started
		if started && l.hook == hookDue && l.halt == nil { // it was not shown so before its hook had ended
			l.hook = hookDone
			p.cancel(Key{HookKind, id})
		}
		if started && !l.started || status.Ready && !l.ready {
			l.started, l.ready = true, l.ready || status.Ready
			p.cancel(Probe{Target: Target{ID: id}}.Key()) // to begin again from these
		}
	}
	last := status.LastTerminationState.Terminated
	switch state := status.State; {
	case state.Terminated != nil && id != "":
		p.remember(c, id, attempt, status, state.Terminated)
	case state.Running != nil && id != "":
		p.remember(c, id, attempt, status, &v1.ContainerStateTerminated{StartedAt: state.Running.StartedAt})
	case last != nil:
		p.remember(c, bareID(last.ContainerID), attempt, status, last)
		return
	}
	if last != nil && attempt > 0 {
		p.remember(c, bareID(last.ContainerID), attempt-1, status, last)
	}
}

// remember adds a run of which only the API knows. One with no exit was lost
// while it ran.
func (p *Pod) remember(c *container, id string, attempt uint32, status v1.ContainerStatus, t *v1.ContainerStateTerminated) {
	if _, r := p.runByID(id); r != nil {
		// The last agent counted runs that it could no longer find.
		c.recount = max(c.recount, attempt-min(attempt, r.Attempt))
		if t.Reason == reasonOOMKilled && r.State == Exited { // which only the kernel may have told
			r.Reason = t.Reason
		}
		return
	}
	if id == "" || c.live != nil && c.newest().Attempt <= attempt {
		return
	}
	r := c.add(ContainerInstance{
		ID: id, Container: c.spec.Name, Attempt: attempt, State: Exited, Image: status.Image, ImageID: status.ImageID,
		Started: t.StartedAt.Time, Finished: t.FinishedAt.Time, ExitCode: t.ExitCode, Reason: t.Reason, Message: t.Message,
	})
	r.gone = true
	if t.Reason == "" && t.FinishedAt.IsZero() {
		r.lose(p.now)
	}
	if stored := p.saved.Containers[c.spec.Name]; stored.ID == id && r == c.newest() {
		c.restart = stored.Restart
	}
}

func bareID(id string) string {
	_, bare, _ := strings.Cut(id, "://")
	return bare
}
