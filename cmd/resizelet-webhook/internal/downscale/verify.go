package downscale

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"

	"github.com/resizelet/resizelet/actors/core/api/costapi"
)

// trust is what makes the webhook accept a node's serving certificate.
type trust uint8

const (
	trustCAOrKey trust = iota // the authority, or the key that the Node publishes
	trustCA
	trustAny
)

func (o *Options) trust() trust {
	switch {
	case o.NodeInsecure:
		return trustAny
	case o.NodeCAFile != "":
		return trustCA
	default:
		return trustCAOrKey
	}
}

var errOtherKey = errors.New("the node's key is not the one in its annotation " + costapi.ServingKey)

// tlsFor adapts base to one node, given its IP address and the fingerprint on its Node.
// The check is part of the handshake, so a peer that fails it is sent no request.
func (t trust) tlsFor(base *tls.Config, ip, published string) *tls.Config {
	config := base.Clone()
	if t != trustCAOrKey {
		return config
	}
	config.InsecureSkipVerify = true // VerifyConnection takes its place; the peer must still prove that it has the key
	config.VerifyConnection = func(state tls.ConnectionState) error {
		// A self-signed certificate names no address, and is not renewed while the
		// node runs. With the published key, neither its names nor its dates matter.
		leaf := state.PeerCertificates[0]
		if costapi.Fingerprint(leaf) == published {
			return nil
		}
		intermediates := x509.NewCertPool()
		for _, cert := range state.PeerCertificates[1:] {
			intermediates.AddCert(cert)
		}
		_, err := leaf.Verify(x509.VerifyOptions{DNSName: ip, Roots: base.RootCAs, Intermediates: intermediates})
		switch {
		case err == nil:
			return nil
		case published == "":
			return fmt.Errorf("the Node has no annotation %s (upgrade resizelet there), and %w", costapi.ServingKey, err)
		default:
			return fmt.Errorf("%w, and %w", errOtherKey, err)
		}
	}
	return config
}
