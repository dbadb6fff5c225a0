package resize

import (
	"fmt"
	"time"

	"github.com/resizelet/resizelet/actors/core/resources"
)

// overridden returns what the kernel has of a running container's resource, if
// that is not what the runtime was given. A wrapper or an NRI plugin may rewrite
// a size. A limit that the container does not ask for is no concern of a resize.
func (p *Pod) overridden(c *container, r resources.Resource) (has resources.RequestLimit, ok bool) {
	g := c.cgroup
	if !g.wasRead || g.state[r] == unrecorded { // systemd may have undone that write
		return has, false
	}
	given := g.written[r]
	has = p.in.Config.Kernel.Read(g.lastRead, g.written)[r]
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

func (p *Pod) overrideErrors() (messages []string) {
	for _, c := range p.containers {
		if c.cgroup != nil && p.anyOverridden(c) {
			messages = append(messages, fmt.Sprintf("the runtime was given %s for container %q, and the kernel has %s", c.cgroup.written, c.Spec.Name, p.inForce(c)))
		}
	}
	return messages
}

// retryOverridden gives the runtime a size again that it did not put in force,
// unless that would take one more shrink for it to undo.
func (p *Pod) retryOverridden() {
	for _, c := range p.containers {
		g := c.cgroup
		if p.progress.active != nil && g != nil && g.update == updateDone && p.anyOverridden(c) &&
			p.inForce(c)[resources.Memory].Bound() <= g.written[resources.Memory].Bound() {
			g.update = updateDue
			p.ops.WakeAt(p.ops.Now.Add(50 * time.Millisecond)) // this turn's calls have been made
		}
	}
}
