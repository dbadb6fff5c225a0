package downscale

import (
	"cmp"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

func TestParsePicker(t *testing.T) {
	s, err := parsePicker("http:\r\n  service: picker\r\n  path: /pick?all=1\r\n")
	if err != nil || s.timeout != time.Second || s.retries != 3 || s.url.RequestURI() != "/pick?all=1" || s.url.Scheme != "http" {
		t.Errorf("the defaults are %+v, %v", s, err)
	}
	if s, err := parsePicker(`{"http": {"service": "a"}, "maxRetries": 0}`); err != nil || s.retries != 0 {
		t.Errorf("no retries gave %+v, %v", s, err)
	}
	for text, want := range map[string]string{
		"picker:80":                                                          "not a picker",
		"{}":                                                                 "bare name",
		"{http: {service: a.other}}":                                         "bare name",
		"{http: {service: a, host: b}}":                                      `unknown field "host"`,
		"{http: {service: a, path: //b/pick}}":                               "must be a path",
		"{http: {service: a, path: 'http://b'}}":                             "must be a path",
		"{http: {service: a, scheme: ftp}}":                                  "HTTP or HTTPS",
		"{http: {service: a, caBundle: x}}":                                  "needs scheme HTTPS",
		"{http: {service: a}, timeoutSeconds: 31}":                           "from 1 to 30",
		"{http: {service: a}, maxRetries: -1}":                               "from 0 to 10",
		"{http: {service: a, httpHeaders: [{}]}}":                            "httpHeaders[0]: name",
		strings.Repeat("#", maxPickerText+1):                                 "the limit is",
		"{http: {service: a, scheme: HTTPS, caBundle: x}}":                   "no certificate",
		`{http: {service: a, httpHeaders: [{name: A, value: "b\r\nC: d"}]}}`: "control character",
		"{http: {service: a, httpHeaders: [{name: A, valueFrom: {secretKeyRef: {name: b/c, key: d}}}]}}": "same namespace",
	} {
		if _, err := parsePicker(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.80q gave %v, want %q", text, err, want)
		}
	}
}

func FuzzParsePicker(f *testing.F) {
	f.Add("{http: {service: a, port: web, path: '@b/c?d', httpHeaders: [{name: A, value: b}]}}")
	f.Add("{http: {service: a, path: 'b:c'}}")
	f.Fuzz(func(t *testing.T, text string) {
		s, err := parsePicker(text)
		if err != nil {
			return
		}
		s.url.Host = "pod:80"
		if req, err := http.NewRequest(http.MethodPost, s.url.String(), nil); err == nil && req.URL.Host != "pod:80" {
			t.Errorf("the request goes to %s", req.URL)
		}
	})
}

func FuzzChoice(f *testing.F) {
	f.Add([]byte(`{"chosen_pods": ["b", "b", "x"], "tied_pods": ["a", "b", "c"]}`))
	f.Add([]byte(`{"chosen_pods": null}`))
	f.Fuzz(func(t *testing.T, answer []byte) {
		c, _ := parseChoice(answer)
		pods := []*v1.Pod{readyPod("a"), readyPod("b"), readyPod("c")}
		taken, others := take(pods, c.ranking(namesOf(pods)), 2)
		if all := slices.Sorted(slices.Values(namesOf(slices.Concat(taken, others)))); len(taken) > 2 || !slices.Equal(all, namesOf(pods)) {
			t.Errorf("it took %v and left %v", namesOf(taken), namesOf(others))
		}
	})
}

func TestChosenThenTied(t *testing.T) {
	pods := []*v1.Pod{readyPod("a"), readyPod("b"), readyPod("c"), readyPod("d")}
	for want, c := range map[string]choice{
		"d c": {Chosen: []string{"x", "d", "d", "c", "b"}, Tied: []string{"a"}},
		"d b": {Chosen: []string{"d"}, Tied: []string{"d", "c", "x", "b"}},
		"c":   {Tied: []string{"c"}},
	} {
		if taken, _ := take(pods, c.ranking(namesOf(pods)), 2); strings.Join(namesOf(taken), " ") != want {
			t.Errorf("%+v took %v, want %s", c, namesOf(taken), want)
		}
	}
}

func pickerAt(t *testing.T, server *httptest.Server, annotation string) picker {
	t.Cleanup(server.Close)
	s, err := parsePicker(annotation)
	if err != nil {
		t.Fatal(err)
	}
	s.timeout = time.Minute
	return picker{pickerSpec: s, host: "example.com", header: http.Header{}, endpoints: []netip.AddrPort{netip.MustParseAddrPort(server.Listener.Addr().String())}}
}

func TestAnswersAndRetries(t *testing.T) {
	const good, private = `{"chosen_pods": ["a"]}`, "sesame"
	say := func(text string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, text) }
	}
	garble := func(w http.ResponseWriter, _ *http.Request) {
		if conn, _, err := http.NewResponseController(w).Hijack(); err == nil {
			_, _ = io.WriteString(conn, private+"\r\n\r\n")
			_ = conn.Close()
		}
	}
	for _, c := range []struct {
		bad             http.HandlerFunc
		failures, tries int32
		want            string
	}{
		{say(good + strings.Repeat(" ", maxAnswer-len(good))), 9, 1, ""},
		{say(good + strings.Repeat(" ", maxAnswer-len(good)+1)), 9, 4, "longer than 1 MB"},
		{say(private), 3, 4, ""},
		{say(private), 9, 4, "not JSON"},
		{say(`{"chosenPods": ["` + private + `"]}`), 9, 4, "not JSON"},
		{garble, 9, 4, "cut short"},
		{http.RedirectHandler("/"+private, http.StatusTemporaryRedirect).ServeHTTP, 9, 4, "status 307"},
	} {
		var tries atomic.Int32
		p := pickerAt(t, httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.Copy(io.Discard, r.Body)
			if tries.Add(1) <= c.failures {
				c.bad(w, r)
			} else {
				say(good)(w, r)
			}
		})), "{http: {service: a}}")
		_, err := p.ask(t.Context(), question{})
		if got := fmt.Sprint(err); !strings.Contains(got, cmp.Or(c.want, "<nil>")) || strings.Contains(got, private) || tries.Load() != c.tries {
			t.Errorf("%d tries gave %v, want %d and %q", tries.Load(), err, c.tries, c.want)
		}
	}
}

func TestAPickersCertificateIsChecked(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, `{"tied_pods": []}`) }))
	server.Config.ErrorLog = slog.NewLogLogger(slog.DiscardHandler, slog.LevelError)
	server.StartTLS()
	bundle := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	for _, c := range []struct{ bundle, host, want string }{
		{string(bundle), "example.com", "<nil>"},
		{base64.StdEncoding.EncodeToString(bundle), "example.com", "<nil>"},
		{string(bundle), "a.shop.svc", "not a.shop.svc"},
		{"", "example.com", "failed to verify"},
	} {
		p := pickerAt(t, server, fmt.Sprintf("{http: {service: a, scheme: HTTPS, caBundle: %q}, maxRetries: 0}", c.bundle))
		p.host = c.host
		if _, err := p.ask(t.Context(), question{}); !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
}

func TestWhichPodsAreEndpoints(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*v1.Pod)
		want   bool
	}{
		"a ready pod":        {func(*v1.Pod) {}, true},
		"not ready":          {func(p *v1.Pod) { p.Status.Conditions = nil }, false},
		"the host's network": {func(p *v1.Pod) { p.Spec.HostNetwork = true }, false},
		"the node's address": {func(p *v1.Pod) { p.Status.HostIP = p.Status.PodIP }, false},
		"loopback":           {func(p *v1.Pod) { p.Status.PodIP = "::ffff:127.0.0.1" }, false},
		"link-local":         {func(p *v1.Pod) { p.Status.PodIP = "fe80::1" }, false},
		"no such port":       {func(p *v1.Pod) { p.Spec.Containers = nil }, false},
	} {
		pod := readyPod("picker")
		pod.Status.PodIP = "192.0.2.7"
		pod.Spec.Containers = []v1.Container{{Ports: []v1.ContainerPort{{Name: "web", ContainerPort: 81, Protocol: v1.ProtocolTCP}}}}
		c.change(pod)
		if endpoint, ok := endpointOf(pod, intstr.FromString("web")); ok != c.want || ok && endpoint.String() != "192.0.2.7:81" {
			t.Errorf("%s: %s, %t", name, endpoint, ok)
		}
	}
}
