package executor

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/version"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/actors/pod/image"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
)

func (j *job) findImage(ctx context.Context, s op.FindImage) (err error) {
	j.outcome.Image.Ref, err = j.Images.Find(ctx, j.pod, s.Image, s.ID, s.Ran)
	return err
}

func (j *job) pull(ctx context.Context, s op.Pull) error {
	sandbox, err := j.sandboxConfig(s.Sandbox.Attempt)
	if err != nil {
		return err
	}
	began := time.Now()
	pulled, err := j.Images.Pull(ctx, j.pod, s.Image, sandbox)
	for _, skipped := range pulled.Skipped {
		reason := "FailedToRetrieveImagePullSecret"
		if image.IsProviderError(skipped) {
			reason = "FailedCredentialProvider"
		}
		j.warn("", reason, "Pulling without "+skipped.Error())
	}
	if err == nil {
		j.outcome.Image = op.Image{Ref: pulled.Ref, Size: pulled.Size, Took: pulled.Took, WithWaiting: time.Since(began)}
	}
	return err
}

// mountImages names the image in each mount of an image volume.
func (j *job) mountImages(s starting, mounts []*runtimeapi.Mount) error {
	for asked, volume := range podutil.ImageMounts(s.pod, s.container) {
		// An older containerd would take it for the mount of an empty path.
		runtime := j.View().Runtime
		if v, err := version.ParseGeneric(runtime.Version); runtime.Name == "containerd" && err == nil && v.LessThan(version.MajorMinor(2, 1)) {
			return fmt.Errorf("volume %q: an image volume needs containerd 2.1 or later, and the node has %s", asked.Name, runtime.Version)
		}
		if made := mountFor(asked, mounts); made != nil {
			made.Image = &runtimeapi.ImageSpec{Image: s.VolumeImages[asked.Name], UserSpecifiedImage: volume.Reference, Annotations: s.pod.Annotations}
		}
	}
	return nil
}

// volumeImagesOf is nil for a container that mounts no image.
func (j *job) volumeImagesOf(status *runtimeapi.ContainerStatus) (images map[string]string) {
	c := j.container(status.GetMetadata().GetName())
	if c == nil {
		return nil
	}
	for asked := range podutil.ImageMounts(j.pod, c) {
		if images == nil {
			images = map[string]string{}
		}
		images[asked.Name] = mountFor(asked, status.GetMounts()).GetImage().GetImage()
	}
	return images
}

func mountFor(asked *v1.VolumeMount, mounts []*runtimeapi.Mount) *runtimeapi.Mount {
	path := filepath.Join("/", asked.MountPath)
	if i := slices.IndexFunc(mounts, func(m *runtimeapi.Mount) bool { return filepath.Join("/", m.ContainerPath) == path }); i >= 0 {
		return mounts[i]
	}
	return nil
}
