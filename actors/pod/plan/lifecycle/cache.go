package lifecycle

import (
	"cmp"
	"slices"

	"github.com/resizelet/resizelet/actors/pod/plan/op"
)

// runtimeCache says how far the pod's sandboxes and instances match the runtime's.
type runtimeCache struct {
	listed bool // at least once
	// invalid means that the runtime may have something that is not known here.
	// Nothing is created until a Relist begun since has ended.
	invalid   bool
	relistDue bool     // though nothing need wait for it
	hints     []string // IDs to inspect
	// unmatched instances are of no container in the spec. A stored spec may lack the
	// newest ephemeral containers. Any other goes with its sandbox.
	unmatched []op.ContainerInstance

	// These are about the Relist in flight.
	validating bool     // it began after the cache became invalid
	known      []string // the IDs that were known when it began
}

func (c *runtimeCache) invalidate() { c.invalid, c.validating = true, false }

// Listed reports whether the runtime has been read. Nothing is decided before.
func (p *Pod) Listed() bool { return p.cache.listed }

// Hint says that a container or sandbox may have changed.
func (p *Pod) Hint(id string) {
	if !slices.Contains(p.cache.hints, id) {
		p.cache.hints = append(p.cache.hints, id)
	}
}

// Relist asks for all of the pod to be read again. Nothing waits for that.
func (p *Pod) Relist() { p.cache.relistDue = true }

// CompareAlive takes the IDs of the pod's running containers and ready sandboxes,
// from a list of the whole node. It makes up for events that were lost.
func (p *Pod) CompareAlive(alive []string) {
	if p.ops.Busy(op.Relist{}.Key()) {
		p.Relist() // the one in flight may bring what is older than this list
	}
	var cached []string
	for _, c := range p.Containers {
		if c.Running != nil {
			cached = append(cached, c.Running.ID)
		}
	}
	for _, s := range p.sandboxes {
		if s.Ready {
			cached = append(cached, s.ID)
		}
	}
	for _, id := range slices.Concat(alive, cached) {
		if slices.Contains(alive, id) != slices.Contains(cached, id) {
			p.Hint(id)
		}
	}
}

// Observe begins the reads of the runtime that are due.
func (p *Pod) Observe() {
	c := &p.cache
	c.hints = slices.DeleteFunc(c.hints, p.inspect)
	if (c.invalid || c.relistDue) && p.ops.CanBegin(op.Relist{}.Key()) {
		c.known, c.validating, c.relistDue = p.knownIDs(), c.invalid, false
		p.ops.Begin(op.Relist{})
	}
}

// inspect acts on a hint, and reports whether it has been dealt with.
func (p *Pod) inspect(id string) bool {
	_, i := p.instance(id)
	s := p.sandboxByID(id)
	switch {
	case i != nil && i.final(), s != nil && !s.Ready:
		p.ops.Cancel(op.Inspect{ID: id}.Key())
		return true
	case i != nil, s != nil:
		return p.ops.Begin(op.Inspect{ID: id, Sandbox: s != nil})
	case p.ops.AnyBusy(op.StartKind, op.SandboxKind): // it may be what that step is making
		return false
	}
	p.cache.relistDue = p.cache.relistDue || p.Phase != Purged
	return true
}

// final reports whether the runtime has nothing more to say of the instance. It may
// hear of an OOM kill after the exit.
func (i *Instance) final() bool {
	return i.State == op.Exited && (i.Removed || i.ExitCode != ExitKilled || i.Reason == reasonOOMKilled)
}

func (p *Pod) knownIDs() (ids []string) {
	for _, c := range p.Containers {
		for _, i := range c.instances {
			ids = append(ids, i.ID)
		}
	}
	for _, s := range p.sandboxes {
		ids = append(ids, s.ID)
	}
	return ids
}

func (p *Pod) instance(id string) (*Container, *Instance) {
	for _, c := range p.Containers {
		for _, i := range c.instances {
			if i.ID == id {
				return c, i
			}
		}
	}
	return nil, nil
}

func (p *Pod) relisted(o op.Outcome) {
	cache := &p.cache
	if o.Failure != nil {
		cache.relistDue = true
		return
	}
	cache.listed, cache.invalid, cache.validating = true, cache.invalid && !cache.validating, false
	// What a step in flight is making comes with that step's outcome.
	for _, seen := range o.Sandboxes {
		if p.sandboxByID(seen.ID) != nil || !p.ops.Busy(op.RunSandbox{}.Key()) {
			p.mergeSandbox(seen)
		}
	}
	slices.SortFunc(o.Containers, func(a, b op.ContainerInstance) int { return cmp.Compare(b.Attempt, a.Attempt) })
	for _, seen := range o.Containers {
		if _, i := p.instance(seen.ID); i != nil || !p.ops.Busy(op.Start{Container: seen.Container}.Key()) {
			p.mergeInstance(seen, o)
		}
	}
	for _, id := range cache.known {
		if !slices.ContainsFunc(o.Containers, func(i op.ContainerInstance) bool { return i.ID == id }) &&
			!slices.ContainsFunc(o.Sandboxes, func(s op.Sandbox) bool { return s.ID == id }) {
			p.vanished(id)
		}
	}
}

// inspected takes in what a step found of the one container or sandbox it was about.
func (p *Pod) inspected(id string, o op.Outcome) {
	switch {
	case o.Is(op.Gone):
		p.vanished(id)
	case o.Failure != nil:
		p.Hint(id)
	}
	for _, seen := range o.Sandboxes {
		if p.sandboxByID(seen.ID) != nil {
			p.mergeSandbox(seen)
		}
	}
	for _, seen := range o.Containers {
		if _, i := p.instance(seen.ID); i != nil {
			p.mergeInstance(seen, o)
		}
	}
}

func (p *Pod) mergeSandbox(seen op.Sandbox) {
	if s := p.sandboxByID(seen.ID); s != nil {
		s.Ready = s.Ready && seen.Ready
		return
	}
	p.sandboxes = append(p.sandboxes, &sandbox{Sandbox: seen})
	slices.SortStableFunc(p.sandboxes, func(a, b *sandbox) int { return cmp.Compare(b.Attempt, a.Attempt) })
}

// mergeInstance takes in a status from the runtime. Statuses arrive in any order, so
// one that would move the instance back is an old one.
func (p *Pod) mergeInstance(seen op.ContainerInstance, o op.Outcome) {
	c, i := p.instance(seen.ID)
	switch {
	case i == nil:
		if c = p.Named(seen.Container); c == nil {
			p.cache.unmatched = append(slices.DeleteFunc(p.cache.unmatched, func(i op.ContainerInstance) bool { return i.ID == seen.ID }), seen)
			return
		}
		i = c.add(seen)
	case seen.State > i.State:
		seen.SandboxID = i.SandboxID
		i.ContainerInstance = seen
	default:
		i.Unknown = i.Unknown || seen.Unknown && i.State == op.Running
		if seen.Reason == reasonOOMKilled {
			i.Reason = seen.Reason
		}
		return
	}
	if i != c.Newest() {
		return
	}
	if p.noteOOMKills(i); c.Running == nil {
		p.adoptInstance(c, i, o)
	}
}

// adoptUnmatched gives a container that is new in the spec the instances that it has.
func (p *Pod) adoptUnmatched(c *Container) {
	for _, seen := range p.cache.unmatched {
		if seen.Container == c.Spec.Name {
			p.mergeInstance(seen, op.Outcome{})
			p.Hint(seen.ID)
		}
	}
}

// vanished notes that the runtime no longer has a container or a sandbox. An instance
// that had started stays known, as the pod's status depends on it.
func (p *Pod) vanished(id string) {
	p.ops.CancelAll(id)
	p.sandboxes = slices.DeleteFunc(p.sandboxes, func(s *sandbox) bool { return s.ID == id })
	switch c, i := p.instance(id); {
	case i == nil:
	case i.State == op.Created:
		c.instances = slices.DeleteFunc(c.instances, func(other *Instance) bool { return other == i })
	case i.State == op.Running:
		i.lose(p.ops.Now)
	default:
		i.Removed = true
	}
}
