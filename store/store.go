// Package store keeps the node's allocations in one bbolt file:
//
//	meta/
//	    version        the schema version, in decimal
//	    inherited      which of the kubelet's files the records were last made from
//	    checkpoints    the checkpoint.Format in which those files are written
//	specs/UID          the pod as last sent to the allocator, without status; protobuf
//	allocations/UID    record.Allocation; JSON
//	progress/UID       record.Progress; JSON
//
// A pod's values end in a CRC-32C of key and value. Every commit is synced
// to disk before it returns.
package store

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"time"

	bolt "go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"

	"github.com/resizelet/resizelet/store/record"
)

// schemaVersion is the format that this code reads and writes.
const schemaVersion = 1

var (
	metaBucket        = []byte("meta")
	specsBucket       = []byte("specs")
	allocationsBucket = []byte("allocations")
	progressBucket    = []byte("progress")
	versionKey        = []byte("version")
)

// Why a store cannot be opened or used.
var (
	ErrLocked  = errors.New("another process has the store open")
	ErrNewer   = errors.New("the store was written by a newer resizelet")
	ErrDamaged = errors.New("the store is damaged")
	ErrClosed  = errors.New("the store is closed")
)

// Store is safe for concurrent use.
type Store struct {
	db      *bolt.DB
	guard   guard
	commits chan commit // unbuffered: the waiting senders are the queue
	changed chan struct{}
	closing chan struct{}
	closed  chan struct{}
}

type commit struct {
	writes []write
	done   chan error
}

// Open opens the store at path, and creates it if there is none. A file that
// it refuses is left untouched.
func Open(path string) (*Store, error) {
	db, err := open(path)
	if err != nil {
		return nil, fmt.Errorf("open store %s: %w", path, err)
	}
	s := &Store{db: db, commits: make(chan commit), changed: make(chan struct{}, 1), closing: make(chan struct{}), closed: make(chan struct{})}
	s.guard.path, s.guard.lost = path, make(chan struct{})
	if err := s.guard.check(); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	go s.write()
	return s, nil
}

func open(path string) (*bolt.DB, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	fresh, err := inspect(path)
	if err != nil {
		return nil, err
	}
	db, err := openBolt(path, false)
	if err != nil || !fresh {
		return db, err
	}
	if err := errors.Join(db.Update(initialise), syncDir(filepath.Dir(path))); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return db, nil
}

func openBolt(path string, readOnly bool) (*bolt.DB, error) {
	// The free list is rebuilt at start, which keeps a page out of every commit.
	db, err := bolt.Open(path, 0o600, &bolt.Options{Timeout: 100 * time.Millisecond, ReadOnly: readOnly, NoFreelistSync: true})
	if errors.Is(err, bolterrors.ErrTimeout) {
		return nil, ErrLocked
	}
	return db, err
}

func initialise(tx *bolt.Tx) error {
	for _, name := range [][]byte{metaBucket, specsBucket, allocationsBucket, progressBucket} {
		if _, err := tx.CreateBucket(name); err != nil {
			return err
		}
	}
	return tx.Bucket(metaBucket).Put(versionKey, []byte(strconv.Itoa(schemaVersion)))
}

// syncDir makes a new file's name as durable as its contents.
func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}

// Commit stores all of the changes or none, and returns once they are on disk.
// Callers that arrive while a commit is being synced share the next one, and a
// lone caller waits for nobody.
func (s *Store) Commit(changes ...record.Change) error {
	c := commit{done: make(chan error, 1)}
	for _, change := range changes {
		writes, err := encode(change)
		if err != nil {
			return fmt.Errorf("encode the record of pod %s: %w", change.UID, err)
		}
		c.writes = append(c.writes, writes...)
	}
	select {
	case s.commits <- c:
		return <-c.done
	case <-s.closing:
		return ErrClosed
	}
}

func (s *Store) write() {
	defer close(s.closed)
	for {
		select {
		case <-s.closing:
			return
		case first := <-s.commits:
			group := s.gather(first)
			err := s.update(func(tx *bolt.Tx) error { return apply(tx, group) })
			if err != nil {
				err = fmt.Errorf("write to %s: %w", s.db.Path(), err)
			}
			for _, c := range group {
				c.done <- err
			}
			s.announce()
		}
	}
}

func (s *Store) gather(first commit) []commit {
	group := []commit{first}
	for {
		select {
		case c := <-s.commits:
			group = append(group, c)
		default:
			return group
		}
	}
}

func apply(tx *bolt.Tx, group []commit) error {
	for _, c := range group {
		for _, w := range c.writes {
			if err := w.apply(tx); err != nil {
				return err
			}
		}
	}
	return nil
}

// Close waits for the commit under way and releases the file.
func (s *Store) Close() error {
	close(s.closing)
	<-s.closed
	return s.db.Close()
}
