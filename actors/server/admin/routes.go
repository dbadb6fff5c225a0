package admin

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/pprof"
	runtimepprof "runtime/pprof"
	"slices"
	"strings"

	"github.com/prometheus/common/expfmt"

	"github.com/resizelet/resizelet/actors/core/api/report"
	"github.com/resizelet/resizelet/actors/podcache"
)

// routes is the whole API. Nothing in it shows a pod's spec, environment or
// volumes, so nothing can show a Secret.
func (a *Admin) routes() map[string]http.Handler {
	return map[string]http.Handler{
		"GET /v1/node":                            answer(a.getNode),
		"GET /v1/pods":                            answer(a.getPods),
		"GET /v1/pods/{namespace}/{name}":         answer(a.getPod),
		"POST /v1/pods/{namespace}/{name}/resync": answer(a.resync),
		"GET /v1/queue":                           answer(a.getQueue),
		"GET /v1/costs":                           answer(a.getCosts),
		"GET /v1/watch":                           http.HandlerFunc(a.watch),
		"POST /v1/pause":                          answer(a.setPaused(true)),
		"POST /v1/resume":                         answer(a.setPaused(false)),
		"PUT /v1/log-level/{level}":               answer(a.setLevel),
		"GET /v1/dump":                            answer(a.dump),
		"GET /v1/pprof/{profile}":                 http.HandlerFunc(profile),
	}
}

// statusError is an error with a status other than 503.
type statusError struct {
	error
	status int
}

// answer serves a value as JSON, or an error as report.Problem.
func answer[T any](serve func(*http.Request) (T, error)) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		value, err := serve(r)
		if err != nil {
			refuse(w, err)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(value) // fails only if the caller has gone
	})
}

func refuse(w http.ResponseWriter, err error) {
	why := statusError{status: http.StatusServiceUnavailable}
	errors.As(err, &why)
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(why.status)
	_ = json.NewEncoder(w).Encode(report.Problem{Error: err.Error()})
}

func (a *Admin) getNode(r *http.Request) (report.Node, error) {
	s, err := a.snapshot(r.Context())
	if errors.Is(err, errStarting) {
		err = nil
	}
	return a.node(s), err
}

func (a *Admin) getPods(r *http.Request) ([]report.Pod, error) {
	s, err := a.snapshot(r.Context())
	if err != nil {
		return nil, err
	}
	return s.measure(r.Context(), s.pods), nil
}

func (a *Admin) getQueue(r *http.Request) ([]report.Waiting, error) {
	s, err := a.snapshot(r.Context())
	return s.queue(), err
}

// find takes a snapshot of the node, and picks the pod that the path names.
func (a *Admin) find(r *http.Request) (snapshot, *podcache.Pod, error) {
	s, err := a.snapshot(r.Context())
	if err != nil {
		return s, nil, err
	}
	name := report.Name{Namespace: r.PathValue("namespace"), Pod: r.PathValue("name")}
	if i := slices.IndexFunc(s.pods, func(p *podcache.Pod) bool { return nameOf(p.Pod) == name }); i >= 0 {
		return s, s.pods[i], nil
	}
	err = fmt.Errorf("node %s has no pod %.320q", a.opts.NodeName, name)
	if i := slices.IndexFunc(s.pods, func(p *podcache.Pod) bool { return p.Name == name.Pod }); i >= 0 {
		err = fmt.Errorf("%w; it has %s", err, nameOf(s.pods[i].Pod))
	}
	return s, nil, statusError{err, http.StatusNotFound}
}

func (a *Admin) getPod(r *http.Request) (report.Explanation, error) {
	s, pod, err := a.find(r)
	if err != nil {
		return report.Explanation{}, err
	}
	return s.explain(pod, s.measure(r.Context(), []*podcache.Pod{pod})[0], a.node(s)), nil
}

func (a *Admin) resync(r *http.Request) (report.Pod, error) {
	s, pod, err := a.find(r)
	if err != nil {
		return report.Pod{}, err
	}
	s.parts.Router.Resync(pod.UID)
	return describe(pod), nil
}

func (a *Admin) setPaused(paused bool) func(*http.Request) (report.Node, error) {
	return func(r *http.Request) (report.Node, error) {
		a.opts.Log.Warn("An operator has set the pause on resizes", "paused", paused)
		if err := a.opts.Pause.Set(paused); err != nil {
			return report.Node{}, statusError{err, http.StatusInternalServerError}
		}
		return a.getNode(r)
	}
}

func (a *Admin) setLevel(r *http.Request) (report.Node, error) {
	level, err := ParseLevel(r.PathValue("level"))
	if err != nil {
		return report.Node{}, statusError{err, http.StatusBadRequest}
	}
	a.opts.Level.Set(level)
	return a.getNode(r)
}

// ParseLevel reads the name of a log level.
func ParseLevel(name string) (slog.Level, error) {
	for _, level := range []slog.Level{slog.LevelDebug, slog.LevelInfo, slog.LevelWarn, slog.LevelError} {
		if strings.EqualFold(name, level.String()) {
			return level, nil
		}
	}
	return 0, fmt.Errorf("%.20q is not debug, info, warn or error", name)
}

// watch streams events, one JSON object to a line.
func (a *Admin) watch(w http.ResponseWriter, r *http.Request) {
	events := a.watchers.join()
	if events == nil {
		refuse(w, statusError{fmt.Errorf("%d watches are open already", maxWatchers), http.StatusTooManyRequests})
		return
	}
	defer a.watchers.leave(events)
	w.Header().Set("Content-Type", "application/x-ndjson")
	out := json.NewEncoder(w)
	for http.NewResponseController(w).Flush() == nil {
		select {
		case <-r.Context().Done():
			return
		case event, open := <-events:
			if !open {
				_ = out.Encode(report.Problem{Error: fmt.Sprintf("the watch fell more than %d events behind", watchBacklog)})
				return
			}
			_ = out.Encode(event) // the next flush finds out
		}
	}
}

// dump gathers what it can, however broken the daemon is.
func (a *Admin) dump(r *http.Request) (report.Dump, error) {
	var goroutines, series strings.Builder
	s, err := a.snapshot(r.Context())
	d := report.Dump{Node: a.node(s), Queue: s.queue()}
	if s.parts != nil {
		for i, pod := range s.measure(r.Context(), s.pods) {
			d.Pods = append(d.Pods, s.explain(s.pods[i], pod, d.Node))
		}
	}
	families, gatherErr := a.opts.Metrics.Gatherer().Gather()
	for _, family := range families {
		_, _ = expfmt.MetricFamilyToText(&series, family) // a Builder takes all
	}
	const withWaitTimes = 2
	if err = errors.Join(err, gatherErr, runtimepprof.Lookup("goroutine").WriteTo(&goroutines, withWaitTimes)); err != nil {
		d.Gaps = err.Error()
	}
	d.Metrics, d.Goroutines = series.String(), goroutines.String()
	return d, nil
}

func profile(w http.ResponseWriter, r *http.Request) {
	switch name := r.PathValue("profile"); {
	case name == "cpu":
		pprof.Profile(w, r)
	case name == "trace":
		pprof.Trace(w, r)
	case runtimepprof.Lookup(name) != nil:
		pprof.Handler(name).ServeHTTP(w, r)
	default:
		refuse(w, statusError{fmt.Errorf("%.20q is not cpu, heap, allocs, goroutine, block, mutex or trace", name), http.StatusNotFound})
	}
}
