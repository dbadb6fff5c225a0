package admin

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"time"
)

// pause is the operator's hold on all resizes. It outlasts the daemon, which may
// well be restarted during the same incident, as an empty file whose time says
// since when.
type pause struct {
	mu    sync.Mutex
	file  string
	since time.Time
	apply func(paused bool)
}

func (p *pause) load(dir string) {
	p.file = filepath.Join(dir, "paused")
	if info, err := os.Stat(p.file); err == nil {
		p.since = info.ModTime()
	}
}

func (p *pause) follow(apply func(bool)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.apply = apply
	apply(!p.since.IsZero())
}

func (p *pause) began() time.Time {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.since
}

// set takes effect even if it returns an error.
func (p *pause) set(paused bool) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !paused {
		p.since = time.Time{}
	} else if p.since.IsZero() {
		p.since = time.Now()
	}
	if p.apply != nil {
		p.apply(paused)
	}
	if err := p.store(); err != nil {
		return fmt.Errorf("it is in force, but a restart of the daemon would undo it: %w", err)
	}
	return nil
}

func (p *pause) store() error {
	if p.since.IsZero() {
		if err := os.Remove(p.file); !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		return nil
	}
	if err := os.WriteFile(p.file, nil, 0o600); err != nil {
		return err
	}
	return os.Chtimes(p.file, p.since, p.since)
}
