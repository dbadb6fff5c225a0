package plan

import (
	"cmp"
	"slices"

	"github.com/resizelet/resizelet/actors/podcache"
)

// sight is how well the pod knows what the runtime has.
type sight struct {
	surveyed bool // at least once
	// doubt means that the runtime may have something that is not known here.
	// Nothing is created until a survey begun since has cleared it.
	doubt    bool
	clearing bool     // the survey in flight will clear the doubt
	stale    bool     // a survey is due, and nothing need wait for it
	hints    []string // IDs to look at again
}

func (s *sight) suspect() { s.doubt, s.clearing = true, false }

// Hint says that a container or sandbox may have changed.
func (p *Pod) Hint(id string) {
	if !slices.Contains(p.sight.hints, id) {
		p.sight.hints = append(p.sight.hints, id)
	}
}

// Relisted takes the IDs of the pod's running containers and ready sandboxes,
// from a list of the whole node. It makes up for events that were lost.
func (p *Pod) Relisted(alive []string) {
	var believed []string
	for _, c := range p.containers {
		if c.live != nil {
			believed = append(believed, c.live.id)
		}
	}
	for _, s := range p.sandboxes {
		if s.Ready {
			believed = append(believed, s.ID)
		}
	}
	for _, id := range slices.Concat(alive, believed) {
		if slices.Contains(alive, id) != slices.Contains(believed, id) {
			p.Hint(id)
		}
	}
}

// Resync asks for everything to be read again, and every failed step retried.
func (p *Pod) Resync() {
	p.sight.stale, p.volumes.due, p.audit.due = true, true, p.now
	for name := range p.lanes {
		p.hurry(name)
	}
}

func (p *Pod) observe() {
	s := &p.sight
	s.hints = slices.DeleteFunc(s.hints, p.follow)
	if (s.doubt || s.stale) && p.free(Relist{}.Key()) {
		p.try(Relist{Known: p.knownIDs()})
		s.clearing, s.stale = s.doubt, false
	}
}

// follow acts on a hint, and reports whether it has been dealt with.
func (p *Pod) follow(id string) bool {
	if _, r := p.runByID(id); r != nil {
		if r.State == Exited && (r.gone || r.ExitCode != exitKilled || r.Reason == reasonOOMKilled) {
			p.cancel(Inspect{ID: id}.Key())
			return true
		}
		return p.try(Inspect{ID: id})
	}
	if s := p.sandboxByID(id); s != nil {
		if !s.Ready {
			p.cancel(Inspect{ID: id}.Key())
			return true
		}
		return p.try(Inspect{ID: id, Sandbox: true})
	}
	if p.anyBusy(StartKind, SandboxKind) { // it may be what that step is making
		return false
	}
	p.sight.stale = p.sight.stale || p.stage != podcache.Finished || !p.end.purged
	return true
}

func (p *Pod) knownIDs() (ids []string) {
	for _, c := range p.containers {
		for _, r := range c.runs {
			ids = append(ids, r.ID)
		}
	}
	for _, s := range p.sandboxes {
		ids = append(ids, s.ID)
	}
	return ids
}

func (p *Pod) runByID(id string) (*container, *run) {
	for _, c := range p.containers {
		for _, r := range c.runs {
			if r.ID == id {
				return c, r
			}
		}
	}
	return nil, nil
}

func (p *Pod) sandboxByID(id string) *sandbox {
	if i := slices.IndexFunc(p.sandboxes, func(s *sandbox) bool { return s.ID == id }); i >= 0 {
		return p.sandboxes[i]
	}
	return nil
}

func (p *Pod) doneRelist(s Relist, o Outcome) {
	if o.Failure != nil {
		p.sight.stale = true
		return
	}
	first := !p.sight.surveyed
	p.sight.surveyed = true
	if p.sight.clearing {
		p.sight.doubt, p.sight.clearing = false, false
	}
	// What a step in flight is making comes with that step's outcome.
	for _, seen := range o.Sandboxes {
		if p.sandboxByID(seen.ID) != nil || !p.busy(RunSandbox{}.Key()) {
			p.sawSandbox(seen)
		}
	}
	slices.SortFunc(o.Containers, func(a, b ContainerInstance) int { return cmp.Compare(b.Attempt, a.Attempt) })
	for _, seen := range o.Containers {
		if _, r := p.runByID(seen.ID); r != nil || !p.busy(Start{Container: seen.Container}.Key()) {
			p.sawRun(seen, o)
		}
	}
	for _, id := range s.Known {
		if !slices.ContainsFunc(o.Containers, func(r ContainerInstance) bool { return r.ID == id }) &&
			!slices.ContainsFunc(o.Sandboxes, func(s Sandbox) bool { return s.ID == id }) {
			p.vanished(id)
		}
	}
	if first {
		p.adopt(o)
	}
}

func (p *Pod) doneInspect(s Inspect, o Outcome) {
	p.noteRuntime(s.ID, o)
	p.sawOne(s.ID, o)
}

// sawOne takes in what a step found of the one container or sandbox it was about.
func (p *Pod) sawOne(id string, o Outcome) {
	switch {
	case o.Is(Gone):
		p.vanished(id)
	case o.Failure != nil:
		p.Hint(id)
	}
	for _, seen := range o.Sandboxes {
		if p.sandboxByID(seen.ID) != nil {
			p.sawSandbox(seen)
		}
	}
	for _, seen := range o.Containers {
		if _, r := p.runByID(seen.ID); r != nil {
			p.sawRun(seen, o)
		}
	}
}

func (p *Pod) sawSandbox(seen Sandbox) {
	if s := p.sandboxByID(seen.ID); s != nil {
		s.Ready = s.Ready && seen.Ready
		return
	}
	p.sandboxes = append(p.sandboxes, &sandbox{Sandbox: seen})
	slices.SortStableFunc(p.sandboxes, func(a, b *sandbox) int { return cmp.Compare(b.Attempt, a.Attempt) })
}

// sawRun merges a reading of a run. Readings arrive in any order, so one that
// would move the run back is an old one.
func (p *Pod) sawRun(seen ContainerInstance, o Outcome) {
	c, r := p.runByID(seen.ID)
	switch {
	case r == nil:
		if c = p.named(seen.Container); c == nil {
			return // not of this spec: it goes with its sandbox
		}
		r = c.add(seen)
	case seen.State > r.State:
		seen.SandboxID = r.SandboxID
		r.ContainerInstance = seen
	default:
		r.Unknown = r.Unknown || seen.Unknown && r.State == Running
		if seen.Reason == reasonOOMKilled { // the runtime may hear of the kill after the exit
			r.Reason = seen.Reason
		}
		return
	}
	if r != c.newest() {
		return
	}
	if p.noteOOMKills(r); c.live != nil {
		return
	}
	if r.State == Running {
		p.adoptRun(c, r, o)
	}
	c.replaced()
}

// vanished notes that the runtime no longer has a container or a sandbox. A run
// that had started stays known, as the pod's status depends on it.
func (p *Pod) vanished(id string) {
	p.forget(id)
	p.sandboxes = slices.DeleteFunc(p.sandboxes, func(s *sandbox) bool { return s.ID == id })
	c, r := p.runByID(id)
	switch {
	case r == nil:
	case r.State == Created:
		c.drop(id)
	case r.State == Running:
		r.lose(p.now)
	default:
		r.gone = true
	}
}

// forget closes every lane of a run or a sandbox.
func (p *Pod) forget(id string) {
	for kind := range ReadCgroupsKind {
		if kind != PullKind && kind != StartKind { // those go by name
			p.cancel(Key{kind, id})
		}
	}
}
