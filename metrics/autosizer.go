package metrics

import (
	"maps"
	"slices"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/actors/core/api/autosizeapi"
	"github.com/resizelet/resizelet/actors/core/resources"
)

var (
	figureLabels    = slices.Concat(containerLabels, []string{"figure"})
	autosizerCPU    = gauge("resizelet_autosizer_cpu_cores", "An autosized container's CPU: its usage, its peak, and the target for its request.", figureLabels...)
	autosizerMemory = gauge("resizelet_autosizer_memory_bytes", "An autosized container's unreclaimable memory: its usage, its peak, and the target for its request.", figureLabels...)
	growthBlocked   = gauge("resizelet_autosizer_blocked", "1 for an autosized container that gets less of a resource than it needs.", slices.Concat(containerLabels, []string{"resource", "reason"})...)
)

// Autosizer is the series of the Autosizer's half on the node.
type Autosizer struct {
	needs  *prometheus.CounterVec
	brakes prometheus.Counter

	mu   sync.Mutex
	pods map[types.UID]autosized
}

type autosized struct {
	name   types.NamespacedName
	report autosizeapi.Report
}

// NewAutosizer adds the Autosizer's series.
func (m *Metrics) NewAutosizer() *Autosizer {
	with := promauto.With(m.main)
	a := &Autosizer{
		pods:   map[types.UID]autosized{},
		needs:  with.NewCounterVec(prometheus.CounterOpts{Name: "resizelet_autosizer_needs_total", Help: "Needs for another size that the node has reported."}, []string{"resource", "cause"}),
		brakes: with.NewCounter(prometheus.CounterOpts{Name: "resizelet_autosizer_brakes_total", Help: "Times that a container has come up against the memory brake."}),
	}
	m.main.MustRegister(a)
	return a
}

// Reported takes a pod's newest report, which must not be changed afterwards.
func (a *Autosizer) Reported(pod *v1.Pod, report autosizeapi.Report) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.pods[pod.UID] = autosized{types.NamespacedName{Namespace: pod.Namespace, Name: pod.Name}, report}
}

func (a *Autosizer) Forget(uid types.UID) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.pods, uid)
}

// Published counts the needs of a report that the one before it did not have.
func (a *Autosizer) Published(before, after autosizeapi.Report) {
	for name, now := range after.Containers {
		was := before.Containers[name]
		for _, r := range resources.All {
			if cause := now.Of(r).Cause; cause != "" && (cause != was.Of(r).Cause || after.Generation != before.Generation) {
				a.needs.WithLabelValues(r.String(), string(cause)).Inc()
			}
		}
	}
}

func (a *Autosizer) Braked() { a.brakes.Inc() }

func (*Autosizer) Describe(chan<- *prometheus.Desc) {}

func (a *Autosizer) Collect(samples chan<- prometheus.Metric) {
	a.mu.Lock()
	pods := slices.Collect(maps.Values(a.pods))
	a.mu.Unlock()
	out := sink(samples)
	for _, pod := range pods {
		for name, c := range pod.report.Containers {
			labels := []string{pod.name.Namespace, pod.name.Name, name}
			out.autosized(resources.CPU, c.CPU, labels)
			out.autosized(resources.Memory, c.Memory, labels)
		}
	}
}

func (out sink) autosized(r resources.Resource, report autosizeapi.ResourceReport, labels []string) {
	for figure, amount := range map[string]int64{"usage": report.Usage, "peak": report.Peak, "target": report.Target} {
		switch {
		case amount == 0 && figure == "target":
		case r == resources.CPU:
			out.put(autosizerCPU, cores(amount), slices.Concat(labels, []string{figure})...)
		default:
			out.put(autosizerMemory, float64(amount), slices.Concat(labels, []string{figure})...)
		}
	}
	if report.Blocked != "" {
		out.put(growthBlocked, 1, slices.Concat(labels, []string{r.String(), string(report.Blocked)})...)
	}
}
