package server

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

func (s *Server) loadCertificates() (*tls.Config, error) {
	good := promauto.With(s.registry).NewGaugeVec(prometheus.GaugeOpts{
		Name: "resizelet_webhook_certificate_reload_successful",
		Help: "Whether the files were usable when last read. If not, the last good ones are in force.",
	}, []string{"certificate"})
	serving := &reloading[*tls.Certificate]{
		paths: []string{s.options.CertFile, s.options.KeyFile}, good: good.WithLabelValues("serving"), log: s.log,
		parse: func(files [][]byte) (*tls.Certificate, error) {
			pair, err := tls.X509KeyPair(files[0], files[1])
			return &pair, err
		},
	}
	if err := serving.load(); err != nil {
		return nil, fmt.Errorf("load --tls-cert-file and --tls-private-key-file: %w", err)
	}
	config := &tls.Config{
		MinVersion:     tls.VersionTLS12,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return serving.get(), nil },
	}
	if s.options.ClientCAFile == "" {
		return config, nil
	}
	s.clientCAs = &reloading[*x509.CertPool]{
		paths: []string{s.options.ClientCAFile}, good: good.WithLabelValues("client_ca"), log: s.log,
		parse: func(files [][]byte) (*x509.CertPool, error) {
			pool := x509.NewCertPool()
			if !pool.AppendCertsFromPEM(files[0]) {
				return nil, errors.New("it holds no PEM certificate")
			}
			return pool, nil
		},
	}
	if err := s.clientCAs.load(); err != nil {
		return nil, fmt.Errorf("load --client-ca-file: %w", err)
	}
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
	intermediates := x509.NewCertPool()
	for _, certificate := range chain[1:] {
		intermediates.AddCert(certificate)
	}
	if _, err := chain[0].Verify(x509.VerifyOptions{
		Roots: s.clientCAs.get(), Intermediates: intermediates, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}); err != nil {
		return fmt.Errorf("verify the client certificate: %w", err)
	}
	if name := chain[0].Subject.CommonName; len(s.options.ClientNames) > 0 && !slices.Contains(s.options.ClientNames, name) {
		return fmt.Errorf("the client %q is not one of --client-names", name)
	}
	return nil
}
