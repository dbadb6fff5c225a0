package main

import (
	"context"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/csi"
	"github.com/resizelet/resizelet/actors/pod/plan/op"
	"github.com/resizelet/resizelet/actors/shutdown"
)

func (d *daemon) connectShutdown(context.Context) error {
	if len(d.cfg.Shutdown) == 0 {
		return nil
	}
	d.shutdown = shutdown.New(shutdown.Options{
		NodeName: d.cfg.Node.Name, Periods: d.cfg.Shutdown,
		PodCache: &d.podCache, Router: d.router, Node: d.node, Volumes: d.volumes, FlushStatus: d.status.Flush,
		IsDriver:      func(pod *v1.Pod) bool { return csi.IsDriver(pod, d.cfg.Layout) },
		AwaitUnstaged: d.csi.AwaitUnstaged,
		Recorder:      d.recorder, Log: d.log,
	})
	d.add(d.shutdown.Run)
	return nil
}

func (d *daemon) admitUnlessShuttingDown(pod *v1.Pod, node *v1.Node) *op.Rejection {
	if d.shutdown == nil {
		return nil
	}
	return d.shutdown.Admit(pod, node)
}
