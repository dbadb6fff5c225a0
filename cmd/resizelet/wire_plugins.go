package main

import (
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"github.com/resizelet/resizelet/actors/csi"
	"github.com/resizelet/resizelet/actors/plugins"
	"github.com/resizelet/resizelet/actors/source/objects"
)

// connectPlugins makes the registry of plugins, and the parts that take them in.
func (d *daemon) connectPlugins(cache *objects.Cache) (err error) {
	d.csi, err = csi.New(csi.Options{
		NodeName: d.cfg.Node.Name, Layout: d.cfg.Layout, API: d.api.objects, Objects: cache,
		Contribute: d.node.Contribute, Changed: cache.Changed, Recorder: d.recorder, Log: d.log,
	})
	if err != nil {
		return err
	}
	if err := d.connectDevices(cache); err != nil {
		return err
	}
	if err := d.connectClaims(cache); err != nil {
		return err
	}
	registry, err := plugins.New(plugins.Options{
		Layout: d.cfg.Layout, Log: d.log,
		Handlers: map[string]plugins.Handler{
			registration.CSIPlugin: d.csi.Register, registration.DevicePlugin: d.devices.Register, registration.DRAPlugin: d.claims.Register,
		},
	})
	if err != nil {
		return err
	}
	d.add(d.csi.Run)
	d.add(registry.Run)
	return nil
}
