package launch

import (
	"context"
	_ "crypto/sha256" // for the digests in image names
	_ "crypto/sha512"
	"errors"
	"fmt"
	"time"

	imagename "github.com/distribution/reference"
	v1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/resizelet/resizelet/actors/core/podutil"
)

// EnsureImage returns the runtime's reference to a container's image, which it
// pulls if the container's policy says so. If reuse names an image that the node
// has, that is taken instead.
func (l *Launcher) EnsureImage(ctx context.Context, pod *v1.Pod, c *v1.Container, reuse string, sandbox Sandbox) (imageRef string, err error) {
	about := podutil.Reference(pod, c.Name)
	fail := func(reason, event string, err error) (string, error) {
		l.warn(ctx, about, event, "%v", err)
		l.warn(ctx, about, "Failed", "Error: %s", reason)
		return "", failure(reason, err)
	}
	name, err := imagename.ParseNormalizedNamed(c.Image)
	if err != nil {
		return fail(ReasonImageName, "InspectFailed", sentence("Failed to parse image name %q: %w", c.Image, err))
	}
	spec := &runtimeapi.ImageSpec{Image: c.Image, UserSpecifiedImage: c.Image, Annotations: pod.Annotations}
	if imagename.IsNameOnly(name) {
		spec.Image += ":latest" // which registry a short name means is the runtime's to say
	}

	if c.ImagePullPolicy != v1.PullAlways || reuse != "" {
		local := spec
		if reuse != "" {
			local = &runtimeapi.ImageSpec{Image: reuse}
		}
		switch image, err := l.opts.Runtime.ImageStatus(ctx, local); {
		case err != nil:
			return fail(ReasonImageInspect, "InspectFailed", sentence("Failed to inspect image %q: %w", c.Image, err))
		case image != nil:
			l.tell(about, "Pulled", "Container image %q already present on machine", c.Image)
			return image.Id, nil
		case c.ImagePullPolicy == v1.PullNever:
			return fail(ReasonNeverPull, ReasonNeverPull, sentence("Container image %q is not present with pull policy of Never", c.Image))
		}
	}

	config, err := l.node().Sandbox(pod, sandbox.Attempt, sandbox.CgroupParent)
	if err != nil {
		return fail(ReasonConfig, "Failed", err)
	}
	l.tell(about, "Pulling", "Pulling image %q", c.Image)
	asked := time.Now()
	imageRef, took, err := l.pull(ctx, spec, l.credentials(ctx, pod, name.Name()), config)
	if err != nil {
		return fail(ReasonPull, "Failed", sentence("Failed to pull image %q: %w", c.Image, err))
	}
	image, _ := l.opts.Runtime.ImageStatus(ctx, &runtimeapi.ImageSpec{Image: imageRef}) // only for its size
	l.tell(about, "Pulled", "Successfully pulled image %q in %v (%v including waiting). Image size: %d bytes.",
		c.Image, took.Truncate(time.Millisecond), time.Since(asked).Truncate(time.Millisecond), image.GetSize())
	return imageRef, nil
}

// sentence makes an error that is shown as it is, in an event and in status.
var sentence = fmt.Errorf

// pull tries each login in turn, or none if there is none.
func (l *Launcher) pull(ctx context.Context, spec *runtimeapi.ImageSpec, logins []*runtimeapi.AuthConfig, sandbox *runtimeapi.PodSandboxConfig) (imageRef string, took time.Duration, err error) {
	if l.pulls != nil {
		select {
		case l.pulls <- struct{}{}:
			defer func() { <-l.pulls }()
		case <-ctx.Done():
			return "", 0, ctx.Err()
		}
	}
	if err := l.pace.Wait(ctx); err != nil {
		return "", 0, err
	}
	if len(logins) == 0 {
		logins = append(logins, nil)
	}
	began := time.Now()
	var errs []error
	for _, login := range logins {
		if imageRef, err = l.opts.Runtime.PullImage(ctx, spec, login, sandbox); err == nil {
			return imageRef, time.Since(began), nil
		}
		if errs = append(errs, err); ctx.Err() != nil {
			break
		}
	}
	return "", 0, errors.Join(errs...)
}
