package gc

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/actors/node"
	"github.com/resizelet/resizelet/actors/pod/plan/lifecycle"
	"github.com/resizelet/resizelet/cri"
)

// collector removes the images that nothing needs.
type collector struct {
	Options
	imageRecords imageRecords
}

// routine removes the images that have expired, and more while the disk is too
// full. Sizes count shared layers twice and compressed ones short, so the disk
// is read again after each; they only bound the removal where a filesystem is
// slow to show freed space.
func (c *collector) routine(ctx context.Context) error {
	unused, err := c.review(ctx)
	if err != nil {
		return err
	}
	var (
		errs []error
		kept []imageRecord
	)
	for _, image := range unused {
		if c.imageRecords.expired(image, time.Now()) {
			errs = append(errs, c.remove(ctx, image, "unused for longer than imageMaximumGCAge"))
		} else {
			kept = append(kept, image)
		}
	}

	disk, err := c.Stats.ImageDisk(ctx)
	if err != nil || !c.Images.overHigh(disk) {
		return errors.Join(append(errs, err)...)
	}
	wanted, freed := c.Images.excess(disk), int64(0)
	enough := func() bool {
		disk, err := c.Stats.ImageDisk(ctx)
		return freed >= wanted || (err == nil && c.Images.excess(disk) <= 0)
	}
	for _, image := range kept {
		if err := c.remove(ctx, image, "the disk is filling up"); err != nil {
			errs = append(errs, err)
		} else if freed += int64(image.GetSize()); enough() {
			return errors.Join(errs...)
		}
	}
	c.Recorder.Eventf(node.Reference(c.NodeName), v1.EventTypeWarning, "FreeDiskSpaceFailed",
		"The image filesystem is over %d%% full. Reaching %d%% takes %d bytes, and unused images gave %d.",
		c.Images.HighPercent, c.Images.LowPercent, wanted, freed)
	return errors.Join(errs...)
}

// all removes every image that may go.
func (c *collector) all(ctx context.Context) error {
	unused, err := c.review(ctx)
	errs := []error{err}
	for _, image := range unused {
		errs = append(errs, c.remove(ctx, image, "the node is under disk pressure"))
	}
	return errors.Join(errs...)
}

func (c *collector) remove(ctx context.Context, image imageRecord, why string) error {
	// Removals are slow, and a pod may have come since the review.
	if c.namedByPods().include(image.Image) {
		return nil
	}
	if err := c.Runtime.RemoveImage(ctx, image.GetId()); err != nil {
		return err
	}
	c.Log.Info("Removed an unused image", "id", image.GetId(), "names", image.GetRepoTags(), "why", why)
	return nil
}

// review fails unless it learns all that is needed: nothing is removed on a partial view.
func (c *collector) review(ctx context.Context) ([]imageRecord, error) {
	listed := time.Now()
	images, err := c.Runtime.ListImages(ctx)
	if err != nil {
		return nil, err
	}
	if c.PrunePulls != nil {
		if err := c.PrunePulls(images, listed); err != nil { // a full disk is no reason to keep images
			c.Log.Warn("Pruning the records of image pulls failed", "err", err)
		}
	}
	needed := c.namedByPods()
	containers, err := c.Runtime.ListContainers(ctx, nil)
	if err != nil {
		return nil, err
	}
	for _, container := range containers {
		needed.add(container.GetImageId(), container.GetImageRef(), container.GetImage().GetImage())
		// A volume keeps the image that it has mounted when its tag moves on.
		status, err := c.Runtime.ContainerStatus(ctx, container.GetId())
		if err != nil && !errors.Is(err, cri.ErrNotFound) {
			return nil, err
		}
		for _, mount := range status.GetMounts() {
			needed.add(mount.GetImage().GetImage())
		}
	}
	sandbox, err := c.sandboxImage(ctx)
	if err != nil {
		return nil, err
	}
	needed.add(sandbox)
	return c.imageRecords.review(images, needed, time.Now()), nil
}

// namedByPods covers the images of containers that are yet to be created, and of their volumes.
func (c *collector) namedByPods() references {
	named := references{}
	for _, pod := range c.PodCache.All() {
		if pod.Phase >= lifecycle.Released {
			continue
		}
		for container := range podutil.Containers(pod.Pod) {
			named.add(container.Image)
			for _, volume := range podutil.ImageMounts(pod.Pod, container) {
				named.add(volume.Reference)
			}
		}
	}
	return named
}

// sandboxImage asks containerd 1.x, which does not always pin that image. Later
// versions pin it, and name none here.
func (c *collector) sandboxImage(ctx context.Context) (string, error) {
	status, err := c.Runtime.Status(ctx, true)
	if err != nil {
		return "", err
	}
	var config struct {
		SandboxImage string `json:"sandboxImage"`
	}
	if text := status.GetInfo()["config"]; text != "" {
		if err := json.Unmarshal([]byte(text), &config); err != nil {
			return "", fmt.Errorf("find the sandbox image in the runtime's configuration: %w", err)
		}
	}
	return config.SandboxImage, nil
}
