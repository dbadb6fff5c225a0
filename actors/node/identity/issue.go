package identity

import (
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"log/slog"
	"sync/atomic"

	"k8s.io/client-go/kubernetes" //nolint:depguard // the library takes this interface, and gets only the typed clients that it calls
	certificatesv1 "k8s.io/client-go/kubernetes/typed/certificates/v1"
	certificatesv1beta1 "k8s.io/client-go/kubernetes/typed/certificates/v1beta1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/certificate"
)

// requestFor names the node as the Node authorizer and the signers expect.
func requestFor(nodeName string) *x509.CertificateRequest {
	return &x509.CertificateRequest{
		Subject: pkix.Name{CommonName: "system:node:" + nodeName, Organization: []string{"system:nodes"}},
	}
}

// requestsOnly stands in for the clientset that the certificate manager asks
// for. The real one would link in a client for every API group.
type requestsOnly struct {
	kubernetes.Interface
	v1      certificatesv1.CertificatesV1Interface
	v1beta1 certificatesv1beta1.CertificatesV1beta1Interface // tried whenever v1 fails
}

func (r requestsOnly) CertificatesV1() certificatesv1.CertificatesV1Interface { return r.v1 }

func (r requestsOnly) CertificatesV1beta1() certificatesv1beta1.CertificatesV1beta1Interface {
	return r.v1beta1
}

func requestClient(config *rest.Config) (kubernetes.Interface, error) {
	v1, err := certificatesv1.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	v1beta1, err := certificatesv1beta1.NewForConfig(config)
	return requestsOnly{v1: v1, v1beta1: v1beta1}, err
}

// notingStore is the directory of issued certificates. It learns of each new one
// as the manager saves it, so that nothing has to poll the manager.
type notingStore struct {
	certificate.FileStore
	newest atomic.Pointer[tls.Certificate]
	log    *slog.Logger
	saved  func()
}

// openStore opens the certificates named prefix in dir. The pair certFile and
// keyFile, if given, stands in until one has been issued.
func openStore(prefix, dir, certFile, keyFile string, log *slog.Logger, saved func()) (*notingStore, error) {
	files, err := certificate.NewFileStore(prefix, dir, dir, certFile, keyFile)
	if err != nil {
		return nil, fmt.Errorf("open the certificates in %s: %w", dir, err)
	}
	return &notingStore{FileStore: files, log: log, saved: saved}, nil
}

func (s *notingStore) Update(certPEM, keyPEM []byte) (*tls.Certificate, error) {
	cert, err := s.FileStore.Update(certPEM, keyPEM)
	if err != nil {
		return nil, err
	}
	s.newest.Store(cert)
	s.log.Info("Saved a new certificate", "file", s.CurrentPath(), "expires", cert.Leaf.NotAfter)
	s.saved()
	return cert, nil
}
