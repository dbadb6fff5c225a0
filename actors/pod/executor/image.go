package executor

import (
	"context"
	"fmt"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/resizelet/resizelet/actors/pod/plan/op"
	"github.com/resizelet/resizelet/cri"
	"github.com/resizelet/resizelet/cri/podspec"
)

func (j *job) findImage(ctx context.Context, s op.FindImage) error {
	spec, _, err := podspec.Image(j.pod, s.Image)
	if err != nil {
		return err
	}
	if s.ID != "" {
		spec = &runtimeapi.ImageSpec{Image: s.ID}
	}
	found, err := j.Runtime.ImageStatus(ctx, spec)
	if err == nil && found == nil {
		return fmt.Errorf("image %q: %w", s.Image, cri.ErrNotFound)
	}
	j.outcome.Image.Ref = found.GetId()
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
		j.warn("", "FailedToRetrieveImagePullSecret", "Pulling without "+skipped.Error())
	}
	if err != nil {
		return err
	}
	found, _ := j.Runtime.ImageStatus(ctx, &runtimeapi.ImageSpec{Image: pulled.Ref}) // only for its size
	j.outcome.Image = op.Image{Ref: pulled.Ref, Size: found.GetSize(), Took: pulled.Took, WithWaiting: time.Since(began)}
	return nil
}
