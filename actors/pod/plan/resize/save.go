package resize

import (
	"maps"
	"slices"

	"github.com/resizelet/resizelet/store/record"
)

// Unsaved reports whether the store lacks something that Save would add.
func (p *Pod) Unsaved() bool {
	saved, z := &p.in.Saved, &p.progress
	return !saved.BlockedSince.Equal(z.blockedSince) || !sameHistory(saved.History, z.history) || !maps.Equal(saved.Bursts, p.bursts()) ||
		p.hooksUnsaved() || slices.ContainsFunc(p.containers, func(c *container) bool { return !p.shortSaved(c) })
}

// Save adds to the pod's progress what is not about one running container.
func (p *Pod) Save(progress *record.Progress) {
	progress.History, progress.Bursts, progress.ResizeHooks = p.progress.history, p.bursts(), p.hookRecords()
	if since := p.progress.blockedSince; !since.IsZero() {
		progress.BlockedSince = since.UTC()
	}
	progress.Short = map[string]record.Size{}
	for _, c := range p.containers {
		if c.short {
			progress.Short[c.Spec.Name] = c.next.Record()
		}
	}
}

// bursts is how many bursts each cgroup's shrink has seen.
func (p *Pod) bursts() (bursts map[string]int) {
	for _, g := range p.cgroups() {
		if g.shrink.bursts > 0 {
			if bursts == nil {
				bursts = map[string]int{}
			}
			bursts[g.id] = g.shrink.bursts
		}
	}
	return bursts
}
