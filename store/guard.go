package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"

	bolt "go.etcd.io/bbolt"
)

// guard notices that the file was deleted, replaced or truncated while open.
// bbolt would go on committing to a file that nobody will ever read, or fault on
// a page that is gone.
type guard struct {
	path string
	lost chan struct{} // closed once err is set

	mu   sync.Mutex
	last fs.FileInfo
	err  error
}

func (g *guard) check() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.err != nil {
		return g.err
	}
	now, err := os.Stat(g.path)
	switch {
	case errors.Is(err, fs.ErrNotExist), err == nil && g.last != nil && (!os.SameFile(now, g.last) || now.Size() < g.last.Size()):
		g.err = fmt.Errorf("the store %s was deleted, replaced or truncated while in use", g.path)
		close(g.lost)
		return g.err
	case err == nil:
		g.last = now
	}
	return err
}

func (s *Store) view(read func(*bolt.Tx) error) error {
	if err := s.guard.check(); err != nil {
		return err
	}
	return s.db.View(read)
}

func (s *Store) update(write func(*bolt.Tx) error) error {
	if err := s.guard.check(); err != nil {
		return err
	}
	return s.db.Update(write)
}

// Guard returns an error once the file is found to be lost, or nil when ctx ends.
// A lost store fails every commit, and only a new start recovers from it.
func (s *Store) Guard(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return nil
	case <-s.guard.lost:
		return s.guard.check()
	}
}
