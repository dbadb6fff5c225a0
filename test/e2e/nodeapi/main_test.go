// Package nodeapi_test uses the node's API as its users do: through kubectl, and
// directly, as monitoring does.
package nodeapi_test

import (
	"crypto/tls"
	"encoding/json"
	"io"
	"net"
	"net/http"
	"testing"

	"github.com/resizelet/resizelet/test/cluster"
)

func TestMain(m *testing.M) { cluster.Main(m, cluster.Options{}) }

func nodeAddress(e *cluster.Env) string { return net.JoinHostPort(e.NodeIP, "10250") }

// caller is someone who talks to the node's port.
type caller struct {
	env         *cluster.Env
	certificate tls.Certificate
	token       string
}

func admin(e *cluster.Env) caller {
	return caller{env: e, certificate: e.CA.Issue("root", "system:masters").TLS()}
}

func (c caller) tlsConfig() *tls.Config {
	return &tls.Config{
		RootCAs: c.env.CA.Pool(),
		// Shown even to a server that asks for another authority's.
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &c.certificate, nil },
	}
}

func (c caller) do(method, url string) (status int, body string) {
	req, err := http.NewRequestWithContext(c.env.Ctx, method, url, nil)
	c.env.Must(err)
	if c.token != "" {
		req.Header.Set("Authorization", "Bearer "+c.token)
	}
	client := http.Client{Timeout: cluster.Patience(), Transport: &http.Transport{TLSClientConfig: c.tlsConfig(), DisableKeepAlives: true}}
	resp, err := client.Do(req)
	c.env.Must(err)
	defer func() { _ = resp.Body.Close() }()
	text, err := io.ReadAll(resp.Body)
	c.env.Must(err)
	return resp.StatusCode, string(text)
}

func (c caller) ask(method, path string) (status int, body string) {
	return c.do(method, "https://"+nodeAddress(c.env)+path)
}

func getJSON[T any](t *testing.T, e *cluster.Env, path string) (value T) {
	t.Helper()
	status, body := admin(e).ask(http.MethodGet, path)
	if err := json.Unmarshal([]byte(body), &value); err != nil || status != http.StatusOK {
		t.Fatalf("%s answered %d, %.200q: %v", path, status, body, err)
	}
	return value
}
