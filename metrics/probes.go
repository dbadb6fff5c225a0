package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/resizelet/resizelet/actors/core/api/report"
)

// Probes counts probes, under the kubelet's names and labels.
type Probes struct {
	tries     *prometheus.CounterVec
	durations *prometheus.HistogramVec
}

func newProbes(f promauto.Factory) Probes {
	return Probes{
		f.NewCounterVec(prometheus.CounterOpts{Name: "prober_probe_total", Help: "Tries of containers' probes, by result."},
			[]string{"probe_type", "result", "container", "pod", "namespace", "pod_uid"}),
		f.NewHistogramVec(prometheus.HistogramOpts{Name: "prober_probe_duration_seconds", Help: "Time that containers took to answer their probes."},
			[]string{"probe_type", "container", "pod", "namespace"}),
	}
}

// Probe is one try of a container's probe.
type Probe struct {
	report.Name
	UID, Container string
	Kind, Result   string // as the kubelet spells them
	Took           time.Duration
}

func (p *Probes) Probed(try Probe) {
	p.tries.WithLabelValues(try.Kind, try.Result, try.Container, try.Pod, try.Namespace, try.UID).Inc()
	p.durations.WithLabelValues(try.Kind, try.Container, try.Pod, try.Namespace).Observe(try.Took.Seconds())
}

// Forget drops the series of a pod that is gone.
func (p *Probes) Forget(name report.Name, uid string) {
	if p.tries.DeletePartialMatch(prometheus.Labels{"pod_uid": uid}) > 0 {
		p.durations.DeletePartialMatch(prometheus.Labels{"namespace": name.Namespace, "pod": name.Pod})
	}
}
