package identity

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	certutil "k8s.io/client-go/util/cert"

	"github.com/resizelet/resizelet/actors/apiclient"
)

var quiet = slog.New(slog.DiscardHandler)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// apiserver answers anyone who has the token. It returns a kubeconfig with that
// token, and the number of connections so far.
func apiserver(t *testing.T) (string, *atomic.Int32) {
	var connections atomic.Int32
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer s3cret" {
			w.WriteHeader(http.StatusUnauthorized)
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write([]byte(`{"apiVersion": "v1", "kind": "Node"}`))
	}))
	server.EnableHTTP2 = true
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			connections.Add(1)
		}
	}
	server.StartTLS()
	t.Cleanup(server.Close)

	dir := t.TempDir()
	ca, err := certutil.EncodeCertificates(server.Certificate())
	must(t, err)
	must(t, os.WriteFile(filepath.Join(dir, "ca.crt"), ca, 0o600))
	file := filepath.Join(dir, "kubeconfig")
	must(t, os.WriteFile(file, fmt.Appendf(nil, `{apiVersion: v1, kind: Config, current-context: c,
  contexts: [{name: c, context: {cluster: c, user: u}}], users: [{name: u, user: {token: s3cret}}],
  clusters: [{name: c, cluster: {server: %q, certificate-authority: ca.crt}}]}`, server.URL), 0o600))
	return file, &connections
}

func getNode(ctx context.Context, c *Client) error {
	core, err := apiclient.New(c.Config())
	if err == nil {
		_, err = core.Nodes().Get(ctx, "lab", metav1.GetOptions{})
	}
	return err
}

func TestClientsShareAConnection(t *testing.T) {
	kubeconfig, connections := apiserver(t)
	c, err := NewClient(ClientOptions{Kubeconfig: kubeconfig, ContentType: "application/json"}, quiet)
	must(t, err)
	for range 3 {
		must(t, getNode(t.Context(), c))
	}
	if n := connections.Load(); n != 1 {
		t.Errorf("three clients made %d connections", n)
	}
	c.Reconnect()
	must(t, getNode(t.Context(), c))
	if n := connections.Load(); n != 2 {
		t.Errorf("%d connections after one reconnect", n)
	}
}

func TestJoiningKeepsTheTokenToItself(t *testing.T) {
	bootstrap, connections := apiserver(t)
	dir := t.TempDir()
	opts := ClientOptions{NodeName: "lab", Kubeconfig: filepath.Join(dir, "kubelet.conf"), BootstrapKubeconfig: bootstrap, CertDir: dir, ContentType: "application/json"}
	for range 2 { // the second start finds the first's kubeconfig, and no certificate yet
		c, err := NewClient(opts, quiet)
		must(t, err)
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.Config().Host, nil)
		must(t, err)
		response, err := c.Config().Transport.RoundTrip(request)
		if err == nil {
			_ = response.Body.Close()
		}
		if !errors.Is(err, errNotJoined) || connections.Load() > 0 {
			t.Errorf("a request before joining: %v, %d connections", err, connections.Load())
		}
	}
	written, err := os.ReadFile(opts.Kubeconfig)
	must(t, err)
	if text := string(written); strings.Contains(text, "s3cret") || !strings.Contains(text, filepath.Join(dir, "kubelet-client-current.pem")) {
		t.Errorf("the kubeconfig is:\n%s", text)
	}
}

func TestMissingCredentialsAreNamed(t *testing.T) {
	dir := t.TempDir()
	_, err := NewClient(ClientOptions{Kubeconfig: dir + "/node.conf", BootstrapKubeconfig: dir + "/bootstrap.conf", CertDir: dir}, quiet)
	if err == nil || !strings.Contains(err.Error(), "node.conf") || !strings.Contains(err.Error(), "bootstrap.conf") {
		t.Errorf("got %v", err)
	}
}

func serve(t *testing.T, opts ServingOptions) func() *tls.Certificate {
	t.Helper()
	s, err := NewServing(opts, &rest.Config{}, quiet)
	must(t, err)
	return func() *tls.Certificate {
		cert, err := s.GetCertificate(nil)
		must(t, err)
		return cert
	}
}

func TestSelfSignedIsKeptUntilItExpires(t *testing.T) {
	opts := ServingOptions{NodeName: "lab", CertDir: t.TempDir()}
	cert, key, err := certutil.GenerateSelfSignedCertKeyWithOptions(certutil.SelfSignedCertKeyOptions{Host: "lab", MaxAge: time.Minute})
	must(t, err)
	must(t, os.WriteFile(opts.CertDir+"/kubelet.crt", cert, 0o600))
	must(t, os.WriteFile(opts.CertDir+"/kubelet.key", key, 0o600))
	leaf := serve(t, opts)().Leaf
	must(t, leaf.VerifyHostname("lab"))
	if leaf.NotAfter.Before(time.Now()) {
		t.Error("it serves the expired certificate")
	}
	if !leaf.Equal(serve(t, opts)().Leaf) {
		t.Error("a restart made another certificate")
	}
}

func TestServingFollowsItsFiles(t *testing.T) {
	dir := t.TempDir()
	opts := ServingOptions{CertFile: dir + "/tls.crt", KeyFile: dir + "/tls.key"}
	issue := func(name string) (writeKey func()) {
		cert, key, err := certutil.GenerateSelfSignedCertKey(name, nil, nil)
		must(t, err)
		must(t, os.WriteFile(opts.CertFile, cert, 0o600))
		return func() { must(t, os.WriteFile(opts.KeyFile, key, 0o600)) }
	}
	issue("old")()
	current := serve(t, opts)
	writeKey := issue("new")
	must(t, current().Leaf.VerifyHostname("old"))
	writeKey()
	must(t, current().Leaf.VerifyHostname("new"))
}

func TestAReplacedKeyIsReportedThoughNoOneConnects(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		reported := make(chan struct{}, 1)
		opts := ServingOptions{NodeName: "lab", CertDir: t.TempDir(), OnChange: func() { reported <- struct{}{} }}
		s, err := NewServing(opts, &rest.Config{}, quiet)
		must(t, err)
		go s.Run(t.Context())
		old := s.Fingerprint()
		must(t, os.Remove(opts.CertDir+"/kubelet.crt"))
		_, err = openSelfSigned(opts.CertDir, "lab", quiet)
		must(t, err)
		select {
		case <-reported:
		case <-time.After(rereadPeriod + time.Second):
			t.Fatal("the change was not reported")
		}
		if now := s.Fingerprint(); now == old || now == "" {
			t.Errorf("the fingerprint was %q, and is %q", old, now)
		}
	})
}

func TestServingRequest(t *testing.T) {
	addresses := []v1.NodeAddress{{Type: v1.NodeHostName, Address: "lab"}}
	if request := servingRequest("lab", addresses); request != nil {
		t.Errorf("a request with no IP address: %+v", request)
	}
	addresses = append(addresses, v1.NodeAddress{Address: "fd00::1"}, v1.NodeAddress{Address: "10.0.0.1"}, v1.NodeAddress{Address: "10.0.0.1"})
	request := servingRequest("lab", addresses)
	if got, want := fmt.Sprint(request.Subject, request.DNSNames, request.IPAddresses), "CN=system:node:lab,O=system:nodes [lab] [10.0.0.1 fd00::1]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
