package probe

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health"
	healthapi "google.golang.org/grpc/health/grpc_health_v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

func portOf(l net.Listener) intstr.IntOrString { return intstr.FromInt(l.Addr().(*net.TCPAddr).Port) }

// serve starts a server that speaks every version of HTTP.
func serve(t *testing.T, scheme v1.URIScheme, handler http.HandlerFunc) *httptest.Server {
	server := httptest.NewUnstartedServer(handler)
	server.Config.ErrorLog, server.Config.Protocols = log.New(io.Discard, "", 0), new(http.Protocols)
	server.Config.Protocols.SetHTTP1(true)
	server.Config.Protocols.SetUnencryptedHTTP2(true)
	if scheme == v1.URISchemeHTTPS {
		server.StartTLS()
	} else {
		server.Start()
	}
	t.Cleanup(server.Close)
	return server
}

func wantTry(t *testing.T, run Target, handler v1.ProbeHandler, want Result, wantEvent string) {
	t.Helper()
	result, event := tryOnce(t.Context(), nil, run, handler)
	if result != want || !strings.HasSuffix(event, wantEvent) || wantEvent == "" && event != "" {
		t.Errorf("%s: %s with the event %.200q, want %s with %q", &handler, result, event, want, wantEvent)
	}
}

func TestAddress(t *testing.T) {
	run := target(v1.Container{Ports: []v1.ContainerPort{{ContainerPort: 1}, {Name: "web", ContainerPort: 8080}}})
	for _, c := range []struct {
		podIP, host string
		port        intstr.IntOrString
		want        string // empty for an error
	}{
		{"127.0.0.2", "", intstr.FromString("web"), "127.0.0.2:8080"},
		{"127.0.0.2", "", intstr.FromString("81"), "127.0.0.2:81"},
		{"127.0.0.2", "localhost", intstr.FromInt32(80), "localhost:80"},
		{"::1", "", intstr.FromInt32(80), "[::1]:80"},
		{"", "", intstr.FromInt32(80), ""},
		{"127.0.0.2", "", intstr.FromString("db"), ""},
		{"127.0.0.2", "", intstr.FromString(""), ""},
		{"127.0.0.2", "", intstr.FromInt32(65536), ""},
	} {
		run.PodIP = c.podIP
		if got, err := address(run, c.host, c.port); got != c.want || (err != nil) != (c.want == "") {
			t.Errorf("%+v: got %q, %v", c, got, err)
		}
	}
}

func TestHTTPAnswers(t *testing.T) {
	server := serve(t, v1.URISchemeHTTP, func(w http.ResponseWriter, r *http.Request) {
		switch r.URL.Path {
		case "/broken":
			http.Error(w, "password=hunter2", http.StatusInternalServerError)
		case "/moved", "/loop":
			http.Redirect(w, r, strings.Replace(r.URL.Path, "moved", "broken", 1), http.StatusFound)
		case "/elsewhere": // the same server by another name, where it would fail
			w.Header().Set("Location", "http://"+strings.Replace(r.Host, "127.0.0.1", "localhost", 1)+"/broken")
			w.WriteHeader(http.StatusFound)
		case "/endless":
			for err := error(nil); err == nil; {
				_, err = w.Write(make([]byte, 4096))
			}
		}
	})
	for path, want := range map[string]struct {
		result Result
		event  string
	}{
		"":           {Successful, ""},
		"/endless":   {Successful, ""},
		"broken":     {Failed, "Unhealthy Readiness probe failed: HTTP probe failed with statuscode: 500"},
		"/moved":     {Failed, "statuscode: 500"},
		"/loop":      {Failed, "stopped after 10 redirects"},
		"/elsewhere": {Successful, "ProbeWarning Readiness probe warning: Probe terminated redirects, Response body: "},
	} {
		wantTry(t, target(v1.Container{}), v1.ProbeHandler{HTTPGet: &v1.HTTPGetAction{Path: path, Port: portOf(server.Listener)}}, want.result, want.event)
	}
}

func TestHTTPRequest(t *testing.T) {
	for _, c := range []struct {
		action v1.HTTPGetAction
		want   string
	}{
		{v1.HTTPGetAction{Path: "/a%2Fb?x=1"}, `HTTP/1.1 /a%2Fb?x=1 ["kube-probe/1.34"] ["*/*"]`},
		{v1.HTTPGetAction{Path: "/100%"}, `HTTP/1.1 /100%25 ["kube-probe/1.34"] ["*/*"]`},
		{v1.HTTPGetAction{Path: "http://localhost:1/x"}, `HTTP/1.1 /x ["kube-probe/1.34"] ["*/*"]`},
		{v1.HTTPGetAction{Scheme: v1.URISchemeHTTPS}, `HTTP/1.1 / ["kube-probe/1.34"] ["*/*"]`},
		{v1.HTTPGetAction{Protocol: new(v1.HTTPProtocolHTTP2)}, `HTTP/2.0 / ["kube-probe/1.34"] ["*/*"]`},
		{v1.HTTPGetAction{HTTPHeaders: []v1.HTTPHeader{{Name: "user-agent", Value: "me"}, {Name: "Accept", Value: "a"}, {Name: "Accept", Value: "b"}}}, `HTTP/1.1 / ["me"] ["a" "b"]`},
		{v1.HTTPGetAction{HTTPHeaders: []v1.HTTPHeader{{Name: "User-Agent"}, {Name: "Accept"}}}, `HTTP/1.1 / [] []`},
	} {
		seen := make(chan string, 1)
		c.action.Port = portOf(serve(t, c.action.Scheme, func(_ http.ResponseWriter, r *http.Request) {
			seen <- fmt.Sprintf("%s %s %q %q", r.Proto, r.RequestURI, r.Header["User-Agent"], r.Header["Accept"])
		}).Listener)
		wantTry(t, target(v1.Container{}), v1.ProbeHandler{HTTPGet: &c.action}, Successful, "")
		if len(seen) == 1 {
			if got := <-seen; got != c.want {
				t.Errorf("the server saw %s, want %s", got, c.want)
			}
		}
	}
}

func TestSilentServerRunsOutOfTime(t *testing.T) {
	l := listen(t) // the kernel accepts, and nobody answers
	p := newProber(nil)
	for _, handler := range []v1.ProbeHandler{
		{HTTPGet: &v1.HTTPGetAction{Port: portOf(l)}},
		{GRPC: &v1.GRPCAction{Port: portOf(l).IntVal}},
	} {
		if said, err := p.ask(t.Context(), target(v1.Container{}), handler, 20*time.Millisecond); err != nil || said.healthy {
			t.Errorf("%s: %+v, %v", &handler, said, err)
		}
	}
}

func listen(t *testing.T) net.Listener {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = l.Close() })
	return l
}

func TestTCP(t *testing.T) {
	l, run := listen(t), target(v1.Container{})
	handler := v1.ProbeHandler{TCPSocket: &v1.TCPSocketAction{Port: portOf(l)}}
	wantTry(t, run, handler, Successful, "")
	run.PodIP = "127.0.0.2"
	wantTry(t, run, handler, Failed, "connection refused")
	run.PodIP = ""
	wantTry(t, run, handler, Unknown, "the pod has no IP address")
}

func TestGRPC(t *testing.T) {
	answers := health.NewServer()
	answers.SetServingStatus("orders", healthapi.HealthCheckResponse_NOT_SERVING)
	start := func(withHealth bool, options ...grpc.ServerOption) int32 {
		l, server := listen(t), grpc.NewServer(options...)
		if withHealth {
			healthapi.RegisterHealthServer(server, answers)
		}
		go func() { _ = server.Serve(l) }()
		t.Cleanup(server.Stop)
		return portOf(l).IntVal
	}
	certificates := serve(t, v1.URISchemeHTTPS, nil).TLS.Certificates
	plain, secure := start(true), start(true, grpc.Creds(credentials.NewTLS(&tls.Config{Certificates: certificates})))
	run := target(v1.Container{})
	wantTry(t, run, v1.ProbeHandler{GRPC: &v1.GRPCAction{Port: plain}}, Successful, "")
	wantTry(t, run, v1.ProbeHandler{GRPC: &v1.GRPCAction{Port: secure, Mode: new(v1.GRPCProbeModeTLS)}}, Successful, "")
	wantTry(t, run, v1.ProbeHandler{GRPC: &v1.GRPCAction{Port: plain, Service: new("orders")}}, Failed, `(responded with "NOT_SERVING")`)
	wantTry(t, run, v1.ProbeHandler{GRPC: &v1.GRPCAction{Port: plain, Service: new("nothing")}}, Failed, "unknown service")
	wantTry(t, run, v1.ProbeHandler{GRPC: &v1.GRPCAction{Port: start(false)}}, Failed, "does not implement grpc.health.v1.Health")
}
