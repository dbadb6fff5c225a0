package server

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	admissionv1 "k8s.io/api/admission/v1"

	"github.com/resizelet/resizelet/test/cluster"
)

const goodReview = `{"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": {"uid": "one"}}`

// lenient allows all but a request named "bad".
type lenient struct{}

func (lenient) Ready() error { return errors.New("still filling") }

func (lenient) Run(ctx context.Context) error {
	<-ctx.Done()
	return nil
}

func (lenient) Review(_ context.Context, request *admissionv1.AdmissionRequest) (*admissionv1.AdmissionResponse, error) {
	if request.Name == "bad" {
		return nil, errors.New("no pod")
	}
	return Allow(), nil
}

type fixture struct {
	Options
	t   *testing.T
	url string
}

func (f *fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) write(path string, content []byte) { f.must(os.WriteFile(path, content, 0o600)) }

func serve(t *testing.T, ca, clientCA *cluster.Authority) *fixture {
	dir, serving := t.TempDir(), ca.Issue("server")
	f := &fixture{t: t, Options: Options{CertFile: filepath.Join(dir, "crt"), KeyFile: filepath.Join(dir, "key")}}
	f.write(f.CertFile, serving.Cert)
	f.write(f.KeyFile, serving.Key)
	if clientCA != nil {
		f.ClientCAFile, f.ClientNames = filepath.Join(dir, "ca"), []string{"apiserver"}
		f.write(f.ClientCAFile, clientCA.Cert)
	}
	s, err := New(f.Options, prometheus.NewRegistry(), slog.New(slog.DiscardHandler))
	f.must(err)
	s.Handle("/hook", lenient{})
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	f.must(err)
	f.url = "https://" + listener.Addr().String()
	served := make(chan error)
	go func() { served <- s.Serve(t.Context(), listener) }()
	t.Cleanup(func() { f.must(<-served) })
	return f
}

func client(ca *cluster.Authority, own ...tls.Certificate) *http.Client {
	return &http.Client{Transport: &http.Transport{TLSClientConfig: &tls.Config{RootCAs: ca.Pool(), Certificates: own}, ForceAttemptHTTP2: true}}
}

// expect sends "METHOD /path [content type]".
func (f *fixture) expect(c *http.Client, line string, body io.Reader, status int, text string) {
	f.t.Helper()
	words := append(strings.Fields(line), "application/json")
	request, err := http.NewRequestWithContext(f.t.Context(), words[0], f.url+words[1], body)
	f.must(err)
	request.Header.Set("Content-Type", words[2])
	response, err := c.Do(request)
	f.must(err)
	defer func() { _ = response.Body.Close() }()
	got, err := io.ReadAll(response.Body)
	f.must(err)
	if response.StatusCode != status || !strings.Contains(string(got), text) {
		f.t.Errorf("%s: got %d %q, want %d with %q", line, response.StatusCode, got, status, text)
	}
}

func TestBadRequestsAreRefusedWithTheirCause(t *testing.T) {
	ca := cluster.NewAuthority("ca")
	f, c, text := serve(t, ca, nil), client(ca), strings.NewReader
	huge := goodReview + strings.Repeat(" ", maxReview)
	f.expect(c, "GET /hook", nil, http.StatusMethodNotAllowed, "")
	f.expect(c, "POST /other", text(goodReview), http.StatusNotFound, "")
	f.expect(c, "POST /hook text/plain", text(goodReview), http.StatusUnsupportedMediaType, "application/json")
	f.expect(c, "POST /hook", text(huge), http.StatusRequestEntityTooLarge, "7 MiB")
	f.expect(c, "POST /hook", io.MultiReader(text(huge)), http.StatusRequestEntityTooLarge, "7 MiB") // of unannounced length
	for body, cause := range map[string]string{
		"": "unexpected end", goodReview + "x": "invalid character", strings.Repeat("[", 1<<20): "depth",
		strings.Replace(goodReview, "v1", "v1beta1", 1):                 "admission.k8s.io/v1",
		strings.Replace(goodReview, "request", "other", 1):              "no request",
		strings.Replace(goodReview, `"uid"`, `"name": "bad", "uid"`, 1): "no pod",
	} {
		f.expect(c, "POST /hook", text(body), http.StatusBadRequest, cause)
	}
	f.expect(c, "POST /hook", text(goodReview), http.StatusOK, `"response":{"uid":"one","allowed":true}`)
	f.expect(c, "GET /healthz", nil, http.StatusOK, "ok")
	f.expect(c, "GET /readyz", nil, http.StatusServiceUnavailable, "still filling")
	f.expect(c, "GET /metrics", nil, http.StatusOK, `_count{outcome="malformed",path="/hook"} 9`)
}

func TestServingCertificateReloads(t *testing.T) {
	before, after := cluster.NewAuthority("before"), cluster.NewAuthority("after")
	f, renewed := serve(t, before, nil), after.Issue("server")
	const gauge = `reload_successful{certificate="serving"} `
	f.write(f.CertFile, renewed.Cert)
	f.expect(client(before), "GET /metrics", nil, http.StatusOK, gauge+"0")
	f.must(os.Remove(f.KeyFile))
	f.expect(client(before), "GET /metrics", nil, http.StatusOK, gauge+"0")
	f.write(f.KeyFile, renewed.Key)
	f.expect(client(after), "GET /metrics", nil, http.StatusOK, gauge+"1")
}

func TestOnlyTheNamedClientOfTheAuthorityIsReviewed(t *testing.T) {
	ca, clients, next := cluster.NewAuthority("ca"), cluster.NewAuthority("clients"), cluster.NewAuthority("next")
	f := serve(t, ca, clients)
	review := func(c *http.Client, status int, text string) {
		t.Helper()
		f.expect(c, "POST /hook", strings.NewReader(goodReview), status, text)
	}
	current, future := client(ca, clients.Issue("apiserver").TLS()), client(ca, next.Issue("apiserver").TLS())
	f.expect(client(ca), "GET /healthz", nil, http.StatusOK, "ok")
	review(client(ca), http.StatusUnauthorized, "certificate is required")
	review(client(ca, clients.Issue("someone").TLS()), http.StatusUnauthorized, "--client-names")
	review(current, http.StatusOK, "allowed")
	review(future, http.StatusUnauthorized, "unknown authority")
	f.write(f.ClientCAFile, next.Cert)
	review(current, http.StatusUnauthorized, "unknown authority")
	review(future, http.StatusOK, "allowed")
}

func TestBudgetEndsBeforeTheAPIServerGivesUp(t *testing.T) {
	for announced, want := range map[string]int64{"1s": 500, "2s": 1000, "5s": 3750, "": 8750, "-1s": 8750, "9h": 28750} {
		if got := budget(announced); got != time.Duration(want)*time.Millisecond {
			t.Errorf("%q gives %s, want %d ms", announced, got, want)
		}
	}
}

func FuzzDecode(f *testing.F) {
	f.Add([]byte(goodReview))
	f.Add([]byte(`{"request": null}`))
	f.Fuzz(func(t *testing.T, body []byte) {
		if request, err := decode(body); err == nil && request.UID == "" {
			t.Error("took a request that cannot be answered")
		}
	})
}
