package lifecycle

import (
	"cmp"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/backoff"
	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
	"github.com/resizelet/resizelet/cri/podspec"
	"github.com/resizelet/resizelet/store/record"
)

const (
	reasonPullFailed  = "ErrImagePull"
	reasonPullBackOff = "ImagePullBackOff"

	// pullErrorShown is how long a failed pull shows as such, before it shows as
	// the back-off that follows.
	pullErrorShown = 2 * time.Second
)

var pullRetries = backoff.Exponential{First: firstBackOff, Max: 5 * time.Minute}

// image is what is known of the image in a container's spec.
type image struct {
	hash     uint64 // the container's, which the image decides
	ref      string // for the next start; empty until pulled
	failedAt time.Time
}

func (p *Pod) imageChanged(c *Container) {
	c.image, c.Waiting = image{hash: podspec.Hash(c.Spec)}, nil
	p.ops.Cancel(op.Pull{Container: c.Spec.Name}.Key())
	p.ResetBackOff(c)
}

// outdated reports whether a running container was made from another image. An
// init container, which may be in the middle of a migration, is left to finish.
func (c *Container) outdated() bool {
	hash := c.Newest().Hash
	return hash != 0 && (c.Role == resources.Regular || c.Role == resources.Sidecar) && hash != c.image.hash
}

func (p *Pod) pull(c *Container) {
	step := op.Pull{Container: c.Spec.Name, Image: c.Spec.Image, Sandbox: p.sandbox().Sandbox}
	// A resize must not hang on a registry. Any other image needs the pod's own credentials.
	if i := c.Newest(); c.Restart == record.RestartToResize && i.Hash == c.image.hash && c.Spec.ImagePullPolicy == v1.PullAlways {
		step.Reuse = i.ImageID
	}
	if p.ops.Begin(step) || c.Waiting == nil || c.Waiting.Reason != reasonPullFailed || p.ops.Busy(step.Key()) {
		return
	}
	if p.ops.Passed(c.image.failedAt.Add(pullErrorShown)) {
		message := fmt.Sprintf("Back-off pulling image %q", c.Spec.Image)
		p.ops.Normal(c.Spec.Name, "BackOff", message)
		p.ops.Warn(c.Spec.Name, "Failed", "Error: "+reasonPullBackOff)
		c.Waiting = &v1.ContainerStateWaiting{Reason: reasonPullBackOff, Message: message + ": " + reasonPullFailed + ": " + c.Waiting.Message}
	}
}

func (p *Pod) pulled(s op.Pull, o op.Outcome) {
	switch c, failures := p.Named(s.Container), p.ops.Get(s.Key()).Failures; {
	case s.Image != c.Spec.Image:
	case o.Failure == nil:
		c.image.ref = o.ImageRef
	case failures > 0 && !o.Is(op.Unreachable):
		c.Waiting = &v1.ContainerStateWaiting{Reason: cmp.Or(o.Failure.Reason, reasonPullFailed), Message: o.Failure.Message}
		c.image.failedAt = p.ops.Now
		wait := firstBackOff
		if c.Waiting.Reason == reasonPullFailed {
			wait = pullRetries.Delay(failures)
		}
		p.ops.RetryAfter(s.Key(), wait)
	}
}
