// Package certfile reads certificates from files that someone else may replace.
//
// The files are read at each use. That costs little beside a handshake, takes effect
// at once however they are replaced, and leaves no watch to set up or to lose.
package certfile

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"

	"k8s.io/client-go/util/cert"
)

// Reloader holds what was last parsed from its files. While they are unusable, as
// between the writes of a certificate and its key, the last good value stays.
type Reloader[T any] struct {
	// OnChange, if set before the first Get, hears whether changed files are usable.
	OnChange func(usable bool)

	paths []string
	parse func(contents [][]byte) (T, error)
	log   *slog.Logger

	mu       sync.Mutex
	contents [][]byte // as last read, usable or not
	value    T
}

type (
	KeyPair  = Reloader[*tls.Certificate]
	CABundle = Reloader[*x509.CertPool]
)

func OpenKeyPair(certFile, keyFile string, log *slog.Logger) (*KeyPair, error) {
	return open(log, func(contents [][]byte) (*tls.Certificate, error) {
		pair, err := tls.X509KeyPair(contents[0], contents[1])
		return &pair, err
	}, certFile, keyFile)
}

func OpenCABundle(file string, log *slog.Logger) (*CABundle, error) {
	return open(log, func(contents [][]byte) (*x509.CertPool, error) { return cert.NewPoolFromBytes(contents[0]) }, file)
}

func open[T any](log *slog.Logger, parse func([][]byte) (T, error), paths ...string) (*Reloader[T], error) {
	r := &Reloader[T]{paths: paths, parse: parse, log: log}
	if _, err := r.reload(); err != nil {
		return nil, err
	}
	return r, nil
}

// Get returns the newest good value.
func (r *Reloader[T]) Get() T {
	r.mu.Lock()
	defer r.mu.Unlock()
	changed, err := r.reload()
	if err != nil {
		r.log.Warn("Keeping the last good certificate", "err", err)
	}
	if changed && r.OnChange != nil {
		r.OnChange(err == nil)
	}
	return r.value
}

// reload fails only when the files have changed, so that a failure is logged once.
func (r *Reloader[T]) reload() (changed bool, err error) {
	contents, errs := make([][]byte, len(r.paths)), make([]error, len(r.paths))
	for i, path := range r.paths {
		contents[i], errs[i] = os.ReadFile(path)
	}
	if slices.EqualFunc(contents, r.contents, bytes.Equal) {
		return false, nil
	}
	r.contents = contents
	if err := errors.Join(errs...); err != nil {
		return true, err
	}
	value, err := r.parse(contents)
	if err != nil {
		return true, fmt.Errorf("parse %s: %w", strings.Join(r.paths, " and "), err)
	}
	r.value = value
	return true, nil
}

// VerifyClient checks a peer's chain, which must not be empty. Servers call it for each
// request, since a connection can outlive both the certificate and its authority.
func VerifyClient(chain []*x509.Certificate, roots *CABundle) error {
	intermediates := x509.NewCertPool()
	for _, certificate := range chain[1:] {
		intermediates.AddCert(certificate)
	}
	_, err := chain[0].Verify(x509.VerifyOptions{
		Roots: roots.Get(), Intermediates: intermediates, KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	})
	return err
}
