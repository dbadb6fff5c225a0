package server

import (
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/resizelet/resizelet/actors/certfile"
)

// Issuer has a serving certificate that comes from no file.
type Issuer interface {
	Worker
	Get() *tls.Certificate
	// Failing is whether the last attempt to read or renew it failed.
	Failing() bool
}

// UseIssuer must be called before Serve if the options say SelfSigned.
func (s *Server) UseIssuer(issuer Issuer) {
	s.workers, s.certificate = append(s.workers, issuer), issuer.Get
	s.reloaded("serving", func() bool { return !issuer.Failing() })
}

// BoolGauge exports a gauge that is 1 while something holds.
func BoolGauge(registry prometheus.Registerer, options prometheus.GaugeOpts, holds func() bool) {
	promauto.With(registry).NewGaugeFunc(options, func() float64 {
		if holds() {
			return 1
		}
		return 0
	})
}

func (s *Server) reloaded(certificate string, usable func() bool) {
	BoolGauge(s.registry, prometheus.GaugeOpts{
		Name: "resizelet_webhook_certificate_reload_successful", ConstLabels: prometheus.Labels{"certificate": certificate},
		Help: "Whether the certificate could be read, and if need be renewed, at the last attempt. If not, the last good one is in force.",
	}, usable)
}

func (s *Server) reportFiles(certificate string) func(usable bool) {
	var unusable atomic.Bool
	s.reloaded(certificate, func() bool { return !unusable.Load() })
	return func(usable bool) { unusable.Store(!usable) }
}

// expiryWarnings tell whoever makes a request of a certificate in the last tenth of its
// life. Once it has ended, the apiserver passes every request and tells no one.
func (s *Server) expiryWarnings(now time.Time) []string {
	leaf := s.served.Load()
	if leaf.NotAfter.Sub(now) > leaf.NotAfter.Sub(leaf.NotBefore)/10 {
		return nil
	}
	return []string{fmt.Sprintf("resizelet-webhook's certificate for %s ends at %s and has not been renewed; the apiserver cannot call it after that",
		strings.Join(leaf.DNSNames, ", "), leaf.NotAfter.UTC().Format(time.RFC3339))}
}

func (s *Server) loadCertificates() (_ *tls.Config, err error) {
	if !s.options.SelfSigned {
		serving, err := certfile.OpenKeyPair(s.options.CertFile, s.options.KeyFile, s.log)
		if err != nil {
			return nil, fmt.Errorf("load --tls-cert-file and --tls-private-key-file: %w", err)
		}
		serving.OnChange, s.certificate = s.reportFiles("serving"), serving.Get
	}
	promauto.With(s.registry).NewGaugeFunc(prometheus.GaugeOpts{
		Name: "resizelet_webhook_certificate_not_before_timestamp_seconds", Help: "When the serving certificate began.",
	}, func() float64 { return float64(s.certificate().Leaf.NotBefore.Unix()) })
	promauto.With(s.registry).NewGaugeFunc(prometheus.GaugeOpts{
		Name: "resizelet_webhook_certificate_not_after_timestamp_seconds", Help: "When the serving certificate ends.",
	}, func() float64 { return float64(s.certificate().Leaf.NotAfter.Unix()) })
	config := &tls.Config{
		MinVersion: tls.VersionTLS12,
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			certificate := s.certificate()
			s.served.Store(certificate.Leaf)
			return certificate, nil
		},
	}
	if s.options.ClientCAFile == "" {
		return config, nil
	}
	if s.clientCAs, err = certfile.OpenCABundle(s.options.ClientCAFile, s.log); err != nil {
		return nil, fmt.Errorf("load --client-ca-file: %w", err)
	}
	s.clientCAs.OnChange = s.reportFiles("client_ca")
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
