package server

import (
	"bytes"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
)

// reloading is a value parsed from files. They are read at each use, which costs
// little beside a handshake and works however they are replaced. While they make
// no sense, as between the writes of a certificate and its key, the last good value stays.
type reloading[T any] struct {
	paths []string
	parse func(contents [][]byte) (T, error)
	good  prometheus.Gauge
	log   *slog.Logger

	mu       sync.Mutex
	contents [][]byte // nil if the last read failed
	value    T
}

// load fails if the files are new and unusable.
func (r *reloading[T]) load() error {
	contents := make([][]byte, len(r.paths))
	for i, path := range r.paths {
		var err error
		if contents[i], err = os.ReadFile(path); err != nil {
			r.contents = nil
			return err
		}
	}
	if slices.EqualFunc(contents, r.contents, bytes.Equal) {
		return nil
	}
	r.contents = contents
	value, err := r.parse(contents)
	if err != nil {
		return fmt.Errorf("parse %q: %w", r.paths, err)
	}
	r.value = value
	r.good.Set(1)
	return nil
}

func (r *reloading[T]) get() T {
	r.mu.Lock()
	defer r.mu.Unlock()
	wasReadable := r.contents != nil
	if err := r.load(); err != nil {
		r.good.Set(0)
		if wasReadable || r.contents != nil {
			r.log.Warn("Keeping the last good certificate", "err", err)
		}
	}
	return r.value
}
