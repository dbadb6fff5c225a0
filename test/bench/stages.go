package main

import (
	"fmt"
	"slices"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/api/report"
	"github.com/resizelet/resizelet/actors/server/admin/client"
	"github.com/resizelet/resizelet/test/bench/stopwatch"
)

// stages asks resizelet for its own account of the resize that has just settled.
func (r *run) stages(pod *v1.Pod, times stopwatch.Times) {
	explanation, err := client.New(client.DefaultSocket).Explain(r.Ctx, report.Name{Namespace: pod.Namespace, Pod: pod.Name})
	r.Must(err)
	i := slices.IndexFunc(explanation.Resizes, func(t report.Timeline) bool { return t.Generation == pod.Generation })
	if i < 0 {
		r.Must(fmt.Errorf("resizelet knows of no resize to generation %d", pod.Generation))
	}
	r.figures.addStages(explanation.Resizes[i], times)
}

// addStages splits the time to the status at the moments of the daemon's timeline.
func (f figures) addStages(t report.Timeline, times stopwatch.Times) {
	measures := map[report.StageName]measure{report.Allocate: stageAllocate, report.Wait: stageAllocate, report.Kernel: stageKernel, report.Confirm: stageConfirm}
	elapsed := t.Seen.Sub(times.Sent)
	f.addTime(stageArrive, elapsed)
	for _, stage := range t.Stages {
		f.add(measures[stage.Name], stage.Milliseconds)
		elapsed += time.Duration(stage.Milliseconds * float64(time.Millisecond))
	}
	f.addTime(stagePublish, times.Status-elapsed)
}
