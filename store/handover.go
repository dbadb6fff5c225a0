package store

import (
	bolt "go.etcd.io/bbolt"

	"github.com/resizelet/resizelet/store/checkpoint"
	"github.com/resizelet/resizelet/store/record"
)

var inheritedKey, checkpointsKey = []byte("inherited"), []byte("checkpoints")

// Changed fires after one or more commits. It is for a single reader.
func (s *Store) Changed() <-chan struct{} { return s.changed }

func (s *Store) announce() {
	select {
	case s.changed <- struct{}{}:
	default:
	}
}

// Inherit replaces every record with what another agent has left, and notes
// where that came from. It is for the time before the first Commit.
func (s *Store) Inherit(source string, changes []record.Change) error {
	writes := []write{{metaBucket, inheritedKey, []byte(source)}}
	for _, change := range changes {
		more, err := encode(change)
		if err != nil {
			return err
		}
		writes = append(writes, more...)
	}
	return s.update(func(tx *bolt.Tx) error {
		for _, name := range [][]byte{specsBucket, allocationsBucket, progressBucket} {
			if err := tx.DeleteBucket(name); err != nil {
				return err
			}
			if _, err := tx.CreateBucket(name); err != nil {
				return err
			}
		}
		return apply(tx, []commit{{writes: writes}})
	})
}

// Inherited is the source of the last Inherit; empty if there was none.
func (s *Store) Inherited() (source string, err error) { return s.meta(inheritedKey) }

func (s *Store) meta(key []byte) (value string, err error) {
	err = s.view(func(tx *bolt.Tx) error {
		value = string(tx.Bucket(metaBucket).Get(key))
		return nil
	})
	return value, err
}

// CheckpointFormat is the one that the last daemon was to write.
func (s *Store) CheckpointFormat() (checkpoint.Format, error) {
	format, err := s.meta(checkpointsKey)
	return checkpoint.Format(format), err
}

// SetCheckpointFormat commits nothing if that is the format already.
func (s *Store) SetCheckpointFormat(format checkpoint.Format) error {
	if now, err := s.CheckpointFormat(); err != nil || now == format {
		return err
	}
	return s.update(write{metaBucket, checkpointsKey, []byte(format)}.apply)
}

// ForgetInherited empties Inherited. It commits nothing if that is empty already.
func (s *Store) ForgetInherited() error {
	if source, err := s.Inherited(); err != nil || source == "" {
		return err
	}
	return s.update(write{bucket: metaBucket, key: inheritedKey}.apply)
}
