package nodeapi

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	statsapi "k8s.io/kubelet/pkg/apis/stats/v1alpha1"
	"k8s.io/utils/ptr"

	"github.com/resizelet/resizelet/actors/core/api/summaryapi"
)

// Stats reads what the node and its pods use.
type Stats interface {
	Summary(context.Context) (*summaryapi.Summary, error)
	// CPUAndMemory is the cheap part of Summary.
	CPUAndMemory(context.Context) (*statsapi.Summary, error)
}

// Metrics serve /metrics, /metrics/cadvisor and /metrics/probes.
type Metrics struct{ Main, Cadvisor, Probes http.Handler }

func scrape(h http.Handler) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		h.ServeHTTP(w, r)
		return nil
	}
}

func (s *Server) summary(w http.ResponseWriter, r *http.Request) error {
	q := query{values: r.URL.Query()}
	cheap := q.flag("only_cpu_and_memory")
	switch {
	case q.err != nil:
		return q.err
	case cheap:
		return writeSummary(w, r, s.opts.Stats.CPUAndMemory)
	}
	return writeSummary(w, r, s.opts.Stats.Summary)
}

func writeSummary[S statsapi.Summary | summaryapi.Summary](w http.ResponseWriter, r *http.Request, read func(context.Context) (*S, error)) error {
	summary, err := read(r.Context())
	if err != nil {
		return fmt.Errorf("read the node's statistics: %w", err)
	}
	return writeJSON(w, summary)
}

func (s *Server) resourceMetrics(w http.ResponseWriter, r *http.Request) error {
	summary, err := s.opts.Stats.CPUAndMemory(r.Context())
	if err != nil {
		s.opts.Log.Warn("Cannot read the node's statistics", "err", err)
		summary = nil
	}
	registry := prometheus.NewRegistry()
	if err := registry.Register(usageCollector{summary}); err != nil {
		return err
	}
	// A compressor holds more memory than the whole answer.
	promhttp.HandlerFor(registry, promhttp.HandlerOpts{DisableCompression: true}).ServeHTTP(w, r)
	return nil
}

// usageSeries has the series of the node, of a pod or of a container. Their names and
// labels are the kubelet's, and metrics-server accepts no others.
type usageSeries struct{ cpu, memory, swap *prometheus.Desc }

func newUsageSeries(name string, labels ...string) usageSeries {
	return usageSeries{
		cpu:    prometheus.NewDesc(name+"_cpu_usage_seconds_total", "CPU time that the "+name+" has used, in core-seconds.", labels, nil),
		memory: prometheus.NewDesc(name+"_memory_working_set_bytes", "Memory that the "+name+" uses, less inactive page cache.", labels, nil),
		swap:   prometheus.NewDesc(name+"_swap_usage_bytes", "Swap that the "+name+" uses.", labels, nil),
	}
}

var (
	nodeSeries      = newUsageSeries("node")
	podSeries       = newUsageSeries("pod", "namespace", "pod")
	containerSeries = newUsageSeries("container", "container", "namespace", "pod")
	containerStart  = prometheus.NewDesc("container_start_time_seconds", "When the container started, in seconds since the Unix epoch.", []string{"container", "namespace", "pod"}, nil)
	scrapeError     = prometheus.NewDesc("resource_scrape_error", "1 if usage could not be read, otherwise 0.", nil, nil)
)

// usageCollector presents one reading, or a failed one if summary is nil.
type usageCollector struct{ summary *statsapi.Summary }

func (usageCollector) Describe(chan<- *prometheus.Desc) {}

func (c usageCollector) Collect(out chan<- prometheus.Metric) {
	if c.summary == nil {
		out <- prometheus.MustNewConstMetric(scrapeError, prometheus.GaugeValue, 1)
		return
	}
	out <- prometheus.MustNewConstMetric(scrapeError, prometheus.GaugeValue, 0)
	node := c.summary.Node
	nodeSeries.emit(out, node.CPU, node.Memory, node.Swap)
	for _, pod := range newestByName(c.summary.Pods) {
		namespace, name := pod.PodRef.Namespace, pod.PodRef.Name
		podSeries.emit(out, pod.CPU, pod.Memory, pod.Swap, namespace, name)
		for _, c := range pod.Containers {
			if containerSeries.emit(out, c.CPU, c.Memory, c.Swap, c.Name, namespace, name) && !c.StartTime.IsZero() {
				started := float64(c.StartTime.UnixMilli()) / 1000
				out <- prometheus.MustNewConstMetric(containerStart, prometheus.GaugeValue, started, c.Name, namespace, name)
			}
		}
	}
}

// emit gives both figures or neither, and says which: one zero or gap, as from a
// container that has only just started or ended, makes metrics-server drop the pod.
func (l usageSeries) emit(out chan<- prometheus.Metric, cpu *statsapi.CPUStats, memory *statsapi.MemoryStats, swap *statsapi.SwapStats, labels ...string) bool {
	if cpu == nil || memory == nil || ptr.Deref(cpu.UsageCoreNanoSeconds, 0) == 0 || ptr.Deref(memory.WorkingSetBytes, 0) == 0 {
		return false
	}
	sample := func(desc *prometheus.Desc, kind prometheus.ValueType, value float64, at time.Time) {
		out <- prometheus.NewMetricWithTimestamp(at, prometheus.MustNewConstMetric(desc, kind, value, labels...))
	}
	sample(l.cpu, prometheus.CounterValue, float64(*cpu.UsageCoreNanoSeconds)/1e9, cpu.Time.Time)
	sample(l.memory, prometheus.GaugeValue, float64(*memory.WorkingSetBytes), memory.Time.Time)
	if swap != nil && swap.SwapUsageBytes != nil {
		sample(l.swap, prometheus.GaugeValue, float64(*swap.SwapUsageBytes), swap.Time.Time)
	}
	return true
}

// newestByName leaves out a pod that overlaps with a newer namesake, since their
// series could not be told apart.
func newestByName(pods []statsapi.PodStats) map[[2]string]*statsapi.PodStats {
	newest := make(map[[2]string]*statsapi.PodStats, len(pods))
	for i := range pods {
		pod := &pods[i]
		name := [2]string{pod.PodRef.Namespace, pod.PodRef.Name}
		if other, ok := newest[name]; !ok || other.StartTime.Before(&pod.StartTime) {
			newest[name] = pod
		}
	}
	return newest
}
