package plan

import (
	"cmp"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/cri/podspec"
	"github.com/resizelet/resizelet/store/record"
)

const (
	firstBackOff = 10 * time.Second
	// A run that lasts this long wipes out the crashes before it.
	soundRun = 10 * time.Minute
)

// noteExits closes the books on each run that has ended.
func (p *Pod) noteExits() {
	for _, c := range p.containers {
		r := c.newest()
		if l := c.live; l != nil && (r.ID != l.id || r.State == Exited) {
			p.forget(l.id)
			// What it had given up of its last allocation may be a sibling's by now.
			for _, res := range resources.All {
				c.size[res] = l.kernel[res].Min(l.actuated[res])
			}
			if r.ID == l.id && r.Finished.Before(l.unknownSince) {
				c.restart = record.NoRestart // the exit was its own, so its policy decides
			}
			c.live = nil
		}
		if r == nil || r.State != Exited || r.noted {
			continue
		}
		r.noted = true
		if !r.Started.IsZero() && r.Finished.Sub(r.Started) >= soundRun {
			c.crashes = 0
		}
		if c.restart == record.RestartToResize || c.restart == record.RestartToUpdate || c.role == resources.Init && c.succeeded() {
			c.forgive()
			continue
		}
		// After a failed probe the kubelet counts from the exit before, so a program
		// that has lived longer than its back-off starts again at once.
		switch before := c.back(1); {
		case c.restart != record.RestartUnhealthy:
			c.startAt = p.now.Add(p.backOff(c))
		case before == nil:
			continue
		case p.now.Sub(before.Finished) < p.backOff(c):
			c.startAt = p.now.Add(p.backOff(c))
		}
		c.crashes++
	}
}

// backOff is how long the container waits after its next crash.
func (p *Pod) backOff(c *container) time.Duration {
	if c.crashes == 0 {
		return 0
	}
	return doubled(firstBackOff, c.crashes-1, p.config.MaxBackOff)
}

// forgive clears the container's back-off.
func (c *container) forgive() {
	c.crashes, c.startAt = 0, time.Time{}
	if c.waiting != nil && c.waiting.Reason == reasonBackOff {
		c.waiting = nil
	}
}

// runsAgain reports whether a container whose newest run has exited is due
// another in the same sandbox.
func (p *Pod) runsAgain(c *container) bool {
	r := c.newest()
	switch {
	case c.role == resources.Ephemeral:
		return false
	case c.role == resources.Sidecar, c.restart == record.RestartToResize, c.restart == record.RestartToUpdate:
		return true
	case c.role == resources.Init && c.succeeded():
		return false
	}
	failed := c.restart == record.RestartUnhealthy || c.role == resources.Init
	return p.restartsAfter(c, r.ExitCode) || failed && p.restartPolicy(c) == v1.RestartPolicyOnFailure
}

// restartsAfter reports whether the container's rules and policy ask for another
// run after this exit code.
func (p *Pod) restartsAfter(c *container, code int32) bool {
	for _, rule := range c.spec.RestartPolicyRules {
		if codes := rule.ExitCodes; rule.Action == v1.ContainerRestartRuleActionRestart && codes != nil &&
			slices.Contains(codes.Values, code) == (codes.Operator == v1.ContainerRestartRuleOnExitCodesOpIn) {
			return true
		}
	}
	return policyRestarts(p.restartPolicy(c), code)
}

func policyRestarts(policy v1.RestartPolicy, code int32) bool {
	return policy != v1.RestartPolicyNever && (policy != v1.RestartPolicyOnFailure || code != 0)
}

func (p *Pod) restartPolicy(c *container) v1.RestartPolicy {
	if own := c.spec.RestartPolicy; own != nil {
		return v1.RestartPolicy(*own)
	}
	return cmp.Or(p.spec.Spec.RestartPolicy, v1.RestartPolicyAlways)
}

// over reports whether the container has run, and will not again.
func (p *Pod) over(c *container) bool {
	return c.live == nil && c.newest() != nil && !p.runsAgain(c)
}

// outdated reports whether a running container was made from another image. An
// init container, which may be in the middle of a migration, is left to finish.
func (c *container) outdated() bool {
	hash := c.newest().Hash
	return hash != 0 && (c.role == resources.Regular || c.role == resources.Sidecar) && hash != c.hash()
}

func (c *container) hash() uint64 {
	if c.image.hash == 0 {
		c.image.hash = podspec.Hash(c.spec)
	}
	return c.image.hash
}

// restartsFor reports whether the container takes a change of the resource only
// by starting again, and has one to take.
func (c *container) restartsFor(r resources.Resource) bool {
	return c.live != nil && !c.live.actuated[r].Same(c.target[r]) &&
		slices.Contains(c.spec.ResizePolicy, v1.ContainerResizePolicy{ResourceName: r.Name(), RestartPolicy: v1.RestartContainer})
}

func (c *container) restartsToResize() bool {
	return c.restartsFor(resources.CPU) || c.restartsFor(resources.Memory)
}

// decideRestarts marks the running containers that are to be replaced. Until
// its stop begins, a container can be let off: a resize that is reverted in time
// restarts nothing.
func (p *Pod) decideRestarts() {
	for _, c := range p.sized() {
		switch {
		case c.live == nil || c.live.halt != nil || c.restart == record.RestartUnhealthy:
		case p.desired.Source == Stored && !p.volumes.ready, len(p.desired.Unsupported) > 0:
			c.restart = record.NoRestart // it might not start again
		case c.outdated():
			c.restart = record.RestartToUpdate
		case c.restartsToResize() && !p.node.Paused && p.fitsOnceRestarted(c):
			c.restart = record.RestartToResize
		default:
			c.restart = record.NoRestart
		}
	}
}

// fitsOnceRestarted reports whether the container's new size needs no room from
// a sibling that is shrinking in place. If it does, it is better left running.
func (p *Pod) fitsOnceRestarted(c *container) bool {
	for _, r := range resources.All {
		mixture := p.allocated.TotalWith(r, func(i int) resources.RequestLimit {
			if other := p.containers[i]; other.live != nil && !other.restartsToResize() {
				return other.ceiling(r)
			}
			return p.containers[i].target[r]
		})
		if !hasRoom(p.group.kernel[r].Max(p.group.target[r]), mixture, c.ceiling(r), c.target[r]) {
			return false
		}
	}
	return true
}

// replace stops a running container that is marked for a restart. The mark goes
// to disk first, so that a daemon killed after the stop knows to start it.
func (p *Pod) replace(c *container, turn bool) {
	if c.live.halt == nil {
		if !p.restartSaved(c) && !p.mayStopUnsaved(c) {
			return
		}
		p.halt(c, p.graceOf(c))
	}
	p.stop(c, turn)
}

func (p *Pod) restartSaved(c *container) bool {
	stored := p.saved.Containers[c.spec.Name]
	return stored.ID == c.live.id && stored.Restart == c.restart && !p.busy(Save{}.Key())
}

// mayStopUnsaved reports whether a container's stop can do without its mark. One
// that will not run again has none. A sick one cannot wait for the disk, and one
// that is always started again need not. A resize can.
func (p *Pod) mayStopUnsaved(c *container) bool {
	if c.role == resources.Ephemeral || c.restart == record.NoRestart {
		return true
	}
	always := c.restart == record.RestartToUpdate && p.restartPolicy(c) == v1.RestartPolicyAlways
	return (always || c.restart == record.RestartUnhealthy) && p.diskLags()
}
