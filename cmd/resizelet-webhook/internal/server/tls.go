package server

import (
	"crypto/tls"
	"errors"
	"fmt"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/resizelet/resizelet/actors/certfile"
)

func (s *Server) loadCertificates() (*tls.Config, error) {
	good := promauto.With(s.registry).NewGaugeVec(prometheus.GaugeOpts{
		Name: "resizelet_webhook_certificate_reload_successful",
		Help: "Whether the files were usable when last read. If not, the last good ones are in force.",
	}, []string{"certificate"})
	report := func(certificate string) func(bool) {
		gauge := good.WithLabelValues(certificate)
		gauge.Set(1)
		return func(usable bool) {
			if usable {
				gauge.Set(1)
			} else {
				gauge.Set(0)
			}
		}
	}
	serving, err := certfile.OpenKeyPair(s.options.CertFile, s.options.KeyFile, s.log)
	if err != nil {
		return nil, fmt.Errorf("load --tls-cert-file and --tls-private-key-file: %w", err)
	}
	serving.OnChange = report("serving")
	config := &tls.Config{
		MinVersion:     tls.VersionTLS12,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return serving.Get(), nil },
	}
	if s.options.ClientCAFile == "" {
		return config, nil
	}
	if s.clientCAs, err = certfile.OpenCABundle(s.options.ClientCAFile, s.log); err != nil {
		return nil, fmt.Errorf("load --client-ca-file: %w", err)
	}
	s.clientCAs.OnChange = report("client_ca")
	// Probes have no certificate, and a connection can outlive an authority, so the
	// check is made for each review and not in the handshake.
	config.ClientAuth = tls.RequestClientCert
	return config, nil
}

func (s *Server) authenticate(connection *tls.ConnectionState) error {
	if s.clientCAs == nil {
		return nil
	}
	chain := connection.PeerCertificates
	if len(chain) == 0 {
		return errors.New("a client certificate is required")
	}
	if err := certfile.VerifyClient(chain, s.clientCAs); err != nil {
		return fmt.Errorf("verify the client certificate: %w", err)
	}
	if name := chain[0].Subject.CommonName; len(s.options.ClientNames) > 0 && !slices.Contains(s.options.ClientNames, name) {
		return fmt.Errorf("the client %q is not one of --client-names", name)
	}
	return nil
}
