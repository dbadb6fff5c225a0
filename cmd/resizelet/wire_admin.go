package main

import (
	"context"
	"log/slog"
	"time"

	"github.com/resizelet/resizelet/actors/core/api/report"
	"github.com/resizelet/resizelet/actors/health"
	"github.com/resizelet/resizelet/actors/pause"
	"github.com/resizelet/resizelet/actors/pod/probe"
	"github.com/resizelet/resizelet/actors/server/admin"
	"github.com/resizelet/resizelet/metrics"
	"github.com/resizelet/resizelet/store/record"
)

// serveAdmin comes before all that can wait, so that an operator can ask what for.
func (d *daemon) serveAdmin(level *slog.LevelVar) (stop func(), err error) {
	d.metrics = metrics.New(d.log)
	d.health, d.pause = health.New(d.metrics), pause.Load(d.cfg.Layout.Own())
	if d.pause.Paused() {
		d.log.Warn("Resizes are paused until `resizectl resume`", "since", d.pause.Since())
	}
	d.admin = admin.New(admin.Options{
		NodeName: d.cfg.Node.Name, Version: d.cfg.Release.Reported(), Health: d.health, Pause: d.pause,
		PodCache: &d.podCache, Metrics: d.metrics, Level: level, Log: d.log,
	})
	address, plain := d.cfg.Agent.MetricsAddress, d.metrics.NodeHandler()
	if address.Explicit {
		plain = d.metrics.Handler()
	}
	return d.admin.Serve(d.cfg.Agent.AdminSocket, address.HostPort, plain)
}

func (d *daemon) connectAdmin(context.Context) error {
	d.admin.Attach(admin.Parts{
		Allocator: d.allocator, Router: d.router, Usage: d.usage, Costs: d.costs.Read, Volumes: d.csi,
		Expiries: func() (client, serving time.Time) { return d.identity.Expiry(), d.serving.Expiry() },
	})
	d.pause.Follow(d.router.SetPaused)
	return nil
}

// Commit writes to the store, and notes how that went.
func (d *daemon) Commit(changes ...record.Change) error {
	began := time.Now()
	err := d.store.Commit(changes...)
	d.health.Committed(time.Since(began), err)
	return err
}

func (d *daemon) probed(t probe.Target, kind probe.Kind, result probe.Result, took time.Duration) {
	d.metrics.Probed(metrics.Probe{
		Name: report.Name{Namespace: t.Pod.Namespace, Pod: t.Pod.Name}, UID: string(t.Pod.UID), Container: t.Container.Name,
		Kind: string(kind), Result: string(result), Took: took,
	})
}

func (d *daemon) machine() metrics.Machine {
	capacity := d.node.Current().Capacity
	return metrics.Machine{Cores: capacity.Cpu().Value(), Memory: capacity.Memory().Value(), Cgroups: d.usage.Cgroups(context.Background())}
}
