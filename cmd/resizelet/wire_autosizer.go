package main

import (
	"context"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/actors/autosizer"
	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/router/routes"
)

// withAutosizer starts the Autosizer's half on the node, and shows it the API's copies of
// pods as they go to the status actor.
func (d *daemon) withAutosizer(status routes.Status) routes.Status {
	sizer := autosizer.New(autosizer.Options{
		PodCache: &d.podCache, Cgroups: d.cgroups, Pods: d.api.core, Spare: d.api.limiter.spare, CPUStep: 1000 * int64(d.assigner.CPUStep()),
		Room: func(ctx context.Context) resources.Requests {
			view, _ := d.allocator.Look(ctx) // it fails only as the pod or the daemon stops
			return view.Allocatable.Minus(view.Reserved)
		},
		Metrics: d.metrics.NewAutosizer(), Recorder: d.recorder, Log: d.log,
	})
	d.first.add(sizer.Run)
	return podCopies{status, sizer}
}

type podCopies struct {
	routes.Status
	sizer *autosizer.Actor
}

func (c podCopies) Seen(uid types.UID, pod *v1.Pod) {
	c.Status.Seen(uid, pod)
	c.sizer.Seen(uid, pod)
}
