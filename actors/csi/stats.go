package csi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	csipb "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/encoding/protowire"
)

// volumeCondition is the capability to report health along with the statistics. CSI
// 1.13 replaced it with a call of its own, but drivers that were built before have it.
const volumeCondition csipb.NodeServiceCapability_RPC_Type = 4

// Stats is what a driver says of a volume. What it does not say is nil.
type Stats struct {
	Usage  *Usage
	Health *Health
}

// Usage has zeros for what a volume lacks, as a raw block device does inodes.
type Usage struct{ Bytes, Inodes Amount }

type Amount struct{ Total, Used, Available int64 }

type Health struct {
	Abnormal bool
	Message  string
}

// Stats asks a volume's driver. With an error comes what is known all the same: a
// volume that is broken may have a health and no usage.
func (a *Actor) Stats(ctx context.Context, key Key) (stats Stats, _ error) {
	err := a.Query(ctx, key, func(ctx context.Context, p Published) error {
		return errors.Join(p.readHealth(ctx, &stats), p.readStats(ctx, &stats))
	})
	return stats, err
}

func (p Published) readStats(ctx context.Context, into *Stats) error {
	if !p.Can(csipb.NodeServiceCapability_RPC_GET_VOLUME_STATS) {
		return nil
	}
	answer, err := p.Node.NodeGetVolumeStats(ctx, &csipb.NodeGetVolumeStatsRequest{VolumeId: p.Handle, VolumePath: p.Path, StagingTargetPath: p.StagingPath})
	if err != nil {
		return fmt.Errorf("NodeGetVolumeStats of %s: %w", p.Driver, err)
	}
	for _, u := range answer.GetUsage() {
		into.Usage = cmp.Or(into.Usage, &Usage{})
		switch amount := (Amount{Total: u.GetTotal(), Used: u.GetUsed(), Available: u.GetAvailable()}); u.GetUnit() {
		case csipb.VolumeUsage_BYTES:
			into.Usage.Bytes = amount
		case csipb.VolumeUsage_INODES:
			into.Usage.Inodes = amount
		default:
		}
	}
	if into.Health == nil && p.Can(volumeCondition) {
		into.Health = conditionIn(answer.ProtoReflect().GetUnknown())
	}
	return nil
}

// conditionIn reads the answer's field 2, whose own fields are abnormal and message.
func conditionIn(answer []byte) *Health {
	condition, _ := protowire.ConsumeBytes(field(answer, 2, protowire.BytesType))
	abnormal, _ := protowire.ConsumeVarint(field(condition, 1, protowire.VarintType))
	message, _ := protowire.ConsumeString(field(condition, 2, protowire.BytesType))
	return &Health{Abnormal: abnormal != 0, Message: message}
}

// field returns the encoded value of a message's field, or nil if it has none.
func field(message []byte, number protowire.Number, kind protowire.Type) []byte {
	for {
		gotNumber, gotKind, length := protowire.ConsumeField(message)
		if length < 0 {
			return nil
		}
		if gotNumber == number && gotKind == kind {
			_, _, tag := protowire.ConsumeTag(message)
			return message[tag:length]
		}
		message = message[length:]
	}
}

func (p Published) readHealth(ctx context.Context, into *Stats) error {
	if !p.Can(csipb.NodeServiceCapability_RPC_GET_VOLUME_HEALTH) {
		return nil
	}
	answer, err := p.Node.NodeGetVolumeHealth(ctx, &csipb.NodeGetVolumeHealthRequest{VolumeId: p.Handle, VolumePublishPath: p.Path, StagingTargetPath: p.StagingPath})
	if err != nil {
		return fmt.Errorf("NodeGetVolumeHealth of %s: %w", p.Driver, err)
	}
	var problems []string
	for _, entry := range answer.GetVolumeHealth().GetHealthStatuses() {
		// CSI has a caller ignore the kinds that it does not know.
		if _, known := csipb.VolumeHealthErrorType_name[int32(entry.GetStatus())]; known && entry.GetStatus() != csipb.VolumeHealthErrorType_UNKNOWN_VOLUME_HEALTH_TYPE {
			problems = append(problems, cmp.Or(entry.GetMessage(), entry.GetReason()))
		}
	}
	into.Health = &Health{Abnormal: len(problems) > 0, Message: strings.Join(problems, "; ")}
	return nil
}
