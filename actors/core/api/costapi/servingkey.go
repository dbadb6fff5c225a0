package costapi

import (
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
)

// ServingKey is the annotation in which a node publishes, on its own Node, the
// Fingerprint of the certificate that it serves.
const ServingKey = "resizelet.io/serving-key-sha256"

// Fingerprint is the SHA-256 of a certificate's public key, in hexadecimal.
func Fingerprint(cert *x509.Certificate) string {
	sum := sha256.Sum256(cert.RawSubjectPublicKeyInfo)
	return hex.EncodeToString(sum[:])
}
