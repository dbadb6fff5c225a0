package plan

import (
	"maps"
	"slices"

	"github.com/resizelet/resizelet/actors/allocator/ledger"
	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/pod/plan/lifecycle"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
	"github.com/resizelet/resizelet/store/record"
)

// save stores what a restarted daemon could not find out again. Only a restart, a
// termination and some starts wait for it, so it is off the path of a resize in place.
func (p *Pod) save() {
	in, phase := &p.in, p.life.Phase
	purging := phase == lifecycle.Purged || phase >= lifecycle.Stopped && p.ops.Busy(op.Purge{}.Key())
	if in.Request.Stage == ledger.Gone || in.Desired.Source == Removed && purging || in.Grant == nil && p.life.Termination == nil {
		return
	}
	if p.unsaved() && p.ops.CanBegin(op.Save{}.Key()) {
		p.ops.Begin(op.Save{Progress: p.progress()})
	}
}

// unsaved reports whether the store lacks something. What it has to spare, about an
// instance that has exited, does no harm and is not worth a commit.
func (p *Pod) unsaved() bool {
	saved := &p.in.Saved
	if saved.Termination == nil && p.life.Termination != nil || saved.OOMKills != p.life.OOMKills() ||
		!maps.Equal(saved.OOM, p.oom.Kills) || p.sizes.Unsaved() {
		return true
	}
	return slices.ContainsFunc(p.life.Sized(), func(c *lifecycle.Container) bool {
		has, i := saved.Containers[c.Spec.Name], c.Newest()
		switch {
		case !p.life.PostStartSaved(c):
			return true
		case c.Running != nil:
			return has.ID != c.Running.ID || has.Restart != c.Restart || has.Started != passedStartup(c) ||
				!resources.StoredSize(has.Actuated).Same(p.sizes.Actuated(c))
		case i != nil && c.Restart != record.NoRestart:
			return has.ID != i.ID || has.Restart != c.Restart || has.Started
		}
		return i != nil && has.ID == i.ID && has.Restart != record.NoRestart // its restart was called off
	})
}

func passedStartup(c *lifecycle.Container) bool {
	return c.Running.Started && c.Spec.StartupProbe != nil
}

func (p *Pod) progress() record.Progress {
	progress := record.Progress{
		Containers: map[string]record.Container{}, PostStart: map[string]uint32{},
		OOMKills: p.life.OOMKills(), OOM: p.oom.Kills, Termination: p.life.Termination,
	}
	p.sizes.Save(&progress)
	for _, c := range p.life.Sized() {
		name := c.Spec.Name
		if attempt, due := c.PostStartDue(); due {
			progress.PostStart[name] = attempt
		}
		if c.Running != nil {
			progress.Containers[name] = record.Container{ID: c.Running.ID, Actuated: p.sizes.Actuated(c).Record(), Restart: c.Restart, Started: passedStartup(c)}
		} else if c.HasRun() && c.Restart != record.NoRestart {
			progress.Containers[name] = record.Container{ID: c.Newest().ID, Restart: c.Restart}
		}
	}
	return progress
}
