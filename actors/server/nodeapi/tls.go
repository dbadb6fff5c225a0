package nodeapi

import (
	"crypto/tls"
	"fmt"
	"math"
	"slices"
	"strings"

	kubeletconfig "k8s.io/kubelet/config/v1beta1"
)

var tlsVersions = map[string]uint16{
	"":             tls.VersionTLS12,
	"VersionTLS10": tls.VersionTLS10,
	"VersionTLS11": tls.VersionTLS11,
	"VersionTLS12": tls.VersionTLS12,
	"VersionTLS13": tls.VersionTLS13,
}

func tlsConfig(config *kubeletconfig.KubeletConfiguration, certificate func(*tls.ClientHelloInfo) (*tls.Certificate, error)) (*tls.Config, error) {
	version, ok := tlsVersions[config.TLSMinVersion]
	if !ok {
		return nil, fmt.Errorf("tlsMinVersion: %q is not one of VersionTLS10 to VersionTLS13", config.TLSMinVersion)
	}
	secure := &tls.Config{
		MinVersion:     version,
		GetCertificate: certificate,
		// Streams need HTTP/1.1, and scrapes gain nothing from HTTP/2.
		NextProtos: []string{"http/1.1"},
	}
	if config.Authentication.X509.ClientCAFile != "" {
		// It is verified at each request, since a connection can outlive both
		// the certificate and its authority.
		secure.ClientAuth = tls.RequestClientCert
	}
	known := slices.Concat(tls.CipherSuites(), tls.InsecureCipherSuites())
	for _, name := range config.TLSCipherSuites {
		i := slices.IndexFunc(known, func(suite *tls.CipherSuite) bool {
			// Hardening guides still use the older names of the ChaCha20 suites.
			return suite.Name == name || strings.HasSuffix(name, "_POLY1305") && suite.Name == name+"_SHA256"
		})
		if i < 0 {
			return nil, fmt.Errorf("tlsCipherSuites: %q is not a cipher suite of Go's crypto/tls", name)
		}
		secure.CipherSuites = append(secure.CipherSuites, known[i].ID)
	}
	for _, number := range config.TLSCurvePreferences {
		curve := tls.CurveID(number)
		if number < 0 || number > math.MaxUint16 || strings.HasPrefix(curve.String(), "CurveID(") {
			return nil, fmt.Errorf("tlsCurvePreferences: %d is not a key exchange of Go's crypto/tls", number)
		}
		secure.CurvePreferences = append(secure.CurvePreferences, curve)
	}
	return secure, nil
}
