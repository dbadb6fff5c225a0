// Package pause owns the switch with which an operator pauses all resizes. A pause
// outlasts the daemon, which may well be restarted during the same incident, as an
// empty file whose time says since when.
package pause

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"
)

// Switch is safe for concurrent use.
type Switch struct {
	mu    sync.Mutex
	file  string
	since time.Time
	apply func(paused bool)
}

func Load(dir string) *Switch {
	s := &Switch{file: filepath.Join(dir, "paused")}
	if info, err := os.Stat(s.file); err == nil {
		s.since = info.ModTime()
	}
	return s
}

// Follow calls apply now, and at each Set.
func (s *Switch) Follow(apply func(bool)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.apply = apply
	apply(!s.since.IsZero())
}

func (s *Switch) Paused() bool { return !s.Since().IsZero() }

// Since is zero unless resizes are paused.
func (s *Switch) Since() time.Time {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.since
}

// Set takes effect even if it returns an error.
func (s *Switch) Set(paused bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !paused {
		s.since = time.Time{}
	} else if s.since.IsZero() {
		s.since = time.Now()
	}
	if s.apply != nil {
		s.apply(paused)
	}
	if err := s.store(); err != nil {
		return fmt.Errorf("the change is in force, but a restart of the daemon would undo it: %w", err)
	}
	return nil
}

func (s *Switch) store() error {
	if s.since.IsZero() {
		if err := os.Remove(s.file); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	}
	if err := os.WriteFile(s.file, nil, 0o600); err != nil {
		return err
	}
	return os.Chtimes(s.file, s.since, s.since)
}
