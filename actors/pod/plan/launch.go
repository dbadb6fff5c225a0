package plan

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/store/record"
)

const (
	reasonBackOff     = "CrashLoopBackOff"
	reasonPullFailed  = "ErrImagePull"
	reasonPullBackOff = "ImagePullBackOff"

	lastPullBackOff = 5 * time.Minute
	// pullErrorShown is how long a failed pull shows as such, before it shows as
	// the back-off that follows.
	pullErrorShown = 2 * time.Second
)

// image is what is known of the image in a container's spec.
type image struct {
	hash     uint64 // the container's, which the image decides; 0 until needed
	ref      string // for the next start; empty until pulled
	failedAt time.Time
}

func (p *Pod) imageChanged(c *container) {
	c.image, c.waiting = image{}, nil
	c.forgive()
	p.cancel(Pull{Container: c.spec.Name}.Key())
	p.hurry(Start{Container: c.spec.Name}.Key())
}

// launch takes a container that does not run one step towards running, if it should.
func (p *Pod) launch(c *container, s *sandbox) {
	start := Start{Container: c.spec.Name, Sandbox: s.Sandbox}
	if p.busy(start.Key()) || !p.due(c, s) || !p.itsTurn(c, s) {
		return
	}
	if len(p.desired.Unsupported) > 0 {
		p.warnUnsupported()
		return
	}
	if !p.reached(c.startAt) {
		p.showBackOff(c)
		return
	}
	if c.image.ref == "" {
		p.pull(c, s)
		return
	}
	// An abandoned run has the name that the new one needs, and one that has
	// lost its place as the newest must not run beside it.
	if slices.ContainsFunc(c.runs, func(r *run) bool { return r.State != Exited }) {
		return
	}
	if p.sight.doubt || p.asking() || !p.sizeReady(c) || !p.volumesReady() || p.desired.Source == Stored && c.newest() == nil {
		return
	}
	c.short = c.role != resources.Ephemeral && !c.size.Same(c.target)
	if !p.shortSaved(c) && (c.short || p.failure(Save{}.Key()) == nil) {
		return
	}
	if !p.postStartSaved(c) && !p.diskLags() {
		return
	}
	start.ImageRef, start.Size, start.Attempt = c.image.ref, c.size, c.nextAttempt()
	p.try(start)
}

// due reports whether a container that does not run is to be started.
func (p *Pod) due(c *container, s *sandbox) bool {
	switch {
	case c.role == resources.Init && p.frontier(s) > c.index:
		return false
	case c.newest() == nil, c.role == resources.Init && !c.ranIn(s):
		return true
	}
	return p.runsAgain(c)
}

// frontier is the index of the last container that has run in the sandbox, or
// -1. Whatever had to come before that one has been and gone, even if the
// runtime has no trace of it.
func (p *Pod) frontier(s *sandbox) int {
	for i, c := range slices.Backward(p.sized()) {
		if c.ranIn(s) {
			return i
		}
	}
	return -1
}

// itsTurn reports whether the containers before this one let it start.
func (p *Pod) itsTurn(c *container, s *sandbox) bool {
	if c.role == resources.Ephemeral || c.ranIn(s) {
		return true
	}
	frontier := p.frontier(s)
	for _, before := range p.containers[:c.index] {
		switch {
		case before.role != resources.Regular:
			if before.index >= frontier && !before.initialised(s) {
				return false
			}
		case before.live != nil:
			if before.live.hook == hookDue {
				return false
			}
		case !before.ranIn(s) && before.waiting == nil && p.due(before, s):
			return false
		}
	}
	return true
}

// initialised reports whether an init container or a sidecar lets the next start.
func (c *container) initialised(s *sandbox) bool {
	if c.role == resources.Sidecar {
		return c.live != nil && c.live.started
	}
	return c.ranIn(s) && c.live == nil && c.succeeded()
}

func (p *Pod) showBackOff(c *container) {
	if c.waiting != nil && c.waiting.Reason == reasonBackOff {
		return
	}
	pod := fmt.Sprintf("%s_%s(%s)", p.spec.Name, p.spec.Namespace, p.spec.UID)
	wait := doubled(firstBackOff, max(c.crashes-2, 0), p.config.MaxBackOff)
	c.waiting = &v1.ContainerStateWaiting{
		Reason:  reasonBackOff,
		Message: fmt.Sprintf("back-off %s restarting failed container=%s pod=%s", wait, c.spec.Name, pod),
	}
	p.event(v1.EventTypeWarning, "BackOff", fmt.Sprintf("Back-off restarting failed container %s in pod %s", c.spec.Name, pod), c)
}

func (p *Pod) pull(c *container, s *sandbox) {
	step := Pull{Container: c.spec.Name, Image: c.spec.Image, Sandbox: s.Sandbox}
	// A resize must not hang on a registry. Any other image needs the pod's own login.
	if r := c.newest(); c.restart == record.RestartToResize && r.Hash == c.hash() && c.spec.ImagePullPolicy == v1.PullAlways {
		step.Reuse = r.ImageID
	}
	if p.try(step) || c.waiting == nil || c.waiting.Reason != reasonPullFailed || p.busy(step.Key()) {
		return
	}
	if p.reached(c.image.failedAt.Add(pullErrorShown)) {
		message := fmt.Sprintf("Back-off pulling image %q", c.spec.Image)
		p.event(v1.EventTypeNormal, "BackOff", message, c)
		p.event(v1.EventTypeWarning, "Failed", "Error: "+reasonPullBackOff, c)
		c.waiting = &v1.ContainerStateWaiting{Reason: reasonPullBackOff, Message: message + ": " + reasonPullFailed + ": " + c.waiting.Message}
	}
}

func (p *Pod) donePull(s Pull, o Outcome) {
	c, l := p.named(s.Container), p.lanes[s.Key()]
	switch {
	case s.Image != c.spec.Image:
	case o.Failure == nil:
		c.image.ref = o.ImageRef
	case l != nil && !o.Is(Unreachable):
		c.waiting = &v1.ContainerStateWaiting{Reason: cmp.Or(o.Failure.Reason, reasonPullFailed), Message: o.Failure.Message}
		c.image.failedAt = p.now
		wait := firstBackOff
		if c.waiting.Reason == reasonPullFailed {
			wait = doubled(firstBackOff, l.failures-1, lastPullBackOff)
		}
		p.delay(s.Key(), wait)
	}
}

func (p *Pod) doneStart(s Start, o Outcome) {
	c := p.named(s.Container)
	c.image.ref = ""
	for _, seen := range o.Containers {
		r := c.add(seen)
		if seen.State == Created {
			continue
		}
		c.replaced()
		p.noteOOMKills(r)
		if seen.State == Running {
			p.enliven(c, r, s.Size, o)
		}
	}
	l := p.lanes[s.Key()]
	if o.Failure == nil || l == nil {
		c.attempted = o.Failure != nil
		if c.attempted {
			p.sight.suspect()
		}
		return
	}
	if r := c.newest(); r == nil || len(o.Containers) == 0 || r.ID != o.Containers[0].ID {
		c.attempted = true
		p.sight.suspect()
	}
	if o.Is(Failed) {
		c.waiting = &v1.ContainerStateWaiting{Reason: cmp.Or(o.Failure.Reason, "CreateContainerError"), Message: o.Failure.Message}
		p.delay(s.Key(), doubled(250*time.Millisecond, l.failures-1, firstBackOff))
	}
}

func (p *Pod) donePostStart(s PostStart, o Outcome) {
	c := p.running(s.ID)
	switch {
	case c == nil || c.live.halt != nil || c.live.hook != hookDue || o.Is(Unreachable):
	case o.Failure == nil:
		c.live.hook = hookDone
	default:
		c.live.hook = hookFailed
		c.waiting = &v1.ContainerStateWaiting{Reason: "PostStartHookError", Message: o.Failure.Message}
		p.halt(c, p.grace()).why = "FailedPostStartHook"
	}
}
