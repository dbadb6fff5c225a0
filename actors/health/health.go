// Package health keeps how the last calls to the runtime, the apiserver and the
// store went, and the last reload of the settings. It makes no call of its own.
package health

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/resizelet/resizelet/actors/core/api/report"
	"github.com/resizelet/resizelet/cri"
	"github.com/resizelet/resizelet/metrics"
)

// Tracker is safe for concurrent use.
type Tracker struct {
	metrics *metrics.Metrics

	runtime, api, store, settings lastResult
	needRestart                   atomic.Pointer[[]string]
}

// New takes it that the store has just been opened, and the settings read.
func New(m *metrics.Metrics) *Tracker {
	t := &Tracker{metrics: m}
	t.store.set(nil)
	t.Reloaded(nil, nil)
	return t
}

func (t *Tracker) Describe(n *report.Node) {
	n.Runtime, n.API, n.Store = t.runtime.get(), t.api.get(), t.store.get()
	n.Settings, n.NeedRestart = t.settings.get(), *t.needRestart.Load()
}

// Reloaded takes the result of reading the settings again. A failure leaves the
// list of those that need a restart as it was.
func (t *Tracker) Reloaded(needRestart []string, err error) {
	t.settings.set(err)
	if err == nil {
		t.needRestart.Store(&needRestart)
	}
}

type lastResult struct {
	mu     sync.Mutex
	health report.Health
}

func (r *lastResult) set(err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if ok := err == nil; ok != r.health.OK || r.health.Since.IsZero() {
		r.health = report.Health{OK: ok, Since: time.Now()}
	}
	if err != nil {
		r.health.Error = err.Error()
	}
}

func (r *lastResult) get() report.Health {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.health.Since.IsZero() {
		return report.Health{Error: "no call has been answered yet"}
	}
	return r.health
}

// RuntimeCalled takes the result of a call to the runtime. One that is refused, or
// that hangs on one container, says nothing against the runtime as a whole.
func (t *Tracker) RuntimeCalled(method string, took time.Duration, err error) {
	if errors.Is(err, context.Canceled) {
		return
	}
	t.metrics.Called(metrics.Runtime, method, took, err != nil && !errors.Is(err, cri.ErrNotFound))
	switch {
	case errors.Is(err, cri.ErrUnreachable), errors.Is(err, cri.ErrUnknownOutcome) && (method == "Status" || method == "Version"):
		t.runtime.set(err)
	case !errors.Is(err, cri.ErrUnknownOutcome):
		t.runtime.set(nil)
	}
}

// Committed takes the result of a write to the store.
func (t *Tracker) Committed(took time.Duration, err error) {
	t.metrics.Called(metrics.Store, "Commit", took, err != nil)
	t.store.set(err)
}

func (t *Tracker) WrapAPI(next http.RoundTripper) http.RoundTripper { return transport{t, next} }

type transport struct {
	tracker *Tracker
	next    http.RoundTripper
}

func (w transport) RoundTrip(req *http.Request) (*http.Response, error) {
	began := time.Now()
	resp, err := w.next.RoundTrip(req)
	if errors.Is(req.Context().Err(), context.Canceled) {
		return resp, err
	}
	status := 0
	if err == nil {
		status = resp.StatusCode
	}
	w.tracker.metrics.Requested(req.URL.Host, req.Method, status, time.Since(began))
	failure := err
	if status >= http.StatusInternalServerError || status == http.StatusTooManyRequests || status == http.StatusUnauthorized {
		failure = fmt.Errorf("the apiserver answers %s", resp.Status)
	}
	// Not Found and Conflict are ordinary answers.
	refused := status >= http.StatusBadRequest && status != http.StatusNotFound && status != http.StatusConflict
	w.tracker.metrics.Called(metrics.API, req.Method, time.Since(began), failure != nil || refused)
	w.tracker.api.set(failure)
	return resp, err
}

// WrappedRoundTripper lets client-go reach the connections beneath.
func (w transport) WrappedRoundTripper() http.RoundTripper { return w.next }
