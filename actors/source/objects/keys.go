package objects

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"fmt"

	certificates "k8s.io/api/certificates/v1beta1"
)

func newKey(keyType string) (crypto.Signer, error) {
	switch keyType {
	case "RSA3072":
		return rsa.GenerateKey(rand.Reader, 3072)
	case "RSA4096":
		return rsa.GenerateKey(rand.Reader, 4096)
	case "ECDSAP256":
		return ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	case "ECDSAP384":
		return ecdsa.GenerateKey(elliptic.P384(), rand.Reader)
	case "ECDSAP521":
		return ecdsa.GenerateKey(elliptic.P521(), rand.Reader)
	case "ED25519":
		_, key, err := ed25519.GenerateKey(rand.Reader)
		return key, err
	}
	return nil, fmt.Errorf("unknown keyType %q", keyType)
}

// proofs are the ways in which a request can show that the node has the key, newest
// first. An apiserver finds a request invalid if it does not know the way.
var proofs = []func(crypto.Signer, *certificates.PodCertificateRequestSpec) error{proveByCSR, proveBySignature}

func proveByCSR(key crypto.Signer, spec *certificates.PodCertificateRequestSpec) (err error) {
	spec.StubPKCS10Request, err = x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{}, key)
	return err
}

// proveBySignature signs the pod's UID. Its fields are deprecated, and all that 1.34 and 1.35 have.
func proveBySignature(key crypto.Signer, spec *certificates.PodCertificateRequestSpec) (err error) {
	var options crypto.SignerOpts = crypto.SHA256
	switch key.(type) {
	case *rsa.PrivateKey:
		options = &rsa.PSSOptions{Hash: crypto.SHA256}
	case ed25519.PrivateKey:
		options = crypto.Hash(0)
	}
	if spec.PKIXPublicKey, err = x509.MarshalPKIXPublicKey(key.Public()); err != nil {
		return err
	}
	spec.ProofOfPossession, err = crypto.SignMessage(key, rand.Reader, []byte(spec.PodUID), options)
	return err
}
