package quota

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/quota/charge"
	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/quota/usagecache"
)

type metrics struct {
	decisions, unchecked, writes *prometheus.CounterVec
	expired, ignored             prometheus.Counter
}

func newMetrics(registry prometheus.Registerer, v *view) *metrics {
	registry.MustRegister(queueCollector{v})
	return &metrics{
		decisions: counters(registry, "decisions_total", "Resizes reviewed.", "decision", decisions),
		unchecked: counters(registry, "unchecked_total", "Resizes let through because their queues could not be found.", "reason", uncheckedReasons),
		writes:    counters(registry, "ledger_writes_total", "Writes of a batch of reservations.", "result", []string{"ok", "conflict", "error"}),
		expired: promauto.With(registry).NewCounter(prometheus.CounterOpts{
			Name: "resizelet_quota_reservations_expired_total", Help: "Reservations dropped without their resize having been seen.",
		}),
		ignored: promauto.With(registry).NewCounter(prometheus.CounterOpts{
			Name: "resizelet_quota_ignored_values_total", Help: "Warnings about a label or a field of a PodGroup that means nothing.",
		}),
	}
}

// counters start at 0 for every value, so that the first increase shows in a rate.
func counters[V ~string](registry prometheus.Registerer, name, help, label string, values []V) *prometheus.CounterVec {
	vector := promauto.With(registry).NewCounterVec(prometheus.CounterOpts{Name: "resizelet_quota_" + name, Help: help}, []string{label})
	for _, value := range values {
		vector.WithLabelValues(string(value))
	}
	return vector
}

func (m *metrics) wrote(err error) {
	result := "ok"
	if lostRace(err) {
		result = "conflict"
	} else if err != nil {
		result = "error"
	}
	m.writes.WithLabelValues(result).Inc()
}

var (
	queueLabels = []string{"queue", "resource", "bound"}
	usageMetric = prometheus.NewDesc("resizelet_quota_queue_usage",
		"Cores or bytes charged to a queue and those beneath it: all pods against the limit, non-preemptible ones against the quota.", queueLabels, nil)
	boundMetric = prometheus.NewDesc("resizelet_quota_queue_bound", "A queue's finite bounds, in cores or bytes.", queueLabels, nil)
	baseUnits   = [...]float64{charge.CPU: 1000, charge.Memory: 1}
)

type queueCollector struct{ view *view }

// Describe implements prometheus.Collector.
func (queueCollector) Describe(out chan<- *prometheus.Desc) {
	out <- usageMetric
	out <- boundMetric
}

// Collect implements prometheus.Collector.
func (c queueCollector) Collect(out chan<- prometheus.Metric) {
	usages := map[usagecache.Queue]usagecache.Usage{}
	c.view.read(func() {
		if c.view.full() != nil {
			return
		}
		for queue := range c.view.cache.Queues() {
			usages[queue] = c.view.cache.Usage(queue.Name)
		}
	})
	for queue, usage := range usages {
		for _, bound := range usagecache.Bounds {
			for _, r := range charge.Resources {
				emit := func(metric *prometheus.Desc, value int64) {
					out <- prometheus.MustNewConstMetric(metric, prometheus.GaugeValue, float64(value)/baseUnits[r], queue.Name, r.String(), bound.String())
				}
				emit(usageMetric, usage[bound].Amount()[r])
				if value := queue.Bounds[bound][r]; value != usagecache.Unbounded {
					emit(boundMetric, value)
				}
			}
		}
	}
}
