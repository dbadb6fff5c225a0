package metrics

import (
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/resizelet/resizelet/actors/core/api/report"
	"github.com/resizelet/resizelet/store/record"
)

// Resizes counts resizes and their cost. The kubelet_ series have the kubelet's
// labels, so that dashboards made for it keep working.
type Resizes struct {
	requested, infeasible, accepted, ended *prometheus.CounterVec
	duration, stages                       *prometheus.HistogramVec
	blocked, reclaimed, drift              prometheus.Counter
	stall                                  prometheus.Histogram
}

// retryTriggers has the kubelet's word for each retry trigger. It finds that the node
// has grown only on its periodic retry.
var retryTriggers = map[record.RetryTrigger]string{
	record.RetryOnShrink: "pod_resized", record.RetryOnExit: "pods_removed", record.RetryOnPatch: "pod_updated", record.RetryOnAllocatable: "periodic_retry",
}

const tooLarge = "insufficient_node_allocatable"

func newResizes(f promauto.Factory) Resizes {
	counters := func(name, help string, labels ...string) *prometheus.CounterVec {
		return f.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	r := Resizes{
		requested:  counters("kubelet_container_requested_resizes_total", "Changes that patches have made to containers' requests and limits.", "resource", "requirement", "operation"),
		infeasible: counters("kubelet_pod_infeasible_resizes_total", "Resizes that were judged Infeasible.", "reason_detail"),
		accepted:   counters("kubelet_pod_deferred_accepted_resizes_total", "Resizes that were granted after being Deferred, by what made room.", "retry_trigger"),
		ended:      counters("resizelet_resizes_total", "Resizes that have ended, by result.", "result"),
		duration: f.NewHistogramVec(prometheus.HistogramOpts{
			Name: "kubelet_pod_resize_duration_milliseconds", Help: "Time from a resize's grant until it was in force, or showed an Error.",
			Buckets: []float64{10, 50, 100, 500, 1000, 2000, 5000, 10000, 20000, 30000, 60000, 120000, 300000, 600000},
		}, []string{"success"}),
		stages: f.NewHistogramVec(prometheus.HistogramOpts{
			Name: "resizelet_resize_stage_duration_seconds", Help: "Time that resizes spent in each stage.",
			Buckets: prometheus.ExponentialBuckets(0.00025, 2.5, 17),
		}, []string{"stage"}),
		blocked:   f.NewCounter(prometheus.CounterOpts{Name: "resizelet_shrinks_held_total", Help: "Resizes in which usage held back a lower memory limit."}),
		reclaimed: f.NewCounter(prometheus.CounterOpts{Name: "resizelet_shrink_reclaimed_bytes_total", Help: "Memory reclaimed to make way for lower limits."}),
		drift:     f.NewCounter(prometheus.CounterOpts{Name: "resizelet_drift_repairs_total", Help: "Cgroup values that something else had changed, and that were put back."}),
		stall: f.NewHistogram(prometheus.HistogramOpts{
			Name: "resizelet_shrink_stall_seconds", Help: "Time for which a pod was frozen while a memory limit was lowered.",
			Buckets: prometheus.ExponentialBuckets(0.00025, 2, 11),
		}),
	}
	// A series that starts at zero lets rate() see its first step.
	r.infeasible.WithLabelValues(tooLarge)
	for _, result := range []record.Result{record.Completed, record.Superseded, record.Abandoned} {
		r.ended.WithLabelValues(string(result))
	}
	for _, trigger := range retryTriggers {
		r.accepted.WithLabelValues(trigger)
	}
	for _, stage := range []report.StageName{report.Allocate, report.Wait, report.Kernel, report.Confirm} {
		r.stages.WithLabelValues(string(stage))
	}
	return r
}

// Resized counts one transition of a resize, which took place now.
func (r *Resizes) Resized(event record.ResizeEvent, now time.Time) {
	switch event.Transition {
	case record.Patched:
		for _, c := range report.Changes(event.From, event.To) {
			if c.Container != "" {
				r.requested.WithLabelValues(c.Resource, string(c.Kind), operation(c)).Inc()
			}
		}
	case record.WasInfeasible:
		r.infeasible.WithLabelValues(tooLarge).Inc()
	case record.WasGranted:
		if trigger, ok := retryTriggers[event.RetryTrigger]; ok {
			r.accepted.WithLabelValues(trigger).Inc()
		}
	case record.WasBlocked:
		r.blocked.Inc()
	case record.Failing:
		r.took(event.Granted, now, false)
	case record.Ended:
		r.ended.WithLabelValues(string(event.Result)).Inc()
		if event.Result == record.Completed {
			r.took(event.Granted, event.Ended, true)
		}
		for _, stage := range report.Stages(event.Resize) {
			r.stages.WithLabelValues(string(stage.Name)).Observe(stage.Milliseconds / 1000)
		}
	case record.WasDeferred:
	}
}

func (r *Resizes) took(granted, until time.Time, success bool) {
	if !granted.IsZero() { // it is if an earlier daemon made the grant
		r.duration.WithLabelValues(strconv.FormatBool(success)).Observe(until.Sub(granted).Seconds() * 1000)
	}
}

func operation(c report.Change) string {
	switch {
	case c.From == nil:
		return "add"
	case c.To == nil:
		return "remove"
	case c.From.Cmp(*c.To) < 0:
		return "increase"
	}
	return "decrease"
}

// Shrunk counts what an attempt to lower a memory limit cost.
func (r *Resizes) Shrunk(reclaimed int64, stall time.Duration) {
	r.reclaimed.Add(float64(max(reclaimed, 0)))
	if stall > 0 {
		r.stall.Observe(stall.Seconds())
	}
}

// DriftRepaired counts a cgroup value that is put back.
func (r *Resizes) DriftRepaired() { r.drift.Inc() }
