package identity

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"time"

	certutil "k8s.io/client-go/util/cert"

	"github.com/resizelet/resizelet/actors/certfile"
)

func openFilePair(certFile, keyFile string, log *slog.Logger) (*certfile.KeyPair, error) {
	pair, err := certfile.OpenKeyPair(certFile, keyFile, log)
	if err != nil {
		return nil, fmt.Errorf("load the serving certificate: %w", err)
	}
	return pair, nil
}

// openSelfSigned uses the pair in dir, and makes one if there is no certificate
// or if the one that a node made for itself has expired.
func openSelfSigned(dir, nodeName string, log *slog.Logger) (*certfile.KeyPair, error) {
	certFile, keyFile := filepath.Join(dir, "kubelet.crt"), filepath.Join(dir, "kubelet.key")
	if _, err := os.Stat(certFile); !errors.Is(err, fs.ErrNotExist) {
		pair, err := openFilePair(certFile, keyFile, log)
		if err != nil {
			return nil, err
		}
		leaf := pair.Get().Leaf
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
