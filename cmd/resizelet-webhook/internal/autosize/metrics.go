package autosize

import (
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/autosize/api"
	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/autosize/decide"
)

const prefix = "resizelet_autosize_"

type metrics struct {
	changes, writes *prometheus.CounterVec
	waits           *prometheus.HistogramVec
	firstSizes      prometheus.Counter
	leader          prometheus.Gauge
}

func newMetrics(registry prometheus.Registerer, c *controller) *metrics {
	registry.MustRegister(stateCollector{c})
	register := promauto.With(registry)
	m := &metrics{
		changes: register.NewCounterVec(prometheus.CounterOpts{Name: prefix + "changes_total", Help: "Changes to a container's size."}, []string{"resource", "cause"}),
		writes:  register.NewCounterVec(prometheus.CounterOpts{Name: prefix + "writes_total", Help: "Writes to the apiserver."}, []string{"to", "result"}),
		waits: register.NewHistogramVec(prometheus.HistogramOpts{
			Name: prefix + "wait_seconds", Help: "How long the cluster's limit has held back a patch.", Buckets: prometheus.ExponentialBuckets(0.001, 4, 10),
		}, []string{"priority"}),
		firstSizes: register.NewCounter(prometheus.CounterOpts{Name: prefix + "first_sizes_total", Help: "Reviews that changed the size of a new pod."}),
		leader:     register.NewGauge(prometheus.GaugeOpts{Name: prefix + "leader", Help: "1 on the replica that writes."}),
	}
	for _, to := range []string{"pods/resize", "pods/status", "autosizers/status", "events"} {
		for _, result := range results {
			m.writes.WithLabelValues(to, string(result))
		}
	}
	return m
}

var (
	waitingMetric = prometheus.NewDesc(prefix+"waiting_pods", "Pods that wait for a patch.", []string{"priority"}, nil)
	podsMetric    = prometheus.NewDesc(prefix+"pods", "Pods that an Autosizer selects.", []string{"namespace", "autosizer", "state"}, nil)
	totalMetric   = prometheus.NewDesc(prefix+"resources", "The cores or bytes of an Autosizer's containers.", []string{"namespace", "autosizer", "resource", "total"}, nil)
)

type stateCollector struct{ controller *controller }

// Describe implements prometheus.Collector.
func (stateCollector) Describe(out chan<- *prometheus.Desc) {
	out <- waitingMetric
	out <- podsMetric
	out <- totalMetric
}

// Collect implements prometheus.Collector.
func (s stateCollector) Collect(out chan<- prometheus.Metric) {
	var autosizers []*api.Autosizer
	var waiting [len(decide.Priorities)]int
	s.controller.with(func(cluster *decide.Cluster) {
		autosizers = cluster.Autosizers()
		for _, p := range decide.Priorities {
			waiting[p] = cluster.Waiting(p)
		}
	})
	gauge := func(metric *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(metric, prometheus.GaugeValue, value, labels...)
	}
	for _, p := range decide.Priorities {
		gauge(waitingMetric, float64(waiting[p]), p.String())
	}
	for _, a := range autosizers {
		gauge(podsMetric, float64(a.Status.Pods), a.Namespace, a.Name, "sized")
		gauge(podsMetric, float64(a.Status.LeftAlone), a.Namespace, a.Name, "left_alone")
		for _, r := range resources.All {
			totals := a.Status.Totals.Of(r)
			for total, q := range map[string]*resource.Quantity{"requested": totals.Requested, "used": totals.Used, "saved": totals.Saved} {
				if q != nil {
					gauge(totalMetric, q.AsApproximateFloat64(), a.Namespace, a.Name, r.String(), total)
				}
			}
		}
	}
}
