package main

import (
	"context"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/encoding/protowire"
)

// volumeCondition is the capability to report health along with the statistics.
// CSI 1.13 has dropped it, but it is what the 1.34 kubelet and most drivers have.
const volumeCondition csi.NodeServiceCapability_RPC_Type = 4

func (d *driver) NodeGetVolumeStats(_ context.Context, r *csi.NodeGetVolumeStatsRequest) (*csi.NodeGetVolumeStatsResponse, error) {
	device, err := d.deviceAt(r.GetVolumeId(), r.GetVolumePath())
	if err != nil {
		return nil, err
	}
	reply := &csi.NodeGetVolumeStatsResponse{}
	if !d.healthCall {
		reply.ProtoReflect().SetUnknown(conditionField(d.dir.Problem(r.GetVolumeId())))
	}
	if isDevice(r.GetVolumePath(), device) {
		size, err := d.size(r.GetVolumeId())
		reply.Usage = []*csi.VolumeUsage{{Unit: csi.VolumeUsage_BYTES, Total: size}}
		return reply, err
	}
	var fs unix.Statfs_t
	err = unix.Statfs(r.GetVolumePath(), &fs)
	reply.Usage = []*csi.VolumeUsage{
		{Unit: csi.VolumeUsage_BYTES, Total: int64(fs.Blocks) * fs.Frsize, Available: int64(fs.Bavail) * fs.Frsize, Used: int64(fs.Blocks-fs.Bfree) * fs.Frsize},
		{Unit: csi.VolumeUsage_INODES, Total: int64(fs.Files), Available: int64(fs.Ffree), Used: int64(fs.Files - fs.Ffree)},
	}
	return reply, err
}

// conditionField encodes field 2 of the reply, whose own fields are abnormal and message.
func conditionField(problem string) []byte {
	condition := protowire.AppendVarint(protowire.AppendTag(nil, 1, protowire.VarintType), protowire.EncodeBool(problem != ""))
	condition = protowire.AppendString(protowire.AppendTag(condition, 2, protowire.BytesType), problem)
	return protowire.AppendBytes(protowire.AppendTag(nil, 2, protowire.BytesType), condition)
}

func (d *driver) NodeGetVolumeHealth(_ context.Context, r *csi.NodeGetVolumeHealthRequest) (*csi.NodeGetVolumeHealthResponse, error) {
	health := &csi.VolumeHealth{VolumeId: r.GetVolumeId()}
	if problem := d.dir.Problem(r.GetVolumeId()); problem != "" {
		health.HealthStatuses = []*csi.VolumeHealth_VolumeHealthEntry{{Status: csi.VolumeHealthErrorType_DEGRADED, Reason: "Test", Message: problem}}
	}
	_, err := d.size(r.GetVolumeId())
	return &csi.NodeGetVolumeHealthResponse{VolumeHealth: health}, err
}
