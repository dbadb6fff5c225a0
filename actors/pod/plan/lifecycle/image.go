package lifecycle

import (
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/backoff"
	"github.com/resizelet/resizelet/actors/core/podutil"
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

// image is what is known of the image in a container's spec, and of those that it mounts.
type image struct {
	hash     uint64            // the container's, which the image decides
	ref      string            // for the next start; empty until pulled
	volumes  map[string]string // the same for each image volume, by its name
	absent   bool              // the node has just been found to lack the one that is wanted
	failures int               // of pulls in a row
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

// wantedImage is one that a container needs in order to start.
type wantedImage struct {
	volume string // empty for its own
	name   string
	policy v1.PullPolicy
}

// wanted returns the next image to get: that of each volume, and then the container's own.
func (p *Pod) wanted(c *Container) wantedImage {
	for mount, volume := range podutil.ImageMounts(p.in.Spec, c.Spec) {
		if c.image.volumes[mount.Name] == "" {
			return wantedImage{mount.Name, volume.Reference, volume.PullPolicy}
		}
	}
	return wantedImage{name: c.Spec.Image, policy: c.Spec.ImagePullPolicy}
}

func (w wantedImage) is(volume, name string) bool { return w.volume == volume && w.name == name }

// ranWith returns what the newest instance had for the image, unless the spec has changed since.
func (c *Container) ranWith(w wantedImage) string {
	switch i := c.Newest(); {
	case i == nil:
	case w.volume != "":
		return i.VolumeImages[w.volume]
	case i.Hash == c.image.hash:
		return i.ImageID
	}
	return ""
}

func (i *image) got(volume, ref string) {
	if i.failures = 0; volume == "" {
		i.ref = ref
		return
	}
	if i.volumes == nil {
		i.volumes = map[string]string{}
	}
	i.volumes[volume] = ref
}

// ensureImage takes the next step towards the container's images, by their pull policies.
func (p *Pod) ensureImage(c *Container) {
	w := p.wanted(c)
	name, always := c.Spec.Name, w.policy == v1.PullAlways
	find := op.FindImage{Container: name, Volume: w.volume, Image: w.name}
	if i := c.Newest(); i != nil && !i.Removed { // else it may be known from the API alone
		find.Ran = c.ranWith(w)
	}
	// A resize must not hang on a registry. Any other image needs the pod's own credentials.
	if always && (c.Running != nil || c.Restart == record.RestartToResize) {
		find.ID = c.ranWith(w)
	}
	if !p.ops.CanBegin(find.Key()) {
		p.showPullBackOff(c)
		return
	}
	switch _, _, err := podspec.Image(p.in.Spec, w.name); {
	case err != nil:
		if !c.waitsFor(reasonInvalidName) { // only a new name can mend it
			p.imageFailed(c, reasonInvalidName, "InspectFailed", fmt.Sprintf("Failed to parse image name %q: %v", w.name, err))
		}
	case c.image.absent || always && find.ID == "":
		p.ops.Begin(op.Pull{Container: name, Volume: w.volume, Image: w.name, Sandbox: p.sandbox().Sandbox})
		p.ops.Normal(name, "Pulling", fmt.Sprintf("Pulling image %q", w.name))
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
	message := fmt.Sprintf("Back-off pulling image %q", p.wanted(c).name)
	p.ops.Normal(c.Spec.Name, "BackOff", message)
	p.ops.Warn(c.Spec.Name, "Failed", "Error: "+reasonPullBackOff)
	c.Waiting = &v1.ContainerStateWaiting{Reason: reasonPullBackOff, Message: message + ": " + reasonPullFailed + ": " + c.Waiting.Message}
}

func (p *Pod) imageFound(s op.FindImage, o op.Outcome) {
	switch c := p.Named(s.Container); {
	case !p.wanted(c).is(s.Volume, s.Image):
	case o.Failure == nil:
		c.image.got(s.Volume, o.Image.Ref)
		p.ops.Normal(s.Container, "Pulled", fmt.Sprintf("Container image %q already present on machine", s.Image))
	case !p.ops.Failing(s.Key()), o.Is(op.Unreachable): // cancelled, or soon retried
	case !o.Is(op.Gone):
		p.imageFailed(c, reasonInspectFailed, "InspectFailed", fmt.Sprintf("Failed to inspect image %q: %s", s.Image, o.Failure.Message))
		p.ops.RetryAfter(s.Key(), firstBackOff)
	case p.wanted(c).policy == v1.PullNever:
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
	case !p.wanted(c).is(s.Volume, s.Image):
	case o.Failure == nil:
		c.image.got(s.Volume, o.Image.Ref)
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
