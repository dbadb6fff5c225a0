package faults_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/http/httputil"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/resizelet/resizelet/test/cluster"
)

// fault answers a request in the apiserver's place, or passes it to next.
type fault func(w http.ResponseWriter, req *http.Request, next http.Handler)

func healthy(w http.ResponseWriter, req *http.Request, next http.Handler) { next.ServeHTTP(w, req) }

// gate stands between the daemon and the apiserver.
type gate struct {
	settings cluster.Settings // of a daemon that goes through it
	lists    atomic.Int64     // of pods, asked for

	mu    sync.Mutex
	fault fault
	epoch context.Context // ends the requests of one fault
	end   context.CancelFunc
}

func (r *rig) throughGate() *gate {
	g := &gate{end: func() {}}
	g.set(healthy)
	g.settings.Flags = []string{r.ProxyAPI(func(next *httputil.ReverseProxy) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			ctx, cancel := context.WithCancel(req.Context())
			defer cancel()
			g.mu.Lock()
			fault := g.fault
			defer context.AfterFunc(g.epoch, cancel)()
			g.mu.Unlock()
			if aboutPods(req) && !isWatch(req) {
				g.lists.Add(1)
			}
			fault(w, req.WithContext(ctx), next)
		})
	})}
	r.t.Cleanup(func() { g.set(healthy) })
	r.RestartAgent(g.settings)
	return g
}

// set cuts the requests that are under way, watches too, and gives new ones to f.
func (g *gate) set(f fault) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.end()
	g.fault = f
	g.epoch, g.end = context.WithCancel(context.Background())
}

func isWatch(req *http.Request) bool   { return req.URL.Query().Get("watch") == "true" }
func aboutPods(req *http.Request) bool { return req.URL.Path == "/api/v1/pods" }
func isStatus(req *http.Request) bool {
	return strings.Contains(req.URL.Path, "/pods/") && strings.HasSuffix(req.URL.Path, "/status")
}

func statusOf(err *apierrors.StatusError) *metav1.Status {
	status := err.Status()
	status.APIVersion, status.Kind = "v1", "Status"
	return &status
}

func refuse(w http.ResponseWriter, err *apierrors.StatusError) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(int(err.Status().Code))
	_ = json.NewEncoder(w).Encode(statusOf(err))
}

func hang(req *http.Request) {
	_, _ = io.Copy(io.Discard, req.Body) // or the server would not see the client go
	<-req.Context().Done()
}

// discard takes an answer that never reaches the daemon.
type discard struct{ http.ResponseWriter }

func (discard) Header() http.Header         { return http.Header{} }
func (discard) WriteHeader(int)             {}
func (discard) Write(b []byte) (int, error) { return len(b), nil }

func TestAPIServerMisbehaves(t *testing.T) {
	r := newRig(t)
	g := r.throughGate()
	r.begin()
	for i, c := range []struct {
		name  string
		fault fault
	}{
		{"slow", func(w http.ResponseWriter, req *http.Request, next http.Handler) {
			time.Sleep(time.Second)
			next.ServeHTTP(w, req)
		}},
		{"silent", func(_ http.ResponseWriter, req *http.Request, _ http.Handler) { hang(req) }},
		{"429", func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
			w.Header().Set("Retry-After", "1")
			refuse(w, apierrors.NewTooManyRequests("later", 1))
		}},
		{"a write that lands but is reported as failed", func(w http.ResponseWriter, req *http.Request, next http.Handler) {
			if req.Method == http.MethodGet {
				next.ServeHTTP(w, req)
				return
			}
			next.ServeHTTP(discard{}, req)
			refuse(w, apierrors.NewTimeoutError("no word from etcd", 0))
		}},
		{"a load balancer's 404", func(w http.ResponseWriter, req *http.Request, next http.Handler) {
			if isStatus(req) {
				http.NotFound(w, req)
				return
			}
			next.ServeHTTP(w, req)
		}},
	} {
		t.Log(c.name)
		crasher := r.Run(obedientPod(fmt.Sprint("crasher-", i), small, v1.RestartPolicyAlways))
		r.stream()
		r.flowing()
		var met atomic.Int64
		g.set(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
			if isStatus(req) {
				met.Add(1)
			}
			c.fault(w, req, next)
		})
		r.crash(crasher)
		r.Eventually("a write of status to meet the fault", func() error { return unless(met.Load() > 0, "none has") })
		r.linger()
		r.pause() // so that no later patch sets things right
		g.set(healthy)
		r.converged()
		r.waitRestarts(crasher, 1)
	}
}

// While the watch is away one pod is deleted, and another replaced under its name.
func TestWatchExpires(t *testing.T) {
	r := newRig(t)
	g := r.throughGate()
	deleted, replaced := idlePod("deleted", small), idlePod("replaced", small)
	r.begin(deleted, replaced)
	g.set(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
		if aboutPods(req) {
			hang(req)
			return
		}
		next.ServeHTTP(w, req)
	})
	r.forceDelete(deleted)
	r.forceDelete(replaced)
	namesake := r.Create(idlePod("replaced", "cpu=20m:700m memory=16Mi:48Mi"))

	g.set(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
		if !aboutPods(req) || !isWatch(req) {
			next.ServeHTTP(w, req)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(struct {
			Type   string         `json:"type"`
			Object *metav1.Status `json:"object"`
		}{"ERROR", statusOf(apierrors.NewResourceExpired("too old resource version"))})
	})
	r.flowing() // on lists alone
	r.waitRemoved(deleted)
	r.waitRemoved(replaced)
	r.linger()
	g.set(healthy)
	r.converged()
	r.unharmed(r.WaitReady(namesake))
}

// The daemon has no store either, so every pod in the runtime is a stranger to it.
func TestNothingIsKilledBeforeAFullList(t *testing.T) {
	r := newRig(t)
	g := r.throughGate()
	orphan := idlePod("orphan", small)
	r.begin(orphan)
	r.KillAgent()
	r.removeStore()
	r.forceDelete(orphan)
	g.set(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
		if !aboutPods(req) {
			next.ServeHTTP(w, req)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, `{"kind":"PodList","apiVersion":"v1","metadata":{"resourceVersion":"1"},"items":[`) // cut short
	})
	before := g.lists.Load()
	r.StartAgent(g.settings)
	r.Eventually("three lists to fail", func() error { return unless(g.lists.Load() >= before+3, "fewer have") })
	r.linger()
	r.sameRun(append(r.streamed, orphan)...)
	g.set(healthy)
	r.waitRemoved(orphan)
	r.converged()
}
