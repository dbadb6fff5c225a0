package csi

import (
	"context"
	"maps"
	"time"

	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/utils/ptr"

	"github.com/resizelet/resizelet/actors/core/backoff"
	"github.com/resizelet/resizelet/actors/csi/plan"
	"github.com/resizelet/resizelet/actors/source/listwatch"
)

var apiRetries = backoff.Exponential{First: 100 * time.Millisecond, Max: 10 * time.Second}

// followDrivers posts the cluster's CSIDriver objects, and again at each change.
func (a *Actor) followDrivers(ctx context.Context) {
	specs := map[string]storagev1.CSIDriverSpec{}
	listwatch.Run(ctx, a.opts.API.CSIDrivers(), listwatch.Options[*storagev1.CSIDriver, *storagev1.CSIDriver]{
		Name: "CSIDrivers", Delay: apiRetries.Delay, Log: a.opts.Log, Reduce: listwatch.Whole[*storagev1.CSIDriver],
		Replace: func(all []*storagev1.CSIDriver, _ string) {
			clear(specs)
			for _, d := range all {
				specs[d.Name] = d.Spec
			}
			a.setDrivers(maps.Clone(specs))
		},
		Update: func(d *storagev1.CSIDriver) {
			specs[d.Name] = d.Spec
			a.setDrivers(maps.Clone(specs))
		},
		Delete: func(d *storagev1.CSIDriver) {
			delete(specs, d.Name)
			a.setDrivers(maps.Clone(specs))
		},
	})
}

func (a *Actor) setDrivers(specs map[string]storagev1.CSIDriverSpec) {
	a.inbox.Put(messageKey{topic: driversTopic}, func(time.Time) {
		drivers := make(map[string]plan.Driver, len(specs))
		for name, spec := range specs {
			drivers[name] = plan.Driver{
				SkipsAttach: !attaches(spec), Republishes: ptr.Deref(spec.RequiresRepublish, false), SELinuxMount: ptr.Deref(spec.SELinuxMount, false),
			}
		}
		a.drivers = specs
		a.state.SetDrivers(drivers)
	})
}

func attaches(driver storagev1.CSIDriverSpec) bool { return ptr.Deref(driver.AttachRequired, true) }
