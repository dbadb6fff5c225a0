package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// Peer is something that the daemon depends on.
type Peer string

// The peers, as their series are named.
const (
	Runtime Peer = "runtime"
	Store   Peer = "store"
	API     Peer = "api"
)

// Calls times the daemon's calls to its peers.
type Calls struct {
	durations map[Peer]*prometheus.HistogramVec
	errors    map[Peer]*prometheus.CounterVec
}

func newCalls(f promauto.Factory) Calls {
	c := Calls{map[Peer]*prometheus.HistogramVec{}, map[Peer]*prometheus.CounterVec{}}
	for peer, what := range map[Peer]string{Runtime: "the container runtime", Store: "the store", API: "the apiserver"} {
		c.durations[peer] = f.NewHistogramVec(prometheus.HistogramOpts{
			Name: "resizelet_" + string(peer) + "_call_duration_seconds", Help: "Time that calls to " + what + " took.",
			Buckets: prometheus.ExponentialBuckets(0.0005, 3, 11),
		}, []string{"method"})
		c.errors[peer] = f.NewCounterVec(prometheus.CounterOpts{
			Name: "resizelet_" + string(peer) + "_call_errors_total", Help: "Calls to " + what + " that failed.",
		}, []string{"method"})
	}
	return c
}

func (c *Calls) Called(peer Peer, method string, took time.Duration, failed bool) {
	c.durations[peer].WithLabelValues(method).Observe(took.Seconds())
	c.errors[peer].WithLabelValues(method).Add(truth(failed))
}
