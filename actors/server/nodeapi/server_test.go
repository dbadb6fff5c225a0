package nodeapi

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"net/http"
	"strings"
	"testing"

	kubeletconfig "k8s.io/kubelet/config/v1beta1"
)

func TestBadSettingsAreNamed(t *testing.T) {
	taken := must(net.Listen("tcp", "127.0.0.1:0"))
	defer func() { _ = taken.Close() }()
	port := int32(taken.Addr().(*net.TCPAddr).Port)
	type config = kubeletconfig.KubeletConfiguration
	for want, spoil := range map[string]func(*config){
		"tlsMinVersion":       func(c *config) { c.TLSMinVersion = "1.2" },
		"tlsCipherSuites":     func(c *config) { c.TLSCipherSuites = []string{"TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305", "ROT13"} },
		"tlsCurvePreferences": func(c *config) { c.TLSCurvePreferences = []int32{int32(tls.X25519) + 1<<16} },
		"authorization.mode":  func(c *config) { c.Authorization.Mode = "" },
		"clientCAFile":        func(c *config) { write(t, c.Authentication.X509.ClientCAFile, "") },
		"address and port":    func(c *config) { c.Port = port },
		"healthzPort":         func(c *config) { c.HealthzBindAddress, c.HealthzPort = "127.0.0.1", &port },
	} {
		f := newFixture(t)
		spoil(f.Config)
		if _, err := Listen(f.Options); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "POLY1305") {
			t.Errorf("got %v, want an error about %s", err, want)
		}
	}
}

func TestServesWithItsCurvesUntilStopped(t *testing.T) {
	f := newFixture(t)
	serving := issue(f.ca, x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}})
	f.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return serving, nil }
	f.Config.TLSCurvePreferences = []int32{int32(tls.CurveP384)}
	s := must(Listen(f.Options))
	ctx, stop := context.WithCancel(t.Context())
	ended := make(chan error)
	go func() { ended <- s.Run(ctx) }()

	config := &tls.Config{RootCAs: x509.NewCertPool(), Certificates: []tls.Certificate{*issue(f.ca, named("root"))}}
	config.RootCAs.AddCert(f.ca.Leaf)
	client, url := http.Client{Transport: &http.Transport{TLSClientConfig: config}}, "https://"+s.ports[0].listener.Addr().String()+"/healthz"
	resp, err := client.Get(url)
	if err != nil {
		t.Fatal(err)
	}
	_ = resp.Body.Close()
	if resp.StatusCode != http.StatusOK || resp.TLS.CurveID != tls.CurveP384 {
		t.Errorf("got %s with %s", resp.Status, resp.TLS.CurveID)
	}
	stop()
	if err := <-ended; err != nil {
		t.Error(err)
	}
	if _, err := s.ports[0].listener.Accept(); !errors.Is(err, net.ErrClosed) {
		t.Errorf("the port is still open: %v", err)
	}
}

func TestHealthSaysWhatIsWrong(t *testing.T) {
	f := newFixture(t)
	f.Health = func(context.Context) error { return errors.New("the router is stuck") }
	root.want(t, f.handler(), "/healthz", http.StatusInternalServerError, "the router is stuck")
	h := f.handler()
	root.want(t, h, "/healthz/syncloop", http.StatusInternalServerError, "[-]syncloop failed")
	root.want(t, h, "/healthz/ping", http.StatusOK, "ok")
	root.want(t, h, "/healthz?exclude=syncloop&verbose", http.StatusOK, "[+]ping ok")
	root.want(t, h, "/metrics/slis", http.StatusOK, `kubernetes_healthcheck{name="syncloop",type="healthz"} 0`)
}

func TestConfigzMasksCredentials(t *testing.T) {
	f := newFixture(t)
	f.Config.StaticPodURLHeader = map[string][]string{"Authorization": {"hunter2"}}
	root.want(t, f.handler(), "/configz", http.StatusOK, `"staticPodURLHeader":{"Authorization":["\u003cmasked\u003e"]}`)
	if f.Config.StaticPodURLHeader["Authorization"][0] != "hunter2" {
		t.Error("the configuration in force was changed")
	}
	for address, want := range map[string]string{
		"https://pods.example/a":               "https://pods.example/a",
		"https://node:hunter2@pods.example/a":  `\u003cmasked\u003e`,
		"https://pods.example/a?token=hunter2": `\u003cmasked\u003e`,
	} {
		f.Config.StaticPodURL = address
		root.want(t, f.handler(), "/configz", http.StatusOK, `"staticPodURL":"`+want+`"`)
	}
}
