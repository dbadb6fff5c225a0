package store

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"runtime/debug"
	"strconv"
	"syscall"
	"time"

	bolt "go.etcd.io/bbolt"
)

// inspect reads the whole file without changing it, and says whether it has yet
// to be initialised. Its lock keeps writers out meanwhile. bbolt meets a damaged page
// with a panic or a memory fault, so it is better to meet them all here.
func inspect(path string) (fresh bool, err error) {
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) || err == nil && info.Size() == 0 {
		return true, nil
	}
	if err != nil {
		return false, err
	}

	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("%w: %v", ErrDamaged, cause)
		}
	}()
	db, err := openBolt(path, true)
	if _, system := errors.AsType[syscall.Errno](err); system || errors.Is(err, ErrLocked) {
		return false, err
	}
	if err != nil {
		return false, fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	defer func() { err = errors.Join(err, db.Close()) }()

	err = db.View(func(tx *bolt.Tx) error {
		if tx.Size() > info.Size() {
			return fmt.Errorf("%w: %d of %d bytes are left", ErrDamaged, info.Size(), tx.Size())
		}
		file, err := os.Open(path)
		if err != nil {
			return err
		}
		defer func() { _ = file.Close() }() // it is only read
		if err := checkInChild(io.LimitReader(file, tx.Size())); err != nil {
			return err
		}
		if first, _ := tx.Cursor().First(); first == nil {
			fresh = true
			return nil
		}
		return checkSchema(tx)
	})
	return fresh, err
}

func checkSchema(tx *bolt.Tx) error {
	meta := tx.Bucket(metaBucket)
	if meta == nil {
		return fmt.Errorf("%w: the schema version is missing", ErrDamaged)
	}
	version, err := strconv.Atoi(string(meta.Get(versionKey)))
	switch {
	case err != nil || version < 1:
		return fmt.Errorf("%w: the schema version is unreadable", ErrDamaged)
	case version > schemaVersion:
		return fmt.Errorf("%w (schema version %d; this one reads up to %d): upgrade resizelet", ErrNewer, version, schemaVersion)
	}
	for _, name := range [][]byte{specsBucket, allocationsBucket, progressBucket} {
		// A garbled bucket may point to a free page that once was the root, and has buckets.
		if b := tx.Bucket(name); b == nil || b.Stats().BucketN > 1 {
			return fmt.Errorf("%w: the bucket %q is missing or holds buckets", ErrDamaged, name)
		}
	}
	return nil
}

func asideName(path, why string, now time.Time) string {
	return path + "." + why + "-" + now.UTC().Format("20060102T150405.000Z")
}

// CopyAside keeps a copy of a store that has bad records, since they are about to
// be replaced, and returns its name.
func (s *Store) CopyAside(now time.Time) (string, error) {
	return s.copyTo(asideName(s.db.Path(), "damaged", now))
}

// CopyReplaced keeps a copy of a sound store whose records are about to be dropped,
// and returns its name.
func (s *Store) CopyReplaced(now time.Time) (string, error) {
	return s.copyTo(asideName(s.db.Path(), "replaced", now))
}

func (s *Store) copyTo(kept string) (string, error) {
	if err := s.view(func(tx *bolt.Tx) error { return tx.CopyFile(kept, 0o600) }); err != nil {
		_ = os.Remove(kept) // half a copy would only fill the disk
		return "", err
	}
	return kept, nil
}

// SetAside renames a damaged store, so that Open starts a new one, and returns
// the name under which the old one is kept.
func SetAside(path string, now time.Time) (string, error) {
	kept := asideName(path, "damaged", now)
	return kept, os.Rename(path, kept)
}
