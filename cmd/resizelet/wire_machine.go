package main

import (
	"context"

	"github.com/resizelet/resizelet/actors/node/iptables"
	"github.com/resizelet/resizelet/actors/node/reserved"
	"github.com/resizelet/resizelet/cri/podspec"
)

func (d *daemon) connectReserved(context.Context) error {
	for _, c := range d.cfg.ReservedCgroups {
		actor, err := reserved.New(reserved.Options{Cgroup: c, Tree: d.cgroups, NodeName: d.cfg.Node.Name, Recorder: d.recorder, Log: d.log})
		if err != nil {
			return err
		}
		d.reserved = append(d.reserved, actor)
		d.add(actor.Run)
	}
	return nil
}

func (d *daemon) connectIPTables(context.Context) error {
	if programs := iptables.Programs(); *d.cfg.Kubelet.MakeIPTablesUtilChains && len(programs) > 0 {
		d.add(func(ctx context.Context) { iptables.Keep(ctx, programs, d.log) })
	}
	return nil
}

// unavailableHugePages is the memory that is set aside as huge pages, if eviction is to do without it.
func (d *daemon) unavailableHugePages() (bytes int64) {
	for name, amount := range d.node.Current().Capacity {
		if _, huge := podspec.HugePageSize(name); huge && d.cfg.HugePageAwareEviction {
			bytes += amount.Value()
		}
	}
	return bytes
}
