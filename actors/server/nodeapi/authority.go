package nodeapi

import (
	"bytes"
	"crypto/x509"
	"fmt"
	"log/slog"
	"os"
	"sync"

	"k8s.io/client-go/util/cert"
)

// authority is the bundle that vouches for client certificates. The file is
// small and requests are few, so it is read at each one: a rotation takes effect
// at once, with no watch to set up or to lose.
type authority struct {
	file string
	log  *slog.Logger

	mu      sync.Mutex
	content []byte // what pool was made from
	pool    *x509.CertPool
	broken  bool // the last load failed, and that has been logged
}

// current falls back on the last good bundle, for the file may be half written.
func (a *authority) current() *x509.CertPool {
	a.mu.Lock()
	defer a.mu.Unlock()
	err := a.load()
	if err != nil && !a.broken {
		a.log.Warn("Keeping the client authorities that were loaded last", "err", err)
	}
	a.broken = err != nil
	return a.pool
}

func (a *authority) load() error {
	content, err := os.ReadFile(a.file)
	if err != nil {
		return err
	}
	if a.pool != nil && bytes.Equal(content, a.content) {
		return nil
	}
	pool, err := cert.NewPoolFromBytes(content)
	if err != nil {
		return fmt.Errorf("%s: %w", a.file, err)
	}
	a.content, a.pool = content, pool
	return nil
}
