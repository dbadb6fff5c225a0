package csi

import (
	"context"
	"time"

	csipb "github.com/container-storage-interface/spec/lib/go/csi"
	"k8s.io/utils/ptr"

	"github.com/resizelet/resizelet/actors/core/backoff"
)

// limitPoll asks one driver again and again how many volumes the node can attach. That
// changes on clouds where network interfaces take the same slots.
type limitPoll struct {
	plugin *plugin
	period time.Duration
}

// followLimits polls the registered drivers whose CSIDriver asks for that, and no others.
func (a *Actor) followLimits(ctx context.Context) {
	wanted := map[limitPoll]bool{}
	for name, p := range a.serving {
		seconds := ptr.Deref(a.drivers[name].NodeAllocatableUpdatePeriodSeconds, 0)
		poll := limitPoll{p, time.Duration(min(seconds, 1<<31)) * time.Second}
		if wanted[poll] = true; seconds > 0 && a.limitPolls[poll] == nil {
			ctx, stop := context.WithCancel(ctx)
			a.limitPolls[poll] = stop
			a.spawn(func(context.Context) { a.pollLimit(ctx, poll) })
		}
	}
	for poll, stop := range a.limitPolls {
		if !wanted[poll] {
			stop()
			delete(a.limitPolls, poll)
		}
	}
}

func (a *Actor) pollLimit(ctx context.Context, poll limitPoll) {
	p := poll.plugin
	for backoff.Sleep(ctx, poll.period) {
		var info *csipb.NodeGetInfoResponse
		err := p.call(ctx, func(ctx context.Context, node csipb.NodeClient) (err error) {
			info, err = node.NodeGetInfo(ctx, &csipb.NodeGetInfoRequest{})
			return err
		})
		switch limit := info.GetMaxVolumesPerNode(); {
		case err == nil && p.limit.Swap(limit) != limit:
			a.csiNode.update(ctx, p.name)
		case err != nil && ctx.Err() == nil:
			a.opts.Log.Warn("Reading a CSI driver's attach limit failed", "driver", p.name, "err", err)
		}
	}
}
