package nodeapi

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
)

// The kubelet's health checks. ping passes whenever the server answers. syncloop stands
// for the actors that all pods share.
const (
	checkPing     = "ping"
	checkSyncLoop = "syncloop"
)

// health runs the checks, and keeps their results for /metrics/slis.
type health struct {
	syncLoop func(context.Context) error // may be nil
	slis     http.Handler
	last     *prometheus.GaugeVec
	total    *prometheus.CounterVec
}

func newHealth(syncLoop func(context.Context) error) *health {
	registry := prometheus.NewRegistry()
	f := promauto.With(registry)
	f.NewGauge(prometheus.GaugeOpts{Name: "process_start_time_seconds", Help: "When the daemon began to serve, in seconds since the Unix epoch."}).SetToCurrentTime()
	return &health{
		syncLoop: syncLoop,
		slis:     promhttp.HandlerFor(registry, promhttp.HandlerOpts{DisableCompression: true}),
		last:     f.NewGaugeVec(prometheus.GaugeOpts{Name: "kubernetes_healthcheck", Help: "1 if a health check passed when it was last asked for."}, []string{"name", "type"}),
		total:    f.NewCounterVec(prometheus.CounterOpts{Name: "kubernetes_healthchecks_total", Help: "Results of the health checks."}, []string{"name", "status", "type"}),
	}
}

// routes are served on both ports.
func (h *health) routes() []route {
	rights := []string{"healthz", "proxy"}
	return []route{
		{"/healthz", get, rights, h.serve(checkPing, checkSyncLoop)},
		{"/healthz/" + checkPing, get, rights, h.serve(checkPing)},
		{"/healthz/" + checkSyncLoop, get, rights, h.serve(checkSyncLoop)},
	}
}

// serve takes the parameters of Kubernetes' other health routes: verbose, and exclude=NAME.
func (h *health) serve(names ...string) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		var lines strings.Builder
		query, healthy := r.URL.Query(), true
		for _, name := range names {
			if slices.Contains(query["exclude"], name) {
				fmt.Fprintf(&lines, "[+]%s excluded: ok\n", name)
			} else if err := h.check(r.Context(), name); err != nil {
				fmt.Fprintf(&lines, "[-]%s failed: %v\n", name, err)
				healthy = false
			} else {
				fmt.Fprintf(&lines, "[+]%s ok\n", name)
			}
		}
		if !healthy {
			return errors.New(lines.String() + "healthz check failed")
		}
		answer := "ok"
		if query.Has("verbose") {
			answer = lines.String() + "healthz check passed\n"
		}
		_, _ = io.WriteString(w, answer) // fails only if the caller has gone
		return nil
	}
}

func (h *health) check(ctx context.Context, name string) (err error) {
	if name == checkSyncLoop && h.syncLoop != nil {
		err = h.syncLoop(ctx)
	}
	passed, status := 1.0, "success"
	if err != nil {
		passed, status = 0, "error"
	}
	h.last.WithLabelValues(name, "healthz").Set(passed)
	h.total.WithLabelValues(name, status, "healthz").Inc()
	return err
}
