package main

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/resizelet/resizelet/test/cluster/loop"
	"github.com/resizelet/resizelet/test/csidriver/control"
)

func (d *driver) NodeGetInfo(context.Context, *csi.NodeGetInfoRequest) (*csi.NodeGetInfoResponse, error) {
	return &csi.NodeGetInfoResponse{NodeId: d.node, MaxVolumesPerNode: d.maxVolumes, AccessibleTopology: d.topology()}, nil
}

func (d *driver) NodeGetCapabilities(context.Context, *csi.NodeGetCapabilitiesRequest) (*csi.NodeGetCapabilitiesResponse, error) {
	reply := &csi.NodeGetCapabilitiesResponse{}
	for kind, has := range map[csi.NodeServiceCapability_RPC_Type]bool{
		csi.NodeServiceCapability_RPC_GET_VOLUME_STATS:         true,
		csi.NodeServiceCapability_RPC_EXPAND_VOLUME:            true,
		csi.NodeServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER: true,
		csi.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME:     d.stages,
		csi.NodeServiceCapability_RPC_VOLUME_MOUNT_GROUP:       d.setsGroup,
		csi.NodeServiceCapability_RPC_GET_VOLUME_HEALTH:        d.healthCall,
		volumeCondition: !d.healthCall,
	} {
		if has {
			reply.Capabilities = append(reply.Capabilities, &csi.NodeServiceCapability{
				Type: &csi.NodeServiceCapability_Rpc{Rpc: &csi.NodeServiceCapability_RPC{Type: kind}},
			})
		}
	}
	return reply, nil
}

// device is the volume's. A driver that attaches learns of it from the publish context, as a cloud's does.
func (d *driver) device(volume string, publishContext map[string]string) (loop.Device, error) {
	if _, err := d.size(volume); err != nil {
		return "", err
	}
	if !d.attaches {
		return loop.Attach(d.dir.Image(volume))
	}
	if device, attached := loop.Find(d.dir.Image(volume)); attached && string(device) == publishContext[deviceKey] {
		return device, nil
	}
	return "", control.ErrNotAttached
}

// stagedDevice is where a raw block volume is bound while it is staged.
func stagedDevice(staging string) string { return filepath.Join(staging, "csidriver-device") }

func (d *driver) NodeStageVolume(_ context.Context, r *csi.NodeStageVolumeRequest) (*csi.NodeStageVolumeResponse, error) {
	if r.GetStagingTargetPath() == "" || r.GetVolumeCapability() == nil {
		return nil, missing("the staging path or the capability")
	}
	device, err := d.device(r.GetVolumeId(), r.GetPublishContext())
	if err != nil {
		return nil, err
	}
	if r.GetVolumeCapability().GetBlock() != nil {
		return &csi.NodeStageVolumeResponse{}, bindDevice(device, stagedDevice(r.GetStagingTargetPath()))
	}
	return &csi.NodeStageVolumeResponse{}, d.mountFilesystem(device, r.GetStagingTargetPath(), r.GetVolumeCapability().GetMount())
}

func (d *driver) mountFilesystem(device loop.Device, path string, how *csi.VolumeCapability_MountVolume) error {
	if mounted(path) {
		return nil
	}
	if kind := how.GetFsType(); kind != "" && kind != "xfs" {
		return status.Errorf(codes.InvalidArgument, "the file system is %s, and the driver has only xfs", kind)
	}
	if err := d.format(device); err != nil {
		return err
	}
	if err := mount("xfs", string(device), path, how.GetMountFlags()...); err != nil || how.GetVolumeMountGroup() == "" {
		return err
	}
	gid, err := strconv.Atoi(how.GetVolumeMountGroup())
	if err != nil {
		return err
	}
	return errors.Join(os.Chown(path, -1, gid), os.Chmod(path, 0o775))
}

func (d *driver) NodeUnstageVolume(_ context.Context, r *csi.NodeUnstageVolumeRequest) (*csi.NodeUnstageVolumeResponse, error) {
	staging := r.GetStagingTargetPath()
	if staging == "" {
		return nil, missing("the staging path")
	}
	if device, attached := loop.Find(d.dir.Image(r.GetVolumeId())); attached {
		if err := unusedBesides(device, staging); err != nil {
			return nil, err
		}
	}
	err := errors.Join(unmount(staging), removeMountPoint(stagedDevice(staging)))
	if err == nil && !d.attaches {
		err = d.detach(r.GetVolumeId())
	}
	return &csi.NodeUnstageVolumeResponse{}, err
}

func (d *driver) NodePublishVolume(_ context.Context, r *csi.NodePublishVolumeRequest) (*csi.NodePublishVolumeResponse, error) {
	if r.GetTargetPath() == "" || r.GetVolumeCapability() == nil {
		return nil, missing("the target path or the capability")
	}
	if mounted(r.GetTargetPath()) {
		return &csi.NodePublishVolumeResponse{}, nil
	}
	return &csi.NodePublishVolumeResponse{}, d.publish(r)
}

func (d *driver) publish(r *csi.NodePublishVolumeRequest) error {
	target, staging, capability := r.GetTargetPath(), r.GetStagingTargetPath(), r.GetVolumeCapability()
	var options []string
	if r.GetReadonly() {
		options = []string{"ro"}
	}
	if r.GetVolumeContext()["csi.storage.k8s.io/ephemeral"] == "true" {
		return errors.Join(makeDir(target), mount("tmpfs", "inline", target, options...))
	}
	device, err := d.device(r.GetVolumeId(), r.GetPublishContext())
	if err != nil {
		return err
	}
	uses, err := mountsOf(device)
	if err != nil {
		return err
	}
	if d.stages && !slices.Contains(uses, staging) && !slices.Contains(uses, stagedDevice(staging)) {
		return control.ErrNotStaged
	}
	if capability.GetAccessMode().GetMode() == csi.VolumeCapability_AccessMode_SINGLE_NODE_SINGLE_WRITER && unusedBesides(device, staging) != nil {
		return status.Error(codes.FailedPrecondition, "the volume has its one writer")
	}
	if capability.GetBlock() != nil {
		return bindDevice(device, target)
	}
	if err := makeDir(target); err != nil {
		return err
	}
	if d.stages {
		err = mount("none", staging, target, "bind")
	} else {
		err = d.mountFilesystem(device, target, capability.GetMount())
	}
	if err == nil && r.GetReadonly() {
		err = mount("none", "none", target, "remount", "bind", "ro")
	}
	return err
}

func (d *driver) NodeUnpublishVolume(_ context.Context, r *csi.NodeUnpublishVolumeRequest) (*csi.NodeUnpublishVolumeResponse, error) {
	if r.GetTargetPath() == "" {
		return nil, missing("the target path")
	}
	err := removeMountPoint(r.GetTargetPath())
	if err == nil && !d.attaches && !d.stages {
		_ = d.detach(r.GetVolumeId()) // refused while another pod has the volume
	}
	return &csi.NodeUnpublishVolumeResponse{}, err
}

// deviceAt is the volume's device, if the volume is staged or published at path.
func (d *driver) deviceAt(volume, path string) (loop.Device, error) {
	if path == "" {
		return "", missing("the volume's path")
	}
	if device, attached := loop.Find(d.dir.Image(volume)); attached {
		if uses, err := mountsOf(device); err != nil || slices.Contains(uses, path) || slices.Contains(uses, stagedDevice(path)) {
			return device, err
		}
		if isDevice(path, device) {
			return device, nil
		}
	}
	return "", status.Errorf(codes.NotFound, "the volume is not at %s", path)
}

func (d *driver) NodeExpandVolume(_ context.Context, r *csi.NodeExpandVolumeRequest) (*csi.NodeExpandVolumeResponse, error) {
	path := r.GetVolumePath()
	device, err := d.deviceAt(r.GetVolumeId(), path)
	if err != nil {
		return nil, err
	}
	if err := device.Grow(); err != nil {
		return nil, err
	}
	if !isDevice(path, device) && !isDevice(stagedDevice(path), device) {
		if mounted(r.GetStagingTargetPath()) {
			path = r.GetStagingTargetPath() // a pod's mount may be read-only
		}
		if err := d.tool("xfs_growfs", path); err != nil {
			return nil, err
		}
	}
	size, err := d.size(r.GetVolumeId())
	return &csi.NodeExpandVolumeResponse{CapacityBytes: size}, err
}
