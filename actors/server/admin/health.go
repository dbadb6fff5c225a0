package admin

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/resizelet/resizelet/actors/core/api/report"
	"github.com/resizelet/resizelet/cri"
	"github.com/resizelet/resizelet/metrics"
)

// pulse is how the last dealings with something went.
type pulse struct {
	mu     sync.Mutex
	health report.Health
}

func (p *pulse) beat(err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if ok := err == nil; ok != p.health.OK || p.health.Since.IsZero() {
		p.health = report.Health{OK: ok, Since: time.Now()}
	}
	if err != nil {
		p.health.Error = err.Error()
	}
}

func (p *pulse) read() report.Health {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.health.Since.IsZero() {
		return report.Health{Error: "it has not answered yet"}
	}
	return p.health
}

// RuntimeCalled takes the result of a call to the runtime. One that is refused, or
// that hangs on one container, says nothing against the runtime as a whole.
func (a *Admin) RuntimeCalled(method string, took time.Duration, err error) {
	if errors.Is(err, context.Canceled) {
		return
	}
	a.opts.Metrics.Called(metrics.Runtime, method, took, err != nil && !errors.Is(err, cri.ErrNotFound))
	switch {
	case errors.Is(err, cri.ErrUnreachable), errors.Is(err, cri.ErrUnknownOutcome) && (method == "Status" || method == "Version"):
		a.peers[metrics.Runtime].beat(err)
	case !errors.Is(err, cri.ErrUnknownOutcome):
		a.peers[metrics.Runtime].beat(nil)
	}
}

// Committed takes the result of a write to the store.
func (a *Admin) Committed(took time.Duration, err error) {
	a.opts.Metrics.Called(metrics.Store, "Commit", took, err != nil)
	a.peers[metrics.Store].beat(err)
}

// WatchAPI wraps the transport to the apiserver.
func (a *Admin) WatchAPI(next http.RoundTripper) http.RoundTripper { return apiWatcher{a, next} }

type apiWatcher struct {
	admin *Admin
	next  http.RoundTripper
}

func (w apiWatcher) RoundTrip(req *http.Request) (*http.Response, error) {
	began := time.Now()
	resp, err := w.next.RoundTrip(req)
	if errors.Is(req.Context().Err(), context.Canceled) {
		return resp, err
	}
	fault := err
	if err == nil && (resp.StatusCode >= http.StatusInternalServerError || resp.StatusCode == http.StatusTooManyRequests || resp.StatusCode == http.StatusUnauthorized) {
		fault = fmt.Errorf("it answers %s", resp.Status)
	}
	// Not Found and Conflict are ordinary answers.
	refused := err == nil && resp.StatusCode >= http.StatusBadRequest && resp.StatusCode != http.StatusNotFound && resp.StatusCode != http.StatusConflict
	w.admin.opts.Metrics.Called(metrics.API, req.Method, time.Since(began), fault != nil || refused)
	w.admin.peers[metrics.API].beat(fault)
	return resp, err
}

// WrappedRoundTripper lets client-go reach the connections beneath.
func (w apiWatcher) WrappedRoundTripper() http.RoundTripper { return w.next }
