package identity

import (
	"crypto/tls"
	"crypto/x509"
	"time"

	"k8s.io/client-go/rest"
)

// Expiry is when the client certificate expires; zero if there is none.
func (c *Client) Expiry() time.Time {
	if c.store == nil {
		return c.fixedExpiry
	}
	return expiry(c.store.newest.Load())
}

// Expiry is when the serving certificate expires; zero if there is none.
func (s *Serving) Expiry() time.Time {
	cert, _ := s.GetCertificate(nil) // the error only says that there is none
	return expiry(cert)
}

func expiryIn(config *rest.Config) time.Time {
	cert, key, err := clientPEM(config)
	if err != nil {
		return time.Time{}
	}
	pair, _ := tls.X509KeyPair(cert, key) // a kubeconfig may have a token instead
	return expiry(&pair)
}

func expiry(cert *tls.Certificate) time.Time {
	if cert == nil || len(cert.Certificate) == 0 {
		return time.Time{}
	}
	leaf, err := x509.ParseCertificate(cert.Certificate[0])
	if err != nil {
		return time.Time{}
	}
	return leaf.NotAfter
}
