// Package metrics is the node's Prometheus series. What happens is counted here
// as it happens. What is, such as sizes and usage, is read when it is scraped, so
// a pod's series go with the pod and a node that nobody scrapes pays nothing.
package metrics

import (
	"log/slog"
	"net/http"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	dto "github.com/prometheus/client_model/go"
)

// Metrics holds the series. It is safe for concurrent use.
type Metrics struct {
	Resizes
	Calls
	Probes
	Kubelet

	main, probes *prometheus.Registry
	log          *slog.Logger
}

func New(log *slog.Logger) *Metrics {
	m := &Metrics{main: prometheus.NewRegistry(), probes: prometheus.NewRegistry(), log: log}
	m.main.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	m.Resizes, m.Calls, m.Probes = newResizes(promauto.With(m.main)), newCalls(promauto.With(m.main)), newProbes(promauto.With(m.probes))
	m.Kubelet = newKubelet(promauto.With(m.main))
	return m
}

// Follow adds the series that are read from the node at each scrape.
func (m *Metrics) Follow(read func() State) { m.main.MustRegister(stateCollector(read)) }

// Gatherer gives what Handler serves.
func (m *Metrics) Gatherer() prometheus.Gatherer { return m.main }

// Handler serves /metrics.
func (m *Metrics) Handler() http.Handler { return m.serve(m.main) }

// NodeHandler serves /metrics without the series that name pods.
func (m *Metrics) NodeHandler() http.Handler {
	return m.serve(prometheus.GathererFunc(func() ([]*dto.MetricFamily, error) {
		families, err := m.main.Gather()
		return slices.DeleteFunc(families, namesPods), err
	}))
}

func namesPods(family *dto.MetricFamily) bool {
	return slices.ContainsFunc(family.GetMetric(), func(sample *dto.Metric) bool {
		return slices.ContainsFunc(sample.GetLabel(), func(label *dto.LabelPair) bool { return slices.Contains(containerLabels, label.GetName()) })
	})
}

func (m *Metrics) ProbesHandler() http.Handler { return m.serve(m.probes) }

func (m *Metrics) CadvisorHandler(read func() Machine) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(cadvisorCollector(read))
	return m.serve(registry)
}

// scrapesAtOnce bounds the memory that scrapers can make the daemon use.
const scrapesAtOnce = 4

func (m *Metrics) serve(g prometheus.Gatherer) http.Handler {
	return promhttp.HandlerFor(g, promhttp.HandlerOpts{
		ErrorHandling: promhttp.ContinueOnError, ErrorLog: slog.NewLogLogger(m.log.Handler(), slog.LevelWarn),
		MaxRequestsInFlight: scrapesAtOnce,
	})
}

// series describes a series that is read at each scrape.
type series struct {
	desc *prometheus.Desc
	kind prometheus.ValueType
}

func gauge(name, help string, labels ...string) series {
	return series{prometheus.NewDesc(name, help, labels, nil), prometheus.GaugeValue}
}

func counter(name, help string, labels ...string) series {
	return series{prometheus.NewDesc(name, help, labels, nil), prometheus.CounterValue}
}

// sink takes the samples of one scrape.
type sink chan<- prometheus.Metric

func (out sink) put(s series, value float64, labels ...string) {
	sample, err := prometheus.NewConstMetric(s.desc, s.kind, value, labels...)
	if err != nil {
		sample = prometheus.NewInvalidMetric(s.desc, err)
	}
	out <- sample
}

func truth(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
