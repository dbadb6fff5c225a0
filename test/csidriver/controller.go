package main

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/resizelet/resizelet/test/cluster/loop"
)

const (
	// defaultSize is a little more than the least that XFS takes.
	defaultSize = 320 << 20
	// deviceKey is where the publish context names the device.
	deviceKey = "device"
)

func (d *driver) ControllerGetCapabilities(context.Context, *csi.ControllerGetCapabilitiesRequest) (*csi.ControllerGetCapabilitiesResponse, error) {
	kinds := []csi.ControllerServiceCapability_RPC_Type{
		csi.ControllerServiceCapability_RPC_CREATE_DELETE_VOLUME, csi.ControllerServiceCapability_RPC_EXPAND_VOLUME,
		csi.ControllerServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER,
	}
	if d.attaches {
		kinds = append(kinds, csi.ControllerServiceCapability_RPC_PUBLISH_UNPUBLISH_VOLUME)
	}
	reply := &csi.ControllerGetCapabilitiesResponse{}
	for _, kind := range kinds {
		reply.Capabilities = append(reply.Capabilities, &csi.ControllerServiceCapability{
			Type: &csi.ControllerServiceCapability_Rpc{Rpc: &csi.ControllerServiceCapability_RPC{Type: kind}},
		})
	}
	return reply, nil
}

func (d *driver) size(volume string) (int64, error) {
	info, err := os.Stat(d.dir.Image(volume))
	if err != nil {
		return 0, status.Error(codes.NotFound, err.Error())
	}
	return info.Size(), nil
}

func (d *driver) CreateVolume(_ context.Context, r *csi.CreateVolumeRequest) (*csi.CreateVolumeResponse, error) {
	if r.GetName() == "" || len(r.GetVolumeCapabilities()) == 0 {
		return nil, missing("the name or the capability")
	}
	size, image := cmp.Or(r.GetCapacityRange().GetRequiredBytes(), defaultSize), d.dir.Image(r.GetName())
	if has, err := d.size(r.GetName()); err != nil {
		if err := errors.Join(os.WriteFile(image, nil, 0o600), os.Truncate(image, size)); err != nil {
			return nil, err
		}
	} else if has != size {
		return nil, status.Errorf(codes.AlreadyExists, "the volume has %d bytes", has)
	}
	return &csi.CreateVolumeResponse{Volume: &csi.Volume{VolumeId: r.GetName(), CapacityBytes: size, AccessibleTopology: []*csi.Topology{d.topology()}}}, nil
}

func (d *driver) DeleteVolume(_ context.Context, r *csi.DeleteVolumeRequest) (*csi.DeleteVolumeResponse, error) {
	// The janitor finds a device by its file.
	if err := d.detach(r.GetVolumeId()); err != nil {
		return nil, err
	}
	if err := os.Remove(d.dir.Image(r.GetVolumeId())); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return &csi.DeleteVolumeResponse{}, nil
}

func (d *driver) ValidateVolumeCapabilities(_ context.Context, r *csi.ValidateVolumeCapabilitiesRequest) (*csi.ValidateVolumeCapabilitiesResponse, error) {
	if len(r.GetVolumeCapabilities()) == 0 {
		return nil, missing("the capability")
	}
	_, err := d.size(r.GetVolumeId())
	return &csi.ValidateVolumeCapabilitiesResponse{
		Confirmed: &csi.ValidateVolumeCapabilitiesResponse_Confirmed{VolumeCapabilities: r.GetVolumeCapabilities()},
	}, err
}

func (d *driver) ControllerPublishVolume(_ context.Context, r *csi.ControllerPublishVolumeRequest) (*csi.ControllerPublishVolumeResponse, error) {
	if r.GetNodeId() == "" || r.GetVolumeCapability() == nil {
		return nil, missing("the node or the capability")
	}
	if r.GetNodeId() != d.node {
		return nil, status.Errorf(codes.NotFound, "there is no node %q", r.GetNodeId())
	}
	if _, err := d.size(r.GetVolumeId()); err != nil {
		return nil, err
	}
	device, err := loop.Attach(d.dir.Image(r.GetVolumeId()))
	return &csi.ControllerPublishVolumeResponse{PublishContext: map[string]string{deviceKey: string(device)}}, err
}

func (d *driver) ControllerUnpublishVolume(_ context.Context, r *csi.ControllerUnpublishVolumeRequest) (*csi.ControllerUnpublishVolumeResponse, error) {
	return &csi.ControllerUnpublishVolumeResponse{}, d.detach(r.GetVolumeId())
}

func (d *driver) detach(volume string) error {
	device, attached := loop.Find(d.dir.Image(volume))
	if !attached {
		return nil
	}
	if err := unusedBesides(device, ""); err != nil {
		return err
	}
	return device.Detach()
}

func (d *driver) ControllerExpandVolume(_ context.Context, r *csi.ControllerExpandVolumeRequest) (*csi.ControllerExpandVolumeResponse, error) {
	if r.GetCapacityRange() == nil {
		return nil, missing("the size")
	}
	size, err := d.size(r.GetVolumeId())
	if err != nil {
		return nil, err
	}
	size = max(size, r.GetCapacityRange().GetRequiredBytes())
	return &csi.ControllerExpandVolumeResponse{CapacityBytes: size, NodeExpansionRequired: true}, os.Truncate(d.dir.Image(r.GetVolumeId()), size)
}
