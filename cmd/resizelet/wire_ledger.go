package main

import (
	"time"

	"github.com/resizelet/resizelet/actors/allocator/ledger"
	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/actors/handover"
	"github.com/resizelet/resizelet/actors/router/routes"
)

// restoreLedger takes back the stored allocations, and for pods that the store lacks
// the CPUs, memory and devices that the kubelet's checkpoints give them.
func (d *daemon) restoreLedger() (l *ledger.Ledger, restored routes.Restored, err error) {
	if d.assigner, err = d.cfg.Assigner(); err != nil {
		return nil, restored, err
	}
	l = ledger.New(d.node.Current().Allocatable, podutil.IsCritical)
	l.UseTopology(d.assigner)
	l.SetDevices(d.devices.Inventory())
	restored = routes.Restore(l, d.records, time.Now())

	inherited, err := handover.ReadAssignments(d.cfg.Layout.Root, d.assigner.InOrder)
	if err != nil {
		d.log.Warn("Reading the kubelet's assignments failed; pods that the store lacks are assigned anew", "err", err)
	}
	d.devices.Assignments(inherited.AddDevices)
	restored.Inherit(l, inherited)
	if err := handover.WriteMachine(d.cfg.Layout.Root, d.assigner, inherited); err != nil {
		d.log.Warn("Writing the checkpoints of the CPU and memory managers failed", "err", err)
	}
	return l, restored, nil
}
