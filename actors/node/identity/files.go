package identity

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	certutil "k8s.io/client-go/util/cert"
)

// filePair is a certificate and key that someone else may replace. Handshakes
// are rare, so each looks at the files and nothing has to watch them.
type filePair struct {
	certFile, keyFile string
	log               *slog.Logger

	mu              sync.Mutex
	certPEM, keyPEM []byte // as last tried
	cert            *tls.Certificate
}

func openFilePair(certFile, keyFile string, log *slog.Logger) (*filePair, error) {
	p := &filePair{certFile: certFile, keyFile: keyFile, log: log}
	if err := p.reload(); err != nil {
		return nil, fmt.Errorf("load the serving certificate %s with the key %s: %w", certFile, keyFile, err)
	}
	return p, nil
}

// current is the last pair that matched: the two files never change at once.
func (p *filePair) current() *tls.Certificate {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.reload(); err != nil {
		p.log.Warn("Keeping the old serving certificate", "file", p.certFile, "err", err)
	}
	return p.cert
}

func (p *filePair) reload() error {
	certPEM, certErr := os.ReadFile(p.certFile)
	keyPEM, keyErr := os.ReadFile(p.keyFile)
	if p.cert != nil && bytes.Equal(certPEM, p.certPEM) && bytes.Equal(keyPEM, p.keyPEM) {
		return nil
	}
	p.certPEM, p.keyPEM = certPEM, keyPEM
	if err := errors.Join(certErr, keyErr); err != nil {
		return err
	}
	cert, err := tls.X509KeyPair(certPEM, keyPEM)
	if err == nil {
		p.cert = &cert
	}
	return err
}

// openSelfSigned uses the pair in dir, and makes one if there is no certificate
// or if the one that a node made for itself has expired.
func openSelfSigned(dir, nodeName string, log *slog.Logger) (*filePair, error) {
	certFile, keyFile := filepath.Join(dir, "kubelet.crt"), filepath.Join(dir, "kubelet.key")
	if _, err := os.Stat(certFile); !errors.Is(err, fs.ErrNotExist) {
		pair, err := openFilePair(certFile, keyFile, log)
		if err != nil {
			return nil, err
		}
		leaf := pair.cert.Leaf
		if time.Now().Before(leaf.NotAfter) || !strings.HasPrefix(leaf.Issuer.CommonName, nodeName+"-ca@") {
			return pair, nil
		}
		if err := os.Remove(certFile); err != nil {
			return nil, fmt.Errorf("replace the expired serving certificate: %w", err)
		}
	}
	certPEM, keyPEM, err := certutil.GenerateSelfSignedCertKey(nodeName, nil, nil)
	// The certificate goes last: a pair that is cut short is then made afresh.
	if err == nil {
		err = replaceFile(keyFile, keyPEM, 0o600)
	}
	if err == nil {
		err = replaceFile(certFile, certPEM, 0o644)
	}
	if err != nil {
		return nil, fmt.Errorf("make a self-signed serving certificate in %s: %w", dir, err)
	}
	log.Info("Made a self-signed serving certificate", "file", certFile)
	return openFilePair(certFile, keyFile, log)
}
