package main

import (
	"context"

	"github.com/resizelet/resizelet/actors/cost"
	"github.com/resizelet/resizelet/actors/pod/probe"
)

// connectCosts makes the part that runs pods' cost probes.
func (d *daemon) connectCosts(context.Context) error {
	d.costs = cost.New(cost.Options{
		PodCache: &d.podCache, Recorder: d.recorder, Log: d.log,
		Prober: probe.New(probe.Options{Runtime: d.runtime, Version: d.cfg.Release.String()}),
		Pods:   func(namespace string) cost.Pods { return d.api.core.Pods(namespace) },
	})
	d.add(d.costs.Run)
	return nil
}
