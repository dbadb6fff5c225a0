package lifecycle

import (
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
	reasonPullFailed    = "ErrImagePull"
	reasonPullBackOff   = "ImagePullBackOff"
	reasonNeverPull     = "ErrImageNeverPull"
	reasonInvalidName   = "InvalidImageName"
	reasonInspectFailed = "ImageInspectError"

	// pullErrorShown is how long a failed pull shows as such, before it shows as
	// the back-off that follows.
	pullErrorShown = 2 * time.Second
)

var pullRetries = backoff.Exponential{First: firstBackOff, Max: 5 * time.Minute}

// image is what is known of the image in a container's spec.
type image struct {
	hash     uint64 // the container's, which the image decides
	ref      string // for the next start; empty until pulled
	absent   bool   // the node has just been found to lack it
	failures int    // of pulls in a row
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

// ensureImage takes the next step towards the container's image, by its pull policy.
func (p *Pod) ensureImage(c *Container) {
	name, always := c.Spec.Name, c.Spec.ImagePullPolicy == v1.PullAlways
	find := op.FindImage{Container: name, Image: c.Spec.Image}
	// A resize must not hang on a registry. Any other image needs the pod's own credentials.
	if i := c.Newest(); always && (c.Running != nil || c.Restart == record.RestartToResize) && i.Hash == c.image.hash {
		find.ID = i.ImageID
	}
	if !p.ops.CanBegin(find.Key()) {
		p.showPullBackOff(c)
		return
	}
	switch _, _, err := podspec.Image(p.in.Spec, c.Spec.Image); {
	case err != nil:
		if !c.waitsFor(reasonInvalidName) { // only a new name can mend it
			p.imageFailed(c, reasonInvalidName, "InspectFailed", fmt.Sprintf("Failed to parse image name %q: %v", c.Spec.Image, err))
		}
	case c.image.absent || always && find.ID == "":
		p.ops.Begin(op.Pull{Container: name, Image: c.Spec.Image, Sandbox: p.sandbox().Sandbox})
		p.ops.Normal(name, "Pulling", fmt.Sprintf("Pulling image %q", c.Spec.Image))
	default:
		p.ops.Begin(find)
	}
}

func (c *Container) waitsFor(reason string) bool {
	return c.Waiting != nil && c.Waiting.Reason == reason
}

func (p *Pod) showPullBackOff(c *Container) {
	if !c.waitsFor(reasonPullFailed) || p.ops.Busy(op.Pull{Container: c.Spec.Name}.Key()) || !p.ops.Passed(c.image.failedAt.Add(pullErrorShown)) {
		return
	}
	message := fmt.Sprintf("Back-off pulling image %q", c.Spec.Image)
	p.ops.Normal(c.Spec.Name, "BackOff", message)
	p.ops.Warn(c.Spec.Name, "Failed", "Error: "+reasonPullBackOff)
	c.Waiting = &v1.ContainerStateWaiting{Reason: reasonPullBackOff, Message: message + ": " + reasonPullFailed + ": " + c.Waiting.Message}
}

func (p *Pod) imageFound(s op.FindImage, o op.Outcome) {
	switch c := p.Named(s.Container); {
	case s.Image != c.Spec.Image:
	case o.Failure == nil:
		c.image.ref, c.image.failures = o.Image.Ref, 0
		p.ops.Normal(s.Container, "Pulled", fmt.Sprintf("Container image %q already present on machine", s.Image))
	case !p.ops.Failing(s.Key()), o.Is(op.Unreachable): // cancelled, or soon retried
	case !o.Is(op.Gone):
		p.imageFailed(c, reasonInspectFailed, "InspectFailed", fmt.Sprintf("Failed to inspect image %q: %s", s.Image, o.Failure.Message))
		p.ops.RetryAfter(s.Key(), firstBackOff)
	case c.Spec.ImagePullPolicy == v1.PullNever:
		p.imageFailed(c, reasonNeverPull, reasonNeverPull, fmt.Sprintf("Container image %q is not present with pull policy of Never", s.Image))
		p.ops.RetryAfter(s.Key(), firstBackOff)
	default:
		c.image.absent = true
		p.ops.ForgetFailures(s.Key())
	}
}

func (p *Pod) pulled(s op.Pull, o op.Outcome) {
	c := p.Named(s.Container)
	c.image.absent = false
	switch {
	case s.Image != c.Spec.Image:
	case o.Failure == nil:
		c.image.ref, c.image.failures = o.Image.Ref, 0
		p.ops.Normal(s.Container, "Pulled", fmt.Sprintf("Successfully pulled image %q in %v (%v including waiting). Image size: %d bytes.",
			s.Image, o.Image.Took.Truncate(time.Millisecond), o.Image.WithWaiting.Truncate(time.Millisecond), o.Image.Size))
	case !p.ops.Failing(s.Key()), o.Is(op.Unreachable): // cancelled, or soon retried
	default:
		p.imageFailed(c, reasonPullFailed, "Failed", fmt.Sprintf("Failed to pull image %q: %s", s.Image, o.Failure.Message))
		c.image.failedAt = p.ops.Now
		c.image.failures++
		p.ops.RetryAfter(s.Key(), pullRetries.Delay(c.image.failures))
	}
}

// imageFailed shows a failure in the container's status, and in the kubelet's two events.
func (p *Pod) imageFailed(c *Container, reason, eventReason, message string) {
	c.Waiting = &v1.ContainerStateWaiting{Reason: reason, Message: message}
	p.ops.Warn(c.Spec.Name, eventReason, message)
	p.ops.Warn(c.Spec.Name, "Failed", "Error: "+reason)
}
