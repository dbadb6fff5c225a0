package cluster

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/resizelet/resizelet/test/guest"
)

const pkiDir = Dir + "/pki"

// Credential is a certificate and its key, in PEM.
type Credential struct{ Cert, Key []byte }

// TLS is the credential in the form that crypto/tls takes.
func (c Credential) TLS() tls.Certificate { return must(tls.X509KeyPair(c.Cert, c.Key)) }

// Authority is a certificate authority.
type Authority struct{ Credential }

// NewAuthority makes an authority that the cluster does not trust.
func NewAuthority(name string) *Authority {
	return &Authority{sign(&x509.Certificate{
		Subject:  pkix.Name{CommonName: name},
		KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
		IsCA:     true, BasicConstraintsValid: true,
	}, nil)}
}

// Pool holds the authority's certificate alone.
func (a *Authority) Pool() *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AppendCertsFromPEM(a.Cert)
	return pool
}

// Issue makes a certificate for a user. It also serves every address of the cluster.
func (a *Authority) Issue(user string, groups ...string) Credential {
	return sign(&x509.Certificate{
		Subject:     pkix.Name{CommonName: user, Organization: groups},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth, x509.ExtKeyUsageServerAuth},
		DNSNames:    []string{NodeName, "localhost", "kubernetes.default.svc"},
		IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1), net.ParseIP(NodeIP), net.ParseIP(guest.IP), net.ParseIP(apiServerIP)},
	}, a)
}

func sign(template *x509.Certificate, by *Authority) Credential {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().AddDate(0, 1, 0)
	signer := tls.Certificate{Leaf: template, PrivateKey: key}
	if by != nil {
		signer = by.TLS()
	}
	cert := must(x509.CreateCertificate(rand.Reader, template, signer.Leaf, key.Public(), signer.PrivateKey))
	return Credential{
		Cert: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}),
		Key:  pem.EncodeToMemory(&pem.Block{Type: "EC PRIVATE KEY", Bytes: must(x509.MarshalECPrivateKey(key))}),
	}
}

// must is for calls that can fail only through a mistake in this package.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func kubeconfig(user *clientcmdapi.AuthInfo) []byte {
	return must(clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"test": {Server: APIServer, CertificateAuthority: CAFile}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"test": user},
		Contexts:       map[string]*clientcmdapi.Context{"test": {Cluster: "test", AuthInfo: "test"}},
		CurrentContext: "test",
	}))
}

func writePKI(dir string) error {
	ca := NewAuthority("test-cluster-ca")
	files := map[string][]byte{"ca.crt": ca.Cert, "ca.key": ca.Key, "service-account.key": ca.Issue("tokens").Key}
	for name, credential := range map[string]Credential{
		"admin": ca.Issue("admin", "system:masters"),
		"node":  ca.Issue("system:node:"+NodeName, "system:nodes"),
	} {
		files[name+".crt"], files[name+".key"] = credential.Cert, credential.Key
		path := filepath.Join(pkiDir, name)
		files[name+".kubeconfig"] = kubeconfig(&clientcmdapi.AuthInfo{ClientCertificate: path + ".crt", ClientKey: path + ".key"})
	}
	for name, content := range files {
		if err := os.WriteFile(filepath.Join(dir, name), content, 0o600); err != nil {
			return err
		}
	}
	return nil
}

func loadAuthority() (ca *Authority, err error) {
	ca = &Authority{}
	if ca.Cert, err = os.ReadFile(CAFile); err == nil {
		ca.Key, err = os.ReadFile(pkiDir + "/ca.key")
	}
	if err != nil {
		return nil, fmt.Errorf("read the cluster's CA: %w", err)
	}
	return ca, nil
}
