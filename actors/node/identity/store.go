package identity

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync/atomic"
	"time"

	"github.com/google/renameio/v2"
)

// store is the directory of issued certificates, in the kubelet's layout. Each is in
// PREFIX-TIME.pem with its key, and PREFIX-current.pem links to the one in use.
type store struct {
	prefix string // with the directory
	newest atomic.Pointer[tls.Certificate]
	log    *slog.Logger
	saved  func()
}

// openStore loads the current certificate, if there is one. Until one has been issued,
// the pair certFile and keyFile stands in, or else PREFIX.crt and PREFIX.key.
func openStore(prefix, dir, certFile, keyFile string, log *slog.Logger, saved func()) (*store, error) {
	s := &store{prefix: filepath.Join(dir, prefix), log: log, saved: saved}
	for _, pair := range [][2]string{{s.currentPath(), s.currentPath()}, {certFile, keyFile}, {s.prefix + ".crt", s.prefix + ".key"}} {
		cert, err := tls.LoadX509KeyPair(pair[0], pair[1])
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, fmt.Errorf("load the certificate %s: %w", pair[0], err)
		}
		s.newest.Store(&cert)
		break
	}
	return s, nil
}

func (s *store) currentPath() string { return s.prefix + "-current.pem" }

// valid is the newest certificate, unless it has expired.
func (s *store) valid() *tls.Certificate {
	if cert := s.newest.Load(); cert != nil && time.Now().Before(cert.Leaf.NotAfter) {
		return cert
	}
	return nil
}

// save makes a pair the current one. A crash leaves either that or the one before.
func (s *store) save(certPEM, keyPEM []byte) error {
	cert, err := tls.X509KeyPair(certPEM, keyPEM)
	if err != nil {
		return fmt.Errorf("read the new certificate: %w", err)
	}
	// Someone else's file is not replaced by a link.
	if info, err := os.Lstat(s.currentPath()); err == nil && info.Mode().Type() != fs.ModeSymlink {
		return fmt.Errorf("save the new certificate: %s is not a symbolic link", s.currentPath())
	}
	file, err := filepath.Abs(s.prefix + time.Now().Format("-2006-01-02-15-04-05") + ".pem")
	if err == nil {
		err = replaceFile(file, slices.Concat(certPEM, []byte("\n"), keyPEM), 0o600)
	}
	if err == nil {
		err = renameio.Symlink(file, s.currentPath())
	}
	if err != nil {
		return fmt.Errorf("save the new certificate: %w", err)
	}
	s.newest.Store(&cert)
	s.log.Info("Saved a new certificate", "file", s.currentPath(), "expires", cert.Leaf.NotAfter)
	s.saved()
	return nil
}
