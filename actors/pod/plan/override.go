package plan

import (
	"fmt"

	"github.com/resizelet/resizelet/actors/core/resources"
)

// overridden returns what the kernel has of a running container's resource, if
// that is not what the runtime was given. A wrapper or an NRI plugin may rewrite
// a size. A limit that the container does not ask for is no concern of a resize.
func (p *Pod) overridden(c *container, r resources.Resource) (has resources.RequestLimit, ok bool) {
	l := c.live
	if !l.measured {
		return has, false
	}
	given := l.kernel[r]
	has = p.config.Kernel.Read(l.yardstick, l.kernel)[r]
	if given.Limit.Value() == 0 {
		has.Limit = given.Limit
	}
	return has, has.Bound() != given.Bound() || r == resources.CPU && !has.Same(given)
}

func (p *Pod) anyOverridden(c *container) bool {
	_, cpu := p.overridden(c, resources.CPU)
	_, memory := p.overridden(c, resources.Memory)
	return cpu || memory
}

func (p *Pod) overrideFaults() (faults []string) {
	for _, c := range p.sized() {
		if c.live != nil && p.anyOverridden(c) {
			faults = append(faults, fmt.Sprintf("the runtime was given %s for container %q, and the kernel has %s", c.live.kernel, c.spec.Name, p.inForce(c)))
		}
	}
	return faults
}

// retryOverridden gives the runtime a size again that it did not put in force,
// unless that would take one more shrink for it to undo.
func (p *Pod) retryOverridden() {
	for _, c := range p.sized() {
		l := c.live
		if p.resize.active != nil && l != nil && l.record == agreed && p.anyOverridden(c) &&
			p.inForce(c)[resources.Memory].Bound() <= l.kernel[resources.Memory].Bound() {
			l.record = stale
			p.reached(p.now.Add(firstRetry)) // this turn's calls have been made
		}
	}
}
