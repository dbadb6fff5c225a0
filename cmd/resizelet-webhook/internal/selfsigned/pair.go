package selfsigned

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"time"

	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
)

const (
	lifetime = 365 * 24 * time.Hour
	// backdate is for an apiserver whose clock is behind.
	backdate = 5 * time.Minute
)

// service is whom a certificate is for. Its webhook configuration has the same name.
type service struct{ name, namespace string }

func (s service) host() string   { return s.name + "." + s.namespace + ".svc" }
func (s service) secret() string { return s.name + "-tls" }

// pair is a certificate and its key.
type pair struct {
	tls.Certificate
	certPEM, keyPEM []byte
}

func parsePair(certPEM, keyPEM []byte) (*pair, error) {
	parsed, err := tls.X509KeyPair(certPEM, keyPEM)
	if err != nil {
		return nil, err
	}
	return &pair{parsed, certPEM, keyPEM}, nil
}

// issue makes a certificate that is its own authority, and can sign no other.
func (s service) issue(now time.Time) (*pair, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, fmt.Errorf("make a key: %w", err)
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: s.name}, DNSNames: []string{s.host()},
		NotBefore: now.Add(-backdate), NotAfter: now.Add(lifetime), BasicConstraintsValid: true,
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	der, signErr := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	certPEM, certErr := cert.EncodeCertificates(&x509.Certificate{Raw: der})
	keyPEM, keyErr := keyutil.MarshalPrivateKeyToPEM(key)
	if err := errors.Join(signErr, certErr, keyErr); err != nil {
		return nil, fmt.Errorf("make a certificate: %w", err)
	}
	return parsePair(certPEM, keyPEM)
}

// issued is whether a certificate is of the kind that issue and deploy/certificate.sh make.
func (s service) issued(c *x509.Certificate) bool {
	return c.Subject.String() == "CN="+s.name && bytes.Equal(c.RawIssuer, c.RawSubject)
}

// due is whether a certificate is in the last third of its life, or is for another Service.
func (s service) due(c *x509.Certificate, now time.Time) bool {
	return c.NotAfter.Sub(now) < c.NotAfter.Sub(c.NotBefore)/3 || c.VerifyHostname(s.host()) != nil
}
