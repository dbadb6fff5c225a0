package cgroup

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// markerDir, in the state directory, holds the markers.
const markerDir = "shrinks"

// A marker records, before a cgroup file is changed for a moment, what to put back
// if the process dies meanwhile. It is not synced: a machine that crashes loses
// its cgroups too.
type marker struct {
	File  string `json:"file"`
	Value string `json:"value"`

	path     string
	restored bool
}

// mark records the present value of one of g's files. A marker that is still there
// from a failed restore knows the true value, and is used instead. One that could
// not be stored is returned along with the error.
func (g Cgroup) mark(name string) (*marker, error) {
	path := g.markerPath(name)
	if m, ok := readMarker(path); ok {
		return m, nil
	}
	value, err := g.read(name)
	if err != nil {
		return nil, err
	}
	m := &marker{File: g.file(name), Value: value, path: path}
	if err := m.store(); err != nil {
		return m, fmt.Errorf("record the shrink of cgroup %s: %w", g.path, err)
	}
	return m, nil
}

func (g Cgroup) markerPath(name string) string {
	return filepath.Join(g.tree.stateDir, markerDir, fmt.Sprintf("%x", sha256.Sum256([]byte(g.file(name)))))
}

func (m *marker) store() error {
	data, err := json.Marshal(m)
	if err == nil {
		err = os.MkdirAll(filepath.Dir(m.path), 0o700)
	}
	if err == nil {
		err = os.WriteFile(m.path, data, 0o600)
	}
	return err
}

// readMarker fails for a marker that is cut short, on which nobody had acted
// yet, and for one that names a file that a resize never touches.
func readMarker(path string) (*marker, bool) {
	m := &marker{path: path}
	data, err := os.ReadFile(path)
	if err != nil || json.Unmarshal(data, m) != nil {
		return nil, false
	}
	name := filepath.Base(m.File)
	return m, strings.HasPrefix(filepath.Clean(m.File), mountPoint+"/") && (name == freezeFile || name == fenceFile || name == freezerFile && m.Value == thawed)
}

func (m *marker) restore() error {
	err := ignoreVanished(writeFile(m.File, m.Value))
	m.restored = err == nil
	return err
}

// forget removes the marker, unless it is still needed.
func (m *marker) forget() error {
	if !m.restored {
		return nil
	}
	return os.Remove(m.path)
}

// Recover thaws and unthrottles what a process that died during a resize left
// behind, and nothing else. Call it with the Tree's state directory when no
// resize can be under way: at start, and after the daemon has ended.
func Recover(stateDir string) error {
	dir := filepath.Join(stateDir, markerDir)
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, e := range entries {
		path := filepath.Join(dir, e.Name())
		if m, ok := readMarker(path); ok {
			err = errors.Join(err, m.restore(), m.forget())
		} else {
			err = errors.Join(err, os.Remove(path))
		}
	}
	if err != nil {
		return fmt.Errorf("undo an interrupted memory shrink: %w", err)
	}
	return nil
}
