package csi

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	csipb "github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	storagev1 "k8s.io/api/storage/v1"

	"github.com/resizelet/resizelet/actors/csi/plan"
)

func (j *job) stage(ctx context.Context) error {
	path := j.stagingPath()
	if path == "" && !j.block() {
		return nil
	}
	request, err := j.stageRequest(ctx)
	if err != nil {
		return err
	}
	return j.setUp(j.removeStaging, func() error {
		record, dir := volumeRecord{Driver: j.Volume.Driver, Handle: j.Volume.Handle, Label: j.Label}, filepath.Dir(path)
		if j.block() {
			record, dir = j.record(), j.dirs.deviceData(j.Device)
		}
		if err := record.write(dir, j.dirs.shared()); err != nil || path == "" {
			return err
		}
		if err := makeMountPoint(path); err != nil {
			return err
		}
		return j.call(ctx, func(ctx context.Context, node csipb.NodeClient) error {
			_, err := node.NodeStageVolume(ctx, request)
			return err
		})
	})
}

func (j *job) publish(ctx context.Context) error {
	request, err := j.publishRequest(ctx)
	if err != nil {
		return err
	}
	err = j.setUp(j.removeTarget, func() error {
		if err := j.recordPublication(); err != nil {
			return err
		}
		return j.call(ctx, func(ctx context.Context, node csipb.NodeClient) error {
			_, err := node.NodePublishVolume(ctx, request)
			return err
		})
	})
	if err != nil || !j.block() {
		return err
	}
	return j.dirs.mapping(j.Key).Map(j.target())
}

// setUp runs the part of a Stage or Publish that leaves something on the node. If that
// is the first try and plainly fails, it needs no undo by the driver, who might refuse
// that as well and so keep the pod from being deleted.
func (j *job) setUp(clean, run func() error) error {
	j.failed = plan.Unknown
	err := run()
	if err != nil && !j.Repeat && isOver(err) && clean() == nil {
		j.failed = plan.Unchanged
	}
	return err
}

func (j *job) record() volumeRecord {
	return volumeRecord{
		Driver: j.Volume.Driver, Handle: j.Volume.Handle, Name: j.spec.Name, NodeName: j.opts.NodeName,
		AttachmentID: attachmentName(j.Volume, j.opts.NodeName), Label: j.Label,
	}
}

func (j *job) mode() storagev1.VolumeLifecycleMode {
	if j.spec.Inline {
		return storagev1.VolumeLifecycleEphemeral
	}
	return storagev1.VolumeLifecyclePersistent
}

func (j *job) recordPublication() error {
	if !j.block() {
		record := j.record()
		record.Mode = j.mode()
		return record.write(j.dirs.publication(j.Key), j.dirs.Pod(j.Key.Pod))
	}
	// A device has no record for each pod. The file that it will be bound on serves as one.
	bind := j.dirs.mapping(j.Key).Bind
	for _, path := range []string{j.target(), bind} {
		if err := os.MkdirAll(filepath.Dir(path), dirMode); err != nil {
			return err
		}
	}
	if err := unix.Mknod(bind, unix.S_IFREG|0o640, 0); err != nil && !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("making %s: %w", bind, err)
	}
	return nil
}

func (j *job) unpublish(ctx context.Context) error {
	j.failed = plan.Unknown
	if j.block() {
		if err := j.dirs.mapping(j.Key).Unbind(); err != nil {
			return err
		}
	}
	if j.plugin == nil { // with no record there is no driver to tell
		_ = unix.Unmount(j.target(), unix.UMOUNT_NOFOLLOW) // the removal fails if it is still mounted
		return j.removeTarget()
	}
	return j.undo(ctx, j.removeTarget, func(ctx context.Context, node csipb.NodeClient) error {
		_, err := node.NodeUnpublishVolume(ctx, &csipb.NodeUnpublishVolumeRequest{VolumeId: j.Volume.Handle, TargetPath: j.target()})
		return err
	})
}

func (j *job) unstage(ctx context.Context) error {
	j.failed = plan.Unknown
	path := j.stagingPath()
	if path == "" {
		return j.removeStaging()
	}
	return j.undo(ctx, j.removeStaging, func(ctx context.Context, node csipb.NodeClient) error {
		_, err := node.NodeUnstageVolume(ctx, &csipb.NodeUnstageVolumeRequest{VolumeId: j.Volume.Handle, StagingTargetPath: path})
		return err
	})
}

// undo trusts the kernel over the driver: clean fails on a mount that is still there.
// So a volume that the driver no longer knows can go, if nothing of it is mounted.
func (j *job) undo(ctx context.Context, clean func() error, call func(context.Context, csipb.NodeClient) error) error {
	err := j.call(ctx, call)
	switch {
	case err == nil:
		return clean()
	case status.Code(err) == codes.NotFound && clean() == nil:
		return nil
	}
	return err
}

func (j *job) removeTarget() error {
	if j.block() {
		mapping := j.dirs.mapping(j.Key)
		return remove(j.target(), mapping.Link, mapping.Bind)
	}
	return removeMountDir(j.target())
}

func (j *job) removeStaging() error {
	if j.block() {
		return j.dirs.removeDevice(j.Device)
	}
	return removeMountDir(filepath.Join(j.dirs.staging(j.Volume), stagingMountDir))
}
