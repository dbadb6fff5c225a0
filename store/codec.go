package store

import (
	"encoding/json"
	"errors"
	"fmt"

	bolt "go.etcd.io/bbolt"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/store/record"
)

// write puts one key, or deletes it if the value is nil.
type write struct {
	bucket, key, value []byte
}

func (w write) apply(tx *bolt.Tx) error {
	if w.value == nil {
		return tx.Bucket(w.bucket).Delete(w.key)
	}
	return tx.Bucket(w.bucket).Put(w.key, w.value)
}

// encode runs in the caller, so that one bad record cannot fail the commit that
// it would have shared.
func encode(c record.Change) ([]write, error) {
	key := []byte(c.UID)
	if len(key) == 0 || len(key) > bolt.MaxKeySize {
		return nil, fmt.Errorf("a UID must have 1 to %d bytes", bolt.MaxKeySize)
	}
	if c.Drop == record.DropAll {
		return []write{{specsBucket, key, nil}, {allocationsBucket, key, nil}, {progressBucket, key, nil}}, nil
	}
	var writes []write
	var failed error
	put := func(bucket, value []byte, err error) {
		if value != nil {
			value = seal(key, value)
		}
		writes = append(writes, write{bucket, key, value})
		failed = errors.Join(failed, err)
	}
	if c.Spec != nil {
		spec := v1.Pod{ObjectMeta: c.Spec.ObjectMeta, Spec: c.Spec.Spec}
		spec.ManagedFields = nil
		spec.Status.QOSClass = c.Spec.Status.QOSClass // fixed at creation, and part of the cgroup's path
		value, err := spec.Marshal()
		put(specsBucket, value, err)
	}
	if c.Drop == record.DropAllocation {
		put(allocationsBucket, nil, nil)
	} else if c.Allocation != nil {
		value, err := json.Marshal(c.Allocation)
		put(allocationsBucket, value, err)
	}
	if c.Progress != nil {
		value, err := json.Marshal(c.Progress)
		put(progressBucket, value, err)
	}
	return writes, failed
}

// Load returns every part of every record that can be read, and an error for
// each part that cannot.
func (s *Store) Load() (map[types.UID]record.Pod, []error) {
	pods := map[types.UID]record.Pod{}
	var bad []error
	err := s.view(func(tx *bolt.Tx) error {
		for _, bucket := range [][]byte{specsBucket, allocationsBucket, progressBucket} {
			cursor := tx.Bucket(bucket).Cursor()
			for key, value := cursor.First(); key != nil; key, value = cursor.Next() {
				uid := types.UID(key)
				pod := pods[uid]
				value, err := unseal(key, value)
				if err == nil {
					err = decode(bucket, uid, value, &pod)
				}
				if err != nil {
					bad = append(bad, fmt.Errorf("read %s of pod %q: %w", bucket, uid, err))
				}
				pods[uid] = pod // even if empty, so that its owner can delete it
			}
		}
		return nil
	})
	if err != nil {
		bad = append(bad, err)
	}
	return pods, bad
}

func decode(bucket []byte, uid types.UID, value []byte, into *record.Pod) (err error) {
	switch string(bucket) {
	case string(allocationsBucket):
		into.Allocation, err = fromJSON[record.Allocation](value)
	case string(progressBucket):
		into.Progress, err = fromJSON[record.Progress](value)
	default:
		var spec v1.Pod
		if err := spec.Unmarshal(value); err != nil {
			return err
		}
		if spec.UID != uid {
			return fmt.Errorf("the record holds pod %q", spec.UID)
		}
		into.Spec = &spec
	}
	return err
}

func fromJSON[T record.Allocation | record.Progress](value []byte) (*T, error) {
	var part T
	if err := json.Unmarshal(value, &part); err != nil {
		return nil, err
	}
	return &part, nil
}
