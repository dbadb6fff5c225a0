package nodeapi

import (
	"errors"
	"fmt"
	"net/http"
	"runtime/debug"

	"k8s.io/utils/ptr"

	"github.com/resizelet/resizelet/actors/core/api/costapi"
)

// route is one path of the API and the right that it takes.
type route struct {
	path string
	verb verb
	// subresources are of this node. The verb on any one of them will do.
	subresources []string
	serve        handler
}

// verb is what RBAC calls the request. It belongs to the route, not to the
// method: a WebSocket opens with GET, and must not make a reader a root user.
type verb string

const (
	get    verb = "get"
	create verb = "create"
)

func (v verb) methods() []string {
	if v == create {
		return []string{http.MethodGet, http.MethodPost}
	}
	return []string{http.MethodGet}
}

// routes is the whole API. Nothing is served that is not in it.
func (s *Server) routes() []route {
	proxy := []string{"proxy"}
	return append(s.health.routes(), []route{
		{"/pods", get, []string{"pods", "proxy"}, s.pods},
		{"/configz", get, []string{"configz", "proxy"}, s.debugging(s.configz)},
		{"/stats/summary", get, []string{"stats"}, s.summary},
		{"/metrics", get, []string{"metrics"}, scrape(s.opts.Metrics.Main)},
		{"/metrics/cadvisor", get, []string{"metrics"}, scrape(s.opts.Metrics.Cadvisor)},
		{"/metrics/probes", get, []string{"metrics"}, scrape(s.opts.Metrics.Probes)},
		{"/metrics/resource", get, []string{"metrics"}, s.resourceMetrics},
		{"/metrics/slis", get, []string{"metrics"}, scrape(s.health.slis)},
		{costapi.Path, get, []string{costapi.Subresource}, s.costs},
		{"/containerLogs/{namespace}/{pod}/{container}", get, proxy, s.debugging(s.logs)},
		{"/exec/{namespace}/{pod}/{container}", create, proxy, s.debugging(s.exec)},
		{"/exec/{namespace}/{pod}/{uid}/{container}", create, proxy, s.debugging(s.exec)},
		{"/attach/{namespace}/{pod}/{container}", create, proxy, s.debugging(s.attach)},
		{"/attach/{namespace}/{pod}/{uid}/{container}", create, proxy, s.debugging(s.attach)},
		{"/portForward/{namespace}/{pod}", create, proxy, s.debugging(s.portForward)},
		{"/portForward/{namespace}/{pod}/{uid}", create, proxy, s.debugging(s.portForward)},
	}...)
}

// handler serves the routes. An unknown caller is refused before the path is even
// looked at, and so learns nothing about which exist.
func (s *Server) handler() http.Handler {
	mux := http.NewServeMux()
	for _, rt := range s.routes() {
		guarded := handler(func(w http.ResponseWriter, r *http.Request) error {
			if err := s.authz.check(r.Context(), callerOf(r), rt.verb, rt.subresources); err != nil {
				s.opts.Log.Debug("Refused a request", "route", rt.path, "from", r.RemoteAddr, "err", err)
				return err
			}
			return rt.serve(w, r)
		})
		for _, method := range rt.verb.methods() {
			mux.Handle(method+" "+rt.path, guarded)
			mux.Handle(method+" "+rt.path+"/{$}", guarded)
		}
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer s.reportPanic()
		caller, err := s.authn.identify(r)
		if err != nil {
			s.opts.Log.Debug("Refused a request", "from", r.RemoteAddr, "err", err)
			w.Header().Set("Connection", "close")
			http.Error(w, "Unauthorized", http.StatusUnauthorized)
			return
		}
		// The credentials have done their work, and must not reach the runtime.
		r.Header.Del("Authorization")
		mux.ServeHTTP(w, withCaller(r, caller))
	})
}

// reportPanic keeps a bug out of the server's own log, which is kept quiet.
func (s *Server) reportPanic() {
	cause := recover()
	if cause == nil {
		return
	}
	if err, ok := cause.(error); !ok || !errors.Is(err, http.ErrAbortHandler) {
		s.opts.Log.Error("A request to the node API panicked", "cause", cause, "stack", string(debug.Stack()))
	}
	panic(http.ErrAbortHandler)
}

// debugging puts a route under the enableDebuggingHandlers setting.
func (s *Server) debugging(serve handler) handler {
	if ptr.Deref(s.opts.Config.EnableDebuggingHandlers, true) {
		return serve
	}
	return func(http.ResponseWriter, *http.Request) error {
		return statusErrorf(http.StatusMethodNotAllowed, "this node's configuration sets enableDebuggingHandlers to false")
	}
}

// handler returns an error only if it has written nothing.
type handler func(http.ResponseWriter, *http.Request) error

func (h handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if err := h(w, r); err != nil {
		writeError(w, err)
	}
}

// statusError is an error with a status other than 500.
type statusError struct {
	status  int
	message string
}

func (r statusError) Error() string { return r.message }

func statusErrorf(status int, format string, args ...any) error {
	return statusError{status, fmt.Sprintf(format, args...)}
}

func writeError(w http.ResponseWriter, err error) {
	why := statusError{status: http.StatusInternalServerError}
	errors.As(err, &why)
	http.Error(w, err.Error(), why.status)
}
