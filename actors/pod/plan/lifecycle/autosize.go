package lifecycle

import (
	"time"

	"github.com/resizelet/resizelet/actors/core/api/autosizeapi"
	"github.com/resizelet/resizelet/actors/core/resources"
)

// raiseTimeout is how long the restart of a container that was killed for want of memory
// waits for an Autosizer to raise its limit. At the old size it would only be killed again.
const raiseTimeout = 2 * time.Second

// autosized returns the settings of a container that an Autosizer resizes.
func (p *Pod) autosized(c *Container) (_ autosizeapi.Settings, ok bool) {
	text := p.in.Spec.Annotations[autosizeapi.Annotation]
	if text == "" {
		return autosizeapi.Settings{}, false
	}
	settings, _ := autosizeapi.ParseSettings(text) // the autosizer tells the owner of an error
	_, ok = settings.Containers[c.Spec.Name]
	return settings, ok && settings.Mode == autosizeapi.Auto
}

// awaitRaise delays the restart after an exit, if a higher memory limit is to be expected.
func (p *Pod) awaitRaise(c *Container, exited *Instance) {
	settings, ok := p.autosized(c)
	limit := resources.SizeOf(c.Spec.Resources)[resources.Memory].Bound()
	raised := exited.Limits != nil && exited.Limits.Memory < limit
	if ok && exited.OOMKilled() && exited.ExitCode == ExitKilled && !raised && settings.Refused.Memory == "" && limit < settings.Containers[c.Spec.Name].Memory.Max {
		c.raiseDueAt = p.ops.Now.Add(raiseTimeout)
	}
}

// Resized lets a container whose size has changed start at once. An Autosizer changes the
// CPU at every start, so there that must not end the back-off.
func (p *Pod) Resized(c *Container, from, to resources.Size) {
	if _, ok := p.autosized(c); !ok || !from[resources.Memory].Same(to[resources.Memory]) {
		c.raiseDueAt = time.Time{}
		p.ResetBackOff(c)
	}
}
