package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
	"time"

	bolt "go.etcd.io/bbolt"
	"golang.org/x/sys/unix"
)

const (
	// checkerName is the child's argv[0].
	checkerName  = "resizelet-store-check"
	checkTimeout = 30 * time.Second
	// exitDamaged is also the status with which Go ends on a panic or a memory fault.
	exitDamaged = 2
)

// checkInChild runs this program again to check a store's pages. bbolt trusts every
// offset and walks the tree in a goroutine of its own, so a garbled page ends the
// process past any recover. A child that cannot run, or is killed, proves no damage.
func checkInChild(store io.Reader) error {
	contents, err := io.ReadAll(store) // first, or the child would take a failed read for a short file
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), checkTimeout)
	defer cancel()
	child := exec.CommandContext(ctx, "/proc/self/exe") // still there when an upgrade has replaced the binary
	child.Args, child.Env, child.Stdin = []string{checkerName}, []string{"GORACE=atexit_sleep_ms=0"}, bytes.NewReader(contents)
	output, err := child.CombinedOutput()
	reason, _, _ := strings.Cut(string(output), "\n")
	switch {
	case err == nil:
		return nil
	// Go ends with the same status on a node that has run out of process IDs.
	case strings.Contains(string(output), "failed to create new OS thread"), strings.Contains(string(output), "pthread_create failed"):
	case child.ProcessState.ExitCode() == exitDamaged:
		return fmt.Errorf("%w: %.300s", ErrDamaged, reason)
	}
	return fmt.Errorf("run the check of the pages: %w (%.300s)", err, reason)
}

// The child is taken over here and not in main, so that every program that can
// open a store can check one.
func init() {
	if len(os.Args) != 1 || os.Args[0] != checkerName {
		return
	}
	err := checkCopy(os.Stdin)
	if err == nil {
		os.Exit(0)
	}
	fmt.Fprintln(os.Stderr, err)
	if _, system := errors.AsType[syscall.Errno](err); system {
		os.Exit(1)
	}
	os.Exit(exitDamaged)
}

// checkCopy runs bbolt's check on a copy in memory. That check skips values and
// inline buckets, and passes some trees that the next write would break. So it is
// run again after every record is rewritten, and after every record is deleted.
func checkCopy(store io.Reader) error {
	fd, err := unix.MemfdCreate("store", 0)
	if err != nil {
		return fmt.Errorf("memfd_create: %w", err)
	}
	file := os.NewFile(uintptr(fd), "store")
	var contents bytes.Buffer
	size, err := io.Copy(io.MultiWriter(file, &contents), store)
	if err != nil {
		return err
	}
	go limitMemory(32<<20 + 16*uint64(size))
	db, err := bolt.Open(file.Name(), 0, &bolt.Options{
		OpenFile: func(string, int, os.FileMode) (*os.File, error) { return file, nil }, NoFreelistSync: true,
		InitialMmapSize: math.MaxInt32, // so that an offset past the end faults, and reads no other mapping
	})
	if err != nil {
		return err
	}
	err = db.View(func(tx *bolt.Tx) error {
		return tx.ForEach(func(_ []byte, b *bolt.Bucket) error { return checkInline(b, contents.Bytes()) })
	})
	if err != nil {
		return err
	}
	check := func() error { return db.View(func(tx *bolt.Tx) error { return <-tx.Check() }) }
	remove := func(b *bolt.Bucket, key, _ []byte) error { return b.Delete(key) }
	for _, edit := range []visitor{(*bolt.Bucket).Put, remove} {
		if err := check(); err != nil {
			return err
		}
		if err := db.Update(func(tx *bolt.Tx) error { return walk(tx.Cursor().Bucket(), edit) }); err != nil {
			return err
		}
	}
	return check()
}

var errGarbledInline = errors.New("an inline bucket is garbled")

// checkInline makes sure that an inline bucket's records come from the file. bbolt
// reads such a bucket from a copy on the heap, where a garbled offset need not fault:
// the child could survive one that corrupts the parent.
func checkInline(b *bolt.Bucket, file []byte) error {
	if b.Root() != 0 {
		return nil
	}
	const header = 16 // bytes, of the page and of each record
	var records []byte
	cursor, stats := b.Cursor(), b.Stats()
	for key, value := cursor.First(); key != nil; key, value = cursor.Next() {
		if len(records)+len(key)+len(value) > len(file) {
			return errGarbledInline // limitMemory cannot interrupt a copy
		}
		records = append(append(records, key...), value...)
	}
	if stats.InlineBucketInuse != header*(1+stats.KeyN)+len(records) || !bytes.Contains(file, records) {
		return errGarbledInline
	}
	return nil
}

// limitMemory ends a check that a cycle or a garbled count has made endless.
func limitMemory(limit uint64) {
	var stats runtime.MemStats
	for range time.Tick(10 * time.Millisecond) {
		if runtime.ReadMemStats(&stats); stats.HeapInuse+stats.StackInuse > limit {
			panic("the check of the pages does not end")
		}
	}
}

type visitor func(b *bolt.Bucket, key, value []byte) error

// walk visits every record in and beneath a bucket. The visitor may change the bucket.
func walk(b *bolt.Bucket, visit visitor) error {
	var keys [][]byte
	var last []byte
	err := b.ForEach(func(key, _ []byte) error {
		if bytes.Compare(key, last) <= 0 {
			return errors.New("keys are out of order")
		}
		keys, last = append(keys, key), key
		return nil
	})
	for i := 0; err == nil && i < len(keys); i++ {
		if inner := b.Bucket(keys[i]); inner != nil {
			err = walk(inner, visit)
		} else {
			err = visit(b, keys[i], b.Get(keys[i]))
		}
	}
	return err
}
