package nodeapi

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	authnv1 "k8s.io/api/authentication/v1"
	authzv1 "k8s.io/api/authorization/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubeletconfig "k8s.io/kubelet/config/v1beta1"

	"github.com/resizelet/resizelet/actors/podcache"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// issue signs a certificate that is good for an hour. A nil signer makes an authority.
func issue(signer *tls.Certificate, template x509.Certificate) *tls.Certificate {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(time.Hour)
	var chain [][]byte
	if signer == nil {
		template.IsCA = true
		signer = &tls.Certificate{Leaf: &template, PrivateKey: key}
	} else {
		chain = signer.Certificate
	}
	template.BasicConstraintsValid = true
	der := must(x509.CreateCertificate(rand.Reader, &template, signer.Leaf, key.Public(), signer.PrivateKey))
	return &tls.Certificate{Certificate: append([][]byte{der}, chain...), PrivateKey: key, Leaf: must(x509.ParseCertificate(der))}
}

func named(name string, groups ...string) x509.Certificate {
	return x509.Certificate{Subject: pkix.Name{CommonName: name, Organization: groups}}
}

type reviewer[Review any] func(*Review) error

func (r reviewer[Review]) Create(_ context.Context, review *Review, _ metav1.CreateOptions) (*Review, error) {
	return review, r(review)
}

// fixture is a node with one pod, shop/web, and an apiserver for which the token
// "token-of-X" belongs to user X, "root" may do anything and others have rights.
type fixture struct {
	t *testing.T
	Options
	ca  *tls.Certificate
	log strings.Builder

	rights       []string // such as "ann get stats"
	outage       error
	tokenReviews int
	asked        []authzv1.SubjectAccessReviewSpec
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{t: t}
	config := &kubeletconfig.KubeletConfiguration{Address: "127.0.0.1"}
	config.Authentication.X509.ClientCAFile = filepath.Join(t.TempDir(), "ca.crt")
	config.Authentication.Webhook.CacheTTL.Duration = 2 * time.Minute
	config.Authorization.Mode = kubeletconfig.KubeletAuthorizationModeWebhook
	config.Authorization.Webhook.CacheAuthorizedTTL.Duration = 5 * time.Minute
	config.Authorization.Webhook.CacheUnauthorizedTTL.Duration = 30 * time.Second
	empty := http.HandlerFunc(func(http.ResponseWriter, *http.Request) {})
	f.Options = Options{
		NodeName: "node", Config: config, Pods: &podcache.Cache{}, Stats: &readings{},
		InForce: func() *kubeletconfig.KubeletConfiguration { return config },
		Metrics: Metrics{Main: empty, Cadvisor: empty, Probes: empty},
		Tokens:  reviewer[authnv1.TokenReview](f.reviewToken), Access: reviewer[authzv1.SubjectAccessReview](f.reviewAccess),
		Log: slog.New(slog.NewTextHandler(&f.log, &slog.HandlerOptions{Level: slog.LevelDebug})),
	}
	f.trustNewAuthority()
	f.post(v1.ContainerStatus{}, podcache.Container{})
	return f
}

func (f *fixture) reviewToken(review *authnv1.TokenReview) error {
	f.tokenReviews++
	review.Status.User.Username, review.Status.Authenticated = strings.CutPrefix(review.Spec.Token, "token-of-")
	return f.outage
}

func (f *fixture) reviewAccess(review *authzv1.SubjectAccessReview) error {
	f.asked = append(f.asked, review.Spec)
	on := review.Spec.ResourceAttributes
	review.Status.Allowed = review.Spec.User == "root" || slices.Contains(f.rights, review.Spec.User+" "+on.Verb+" "+on.Subresource)
	return f.outage
}

func (f *fixture) trustNewAuthority() {
	f.ca = issue(nil, named("ca"))
	write(f.t, f.Config.Authentication.X509.ClientCAFile, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: f.ca.Leaf.Raw})))
}

func write(t *testing.T, path, text string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

// post sets the state of the pod's one container, main.
func (f *fixture) post(status v1.ContainerStatus, instances podcache.Container) {
	status.Name = "main"
	f.Pods.Set(&podcache.Pod{
		Pod: &v1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web", UID: "uid"},
			Spec:       v1.PodSpec{Containers: []v1.Container{{Name: "main"}}},
			Status:     v1.PodStatus{ContainerStatuses: []v1.ContainerStatus{status}},
		},
		SandboxID: "sandbox", Containers: map[string]podcache.Container{"main": instances},
	})
}

func (f *fixture) handler() http.Handler { return must(newServer(f.Options)).handler() }

type credentials struct {
	certificate *tls.Certificate
	token       string
}

var root = credentials{token: "token-of-root"}

func (c credentials) ask(h http.Handler, method, target string) *httptest.ResponseRecorder {
	r, w := httptest.NewRequest(method, "https://node"+target, nil), httptest.NewRecorder()
	if c.token != "" {
		r.Header.Set("Authorization", "Bearer "+c.token)
	}
	if c.certificate != nil {
		for _, der := range c.certificate.Certificate {
			r.TLS.PeerCertificates = append(r.TLS.PeerCertificates, must(x509.ParseCertificate(der)))
		}
	}
	h.ServeHTTP(w, r)
	return w
}

// want checks a GET's status and a part of its body.
func (c credentials) want(t *testing.T, h http.Handler, target string, status int, text string) {
	t.Helper()
	if got := c.ask(h, http.MethodGet, target); got.Code != status || !strings.Contains(got.Body.String(), text) {
		t.Errorf("%s answered %d, %q, want %d, %q", target, got.Code, got.Body, status, text)
	}
}
