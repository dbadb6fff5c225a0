package plan

import (
	"maps"
	"time"

	"github.com/resizelet/resizelet/actors/allocator/ledger"
	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/store/record"
)

// save stores what a restarted daemon could not find out again. Only a restart,
// an ending and some starts wait for it, so it is off the path of an ordinary resize.
func (p *Pod) save() {
	if p.account.claim.Stage == ledger.Gone || p.desired.Source == Removed && (p.end.purged || p.busy(Purge{}.Key()) && p.end.stopped) ||
		p.account.grant == nil && p.end.decided == nil {
		return
	}
	if p.unsaved() && p.free(Save{}.Key()) {
		p.try(Save{p.progress()})
		p.reached(p.now.Add(saveTime)) // for whatever waits until the disk lags
	}
}

// saveTime is how long a Save holds up what should not wait for a sick disk.
const saveTime = 250 * time.Millisecond

// diskLags reports whether the store has failed, or is slow to answer.
func (p *Pod) diskLags() bool {
	l := p.lanes[Save{}.Key()]
	return l != nil && (l.failure != nil || p.reached(l.begun.Add(saveTime)))
}

// stored is what the store should have for a container; nothing if the ID is empty.
func (c *container) stored() (id string, actuated resources.Size, restart record.Restart) {
	switch r := c.newest(); {
	case c.live != nil:
		return c.live.id, c.live.actuated, c.restart
	case r != nil && c.restart != record.NoRestart:
		return r.ID, resources.Size{}, c.restart
	}
	return "", resources.Size{}, record.NoRestart
}

// unsaved reports whether the store lacks something. What it has to spare, about
// a run that is over, does no harm and is not worth a commit.
func (p *Pod) unsaved() bool {
	if !p.saved.BlockedSince.Equal(p.resize.heldSince) || p.saved.Termination == nil && p.end.decided != nil || !sameHistory(p.saved.History, p.resize.history) {
		return true
	}
	if p.saved.OOMKills != p.oom.kills || !maps.Equal(p.saved.Bursts, p.bursts()) {
		return true
	}
	for _, c := range p.sized() {
		if !p.shortSaved(c) || !p.postStartSaved(c) {
			return true
		}
		has := p.saved.Containers[c.spec.Name]
		id, actuated, restart := c.stored()
		if id != "" && (has.ID != id || has.Restart != restart || has.Started != c.passedStartup() || c.live != nil && !resources.StoredSize(has.Actuated).Same(actuated)) {
			return true
		}
		if r := c.newest(); id == "" && r != nil && has.ID == r.ID && has.Restart != record.NoRestart {
			return true // it was let off its restart
		}
	}
	return false
}

// shortSaved reports whether the store knows if the container starts short of
// its allocation, and at what size.
func (p *Pod) shortSaved(c *container) bool {
	has, ok := p.saved.Short[c.spec.Name]
	return ok == c.short && (!ok || resources.StoredSize(has).Same(c.size))
}

func (c *container) passedStartup() bool {
	return c.live != nil && c.live.started && c.spec.StartupProbe != nil
}

// postStartDue returns the attempt that has yet to finish the container's hook.
func (c *container) postStartDue() (attempt uint32, due bool) {
	if c.live != nil {
		return c.newest().Attempt, c.live.hook != hookDone
	}
	if r := c.unstarted(); r != nil { // its start may yet land
		return r.Attempt, c.hasPostStart()
	}
	return c.nextAttempt(), c.hasPostStart()
}

func (p *Pod) postStartSaved(c *container) bool {
	has, ok := p.saved.PostStart[c.spec.Name]
	attempt, due := c.postStartDue()
	return ok == due && (!ok || has == attempt)
}

func (p *Pod) progress() record.Progress {
	progress := record.Progress{
		Containers: map[string]record.Container{}, PostStart: map[string]uint32{},
		Bursts: p.bursts(), OOMKills: p.oom.kills, Termination: p.end.decided, History: p.resize.history,
	}
	if !p.resize.heldSince.IsZero() {
		progress.BlockedSince = p.resize.heldSince.In(time.UTC)
	}
	for _, c := range p.sized() {
		if c.short {
			if progress.Short == nil {
				progress.Short = map[string]record.Size{}
			}
			progress.Short[c.spec.Name] = c.size.Record()
		}
		if attempt, due := c.postStartDue(); due {
			progress.PostStart[c.spec.Name] = attempt
		}
		if id, actuated, restart := c.stored(); id != "" {
			progress.Containers[c.spec.Name] = record.Container{ID: id, Actuated: actuated.Record(), Restart: restart, Started: c.passedStartup()}
		}
	}
	return progress
}

func (p *Pod) doneSave(s Save, o Outcome) {
	if o.Failure == nil {
		p.saved = s.Progress
	}
}
