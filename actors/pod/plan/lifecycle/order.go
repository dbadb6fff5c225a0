package lifecycle

import (
	"slices"

	"github.com/resizelet/resizelet/actors/core/resources"
)

// ShouldStart reports whether a container that does not run is to be started.
func (p *Pod) ShouldStart(c *Container) bool {
	switch {
	case c.Role == resources.Init && p.lastStarted() > c.Index:
		return false
	case !c.HasRun(), c.Role == resources.Init && !c.ranIn(p.sandbox()):
		return true
	}
	return p.WillRestart(c)
}

// lastStarted is the index of the last container that has run in the newest sandbox,
// or -1. All that must come before that one has run, even if the runtime has no
// trace of it.
func (p *Pod) lastStarted() int {
	for i, c := range slices.Backward(p.Sized()) {
		if c.ranIn(p.sandbox()) {
			return i
		}
	}
	return -1
}

// RanUnseen reports whether an init container must have succeeded, though neither the
// runtime nor the API has a trace of it.
func (p *Pod) RanUnseen(c *Container) bool {
	return c.Role == resources.Init && !c.HasRun() && slices.ContainsFunc(p.Sized()[c.Index:], (*Container).HasRun)
}

// turnToStart reports whether the containers before this one let it start.
func (p *Pod) turnToStart(c *Container) bool {
	s := p.sandbox()
	if c.Role == resources.Ephemeral || c.ranIn(s) {
		return true
	}
	last := p.lastStarted()
	for _, before := range p.Containers[:c.Index] {
		switch {
		case before.Role != resources.Regular:
			if before.Index >= last && !before.initialised(s) {
				return false
			}
		case before.Running != nil:
			if before.Running.postStart == hookDue {
				return false
			}
		case !before.ranIn(s) && before.Waiting == nil && p.ShouldStart(before):
			return false
		}
	}
	return true
}

// turnToStop gives the order in which a whole pod stops: sidecars last, in the
// reverse of their order.
func (p *Pod) turnToStop(c *Container) bool {
	return c.Role != resources.Sidecar || !slices.ContainsFunc(p.Sized()[c.Index+1:], isRunning)
}

// initialised reports whether an init container or a sidecar lets the next start.
func (c *Container) initialised(s *sandbox) bool {
	if c.Role == resources.Sidecar {
		return c.Running != nil && c.Running.Started
	}
	return c.ranIn(s) && c.Running == nil && c.Succeeded()
}

// pastInit reports whether the pod has got past its init containers, since it last started over.
func (p *Pod) pastInit() bool {
	return slices.ContainsFunc(p.Containers, func(c *Container) bool { return c.Role == resources.Regular && c.HasRun() && !c.RestartsWithPod() })
}

// Uninitialised lists the init containers and sidecars that have not done their part.
func (p *Pod) Uninitialised() (names []string) {
	if p.pastInit() {
		return nil
	}
	last := p.lastStarted()
	for _, c := range p.Sized() {
		if c.Role != resources.Regular && c.Index >= last && !c.initialised(p.sandbox()) {
			names = append(names, c.Spec.Name)
		}
	}
	return names
}

// WasNext reports whether a container that never started could have, when its pod
// began to stop.
func (p *Pod) WasNext(c *Container) bool {
	switch c.Role {
	case resources.Regular:
		return p.stopping.initialised || p.pastInit()
	case resources.Init, resources.Sidecar:
		return c.Index == 0 || slices.ContainsFunc(p.Sized()[c.Index:], (*Container).HasRun)
	case resources.Ephemeral:
	}
	return false
}
