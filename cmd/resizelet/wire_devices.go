package main

import (
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	deviceplugin "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/resizelet/resizelet/actors/devices"
	"github.com/resizelet/resizelet/actors/node"
	"github.com/resizelet/resizelet/actors/pod/plan"
	"github.com/resizelet/resizelet/actors/podcache"
	"github.com/resizelet/resizelet/actors/source/objects"
	"github.com/resizelet/resizelet/store/record"
)

// connectDevices serves device plugins, which look in one directory whatever --root-dir says.
func (d *daemon) connectDevices(cache *objects.Cache) (err error) {
	d.devices, err = devices.New(devices.Options{
		Dir: deviceplugin.DevicePluginPath, Retry: cache.Changed, Log: d.log,
		Assigned: func(ctx context.Context, uid types.UID) (record.Assignments, error) {
			return d.allocator.Assigned(ctx, uid)
		},
		Requested: func(name v1.ResourceName) bool {
			return slices.ContainsFunc(d.podCache.All(), func(p *podcache.Pod) bool {
				return devices.Requests(p.Pod, func(asked v1.ResourceName) bool { return asked == name })
			})
		},
		OnChange: func(inventory devices.Inventory) {
			d.allocator.SetDevices(inventory)
			d.router.SetDeviceHealth(d.deviceHealth(inventory))
			d.offerDevices(inventory)
		},
	})
	if err == nil {
		d.offerDevices(d.devices.Inventory())
		d.add(d.devices.Run)
	}
	return err
}

func (d *daemon) offerDevices(inventory devices.Inventory) {
	offer := &node.Devices{Counts: map[v1.ResourceName]node.DeviceCount{}, Fresh: d.devices.Fresh()}
	for name, all := range inventory {
		count := node.DeviceCount{All: int64(len(all))}
		for _, device := range all {
			if device.Healthy {
				count.Healthy++
			}
		}
		offer.Counts[name] = count
	}
	d.node.Contribute("devices", node.Contribution{Devices: offer})
}

// deviceHealth is nil unless pods' status is to show it.
func (d *daemon) deviceHealth(inventory devices.Inventory) plan.DeviceHealth {
	if !d.cfg.Pods.DeviceHealth {
		return nil
	}
	health := plan.DeviceHealth{}
	for name, all := range inventory {
		health[name] = map[string]bool{}
		for _, device := range all {
			health[name][device.ID] = device.Healthy
		}
	}
	return health
}
