package checkpoint

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/google/renameio/v2"
)

// Name is the name of a file in the kubelet's root dir.
type Name string

const (
	Allocated Name = "allocated_pods_state"
	Actuated  Name = "actuated_pods_state"
)

// maxSize is some fifty times what a full node writes.
const maxSize = 16 << 20

// File is a checkpoint as it was read.
type File struct {
	Path    string
	Author  Author
	Entries Entries
	// Unknown, if set, wraps ErrUnknown. Such a file has no entries and cannot be replaced.
	Unknown error
	// Damaged, if set, wraps ErrDamaged. Such a file has no entries and no author.
	Damaged error

	text []byte
}

// Read reads one of the files. It need not exist.
func Read(rootDir string, name Name) (File, error) {
	f := File{Path: filepath.Join(rootDir, string(name))}
	in, err := os.Open(f.Path)
	if errors.Is(err, fs.ErrNotExist) {
		return f, nil
	}
	if err != nil {
		return f, err
	}
	defer func() { _ = in.Close() }() // it was only read
	if f.text, err = io.ReadAll(io.LimitReader(in, maxSize+1)); err != nil {
		return f, err
	}
	if len(f.text) > maxSize {
		err = fmt.Errorf("%w: the file is larger than %d MiB", ErrDamaged, maxSize>>20)
	} else {
		f.Entries, f.Author, err = decode(f.text)
	}
	if errors.Is(err, ErrDamaged) {
		f.Damaged = fmt.Errorf("%s: %w", f.Path, err)
	} else if err != nil {
		f.Unknown = fmt.Errorf("%s: %w", f.Path, err)
	}
	return f, nil
}

// Digest tells one content from another, in any format.
func (f File) Digest() string { return fmt.Sprintf("%x", sha256.Sum256(f.text)) }

// SetAside renames a damaged file, and returns the name under which it is kept.
func (f File) SetAside(now time.Time) (string, error) {
	kept := f.Path + ".damaged-" + now.UTC().Format("20060102T150405.000Z")
	return kept, os.Rename(f.Path, kept)
}

// Replace leaves either the old content or the new, whenever it is cut short. It
// writes nothing if they are the same.
func (f File) Replace(entries Entries) error {
	if f.Unknown != nil {
		return f.Unknown
	}
	text, err := encode(entries)
	if err != nil || bytes.Equal(text, f.text) {
		return err
	}
	return replaceFile(f.Path, text)
}

// Write is Replace for a file of any format.
func (f File) Write(text []byte) error { return replaceFile(f.Path, text) }

func replaceFile(path string, text []byte) error {
	if err := renameio.WriteFile(path, text, 0o600, renameio.WithTempDir(filepath.Dir(path))); err != nil {
		return err
	}
	// If the kubelet's file came back after a power cut, it would look as if the kubelet had run.
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// CanReplace says why Replace would fail, and changes nothing. The same entries again stand in for the next.
func (f File) CanReplace() error {
	if f.Unknown != nil {
		return f.Unknown
	}
	trial, err := renameio.NewPendingFile(f.Path, renameio.WithTempDir(filepath.Dir(f.Path)))
	if err != nil {
		return err
	}
	_, err = trial.Write(append(bytes.Clone(f.text), '\n'))
	return errors.Join(err, trial.Sync(), trial.Cleanup())
}
