package plan

import (
	"slices"

	"github.com/resizelet/resizelet/actors/podcache"
)

// RemoveDeadContainers frees the disk of the runs that the pod can do without:
// all of them if it has stopped, and else each container's previous one.
func (p *Pod) RemoveDeadContainers() {
	for _, c := range p.containers {
		for _, r := range c.runs {
			r.unwanted = r.unwanted || r.State == Exited && (p.end.stopped || r != c.newest())
		}
	}
}

// tidy removes from the runtime what nobody will ask for. The newest run of each
// container stays for its status and log, and the one before for its log.
func (p *Pod) tidy() {
	// An evicted pod's containers may be what fills the disk.
	all := p.stage == podcache.Finished && p.deleted() || p.evicted() && p.end.stopped
	reported := p.desired.Reported != nil && over(p.desired.Reported)
	for _, c := range p.containers {
		newest, previous := c.back(0), c.back(1)
		c.runs = slices.DeleteFunc(c.runs, func(r *run) bool { return r.gone && r != newest && r != previous })
		for _, r := range c.runs {
			if r.State == Created && p.sight.doubt {
				continue // it may have started since it was read
			}
			// Until the API has a pod's end, its last runs are the only record of it.
			unwanted := r.unwanted && (r != newest || reported)
			if kept := (r == newest || r == previous && r.State == Exited) && !unwanted; !r.gone && (all || !kept) {
				p.try(Remove{Container: c.spec.Name, ID: r.ID, Unstarted: r.State == Created})
			}
		}
	}
	for i, s := range p.sandboxes {
		holdsRuns := p.find(func(c *container) bool {
			return slices.ContainsFunc(c.runs, func(r *run) bool { return r.SandboxID == s.ID && !r.gone })
		}) != nil
		switch {
		case i == 0 && !all:
		case !s.stopped && !p.anyRunning():
			p.try(StopSandbox{s.ID})
		case !holdsRuns && s.stopped:
			p.try(RemoveSandbox{s.ID})
		}
	}
}

func (p *Pod) doneRemove(s Remove, o Outcome) {
	if o.Failure == nil {
		p.vanished(s.ID)
	} else {
		p.Hint(s.ID) // it may have started after all
	}
}
