package store_test

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/store"
	"github.com/resizelet/resizelet/store/record"
)

// specimen is a store with branch pages, values of several pages and an inline bucket.
type specimen struct {
	file    []byte
	records map[types.UID]record.Pod
}

func newSpecimen(t testing.TB) specimen {
	path := filepath.Join(t.TempDir(), "store.db")
	db, err := store.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	var changes []record.Change
	for i := range 30 {
		uid := types.UID(fmt.Sprintf("pod-%02d", i))
		spec := &v1.Pod{ObjectMeta: metav1.ObjectMeta{UID: uid, Name: strings.Repeat("x", 100+i/29*9000)}}
		changes = append(changes, record.Change{UID: uid, Pod: record.Pod{Spec: spec, Allocation: &record.Allocation{Generation: int64(i), ReservedCPU: 100}}})
	}
	changes[0].Progress = &record.Progress{Termination: &record.Termination{Phase: v1.PodSucceeded}}
	err = db.Commit(changes...)
	records, bad := db.Load()
	file, readErr := os.ReadFile(path)
	if err := errors.Join(err, errors.Join(bad...), readErr, db.Close()); err != nil || len(records) != len(changes) {
		t.Fatalf("%d records: %v", len(records), err)
	}
	return specimen{file, records}
}

// check opens a damaged copy. It must be refused untouched, or give only what was
// written and take new commits.
func (s specimen) check(t *testing.T, path string, file []byte) {
	if err := os.WriteFile(path, file, 0o600); err != nil {
		t.Fatal(err)
	}
	db, err := store.Open(path)
	if err != nil {
		after, _ := os.ReadFile(path)
		if !errors.Is(err, store.ErrDamaged) && !errors.Is(err, store.ErrNewer) || !bytes.Equal(after, file) {
			t.Fatalf("refused with %v; untouched: %t", err, bytes.Equal(after, file))
		}
		return
	}
	records, _ := db.Load()
	var drops []record.Change
	for uid, got := range records {
		want := s.records[uid]
		if got.Spec != nil && !reflect.DeepEqual(got.Spec, want.Spec) || got.Allocation != nil && !reflect.DeepEqual(got.Allocation, want.Allocation) ||
			got.Progress != nil && !reflect.DeepEqual(got.Progress, want.Progress) {
			t.Fatalf("the record of %q was never written: %+v", uid, got)
		}
		drops = append(drops, record.Change{UID: uid, Drop: record.DropAll})
	}
	if err := errors.Join(db.Commit(drops...), db.Close()); err != nil {
		t.Fatal(err)
	}
}

func TestDamageIsNeverBelieved(t *testing.T) {
	s, path := newSpecimen(t), filepath.Join(t.TempDir(), "store.db")
	random, page := rand.New(rand.NewPCG(1, 2)), os.Getpagesize()
	pages := (len(bytes.TrimRight(s.file, "\x00")) + page - 1) / page
	for i := range pages * 40 {
		file := bytes.Clone(s.file)
		switch start := i % pages * page; i / pages {
		case 0:
			file = file[:start+random.IntN(page)]
		case 1:
			clear(file[start:][:page])
		default: // a page's structure is in its first bytes
			file[start+random.IntN(16<<random.IntN(8))] ^= 1 << random.IntN(8)
		}
		s.check(t, path, file)
	}
}

// bbolt's own check does not look into an inline bucket.
func TestGarbledOffsetInAnInlineBucketIsRefused(t *testing.T) {
	s, path := newSpecimen(t), filepath.Join(t.TempDir(), "store.db")
	// The bucket's one record begins with the offset of its key, and the sizes of key and value.
	offset := bytes.Index(s.file, []byte(`{"ending"`)) - len("pod-00") - 12
	for bit := range 3 * 32 {
		file := bytes.Clone(s.file)
		file[offset+bit/8] ^= 1 << (bit % 8)
		if err := os.WriteFile(path, file, 0o600); err != nil {
			t.Fatal(err)
		}
		if bit >= 32 && bit%32 < 10 {
			continue // a size that is a little off spoils only the record, as its checksum shows
		}
		if _, err := store.Open(path); !errors.Is(err, store.ErrDamaged) {
			t.Fatalf("bit %d: got %v, want ErrDamaged", bit, err)
		}
	}
}

// Long keys make the tree deep, and it is grown and emptied in turns.
func TestSoundStoreIsNeverTakenForDamaged(t *testing.T) {
	path, random := filepath.Join(t.TempDir(), "store.db"), rand.New(rand.NewPCG(3, 4))
	for round := range 150 {
		db, err := store.Open(path)
		if err != nil {
			t.Fatalf("round %d: %v", round, err)
		}
		var changes []record.Change
		for from, n := random.IntN(400), random.IntN(400); n > 0; n-- {
			change := record.Change{UID: types.UID(fmt.Sprintf("%0200d", (from+n)%400)), Drop: record.DropAll}
			if round%4 == 0 || random.IntN(100) == 0 {
				change.Drop, change.Allocation = record.DropNothing, &record.Allocation{CostProbe: strings.Repeat("x", random.IntN(3000))}
			}
			changes = append(changes, change)
		}
		if err := errors.Join(db.Commit(changes...), db.Close()); err != nil {
			t.Fatal(err)
		}
	}
}

func TestNothingIsCommittedToALostFile(t *testing.T) {
	for name, lose := range map[string]func(string) error{
		"deleted":   os.Remove,
		"truncated": func(path string) error { return os.Truncate(path, 0) },
		"replaced": func(path string) error {
			return errors.Join(os.Remove(path), os.WriteFile(path, make([]byte, 1<<20), 0o600))
		},
	} {
		path := filepath.Join(t.TempDir(), "store.db")
		db, err := store.Open(path)
		if err := errors.Join(err, lose(path)); err != nil {
			t.Fatal(err)
		}
		if db.Commit(record.Change{UID: "pod", Drop: record.DropAll}) == nil {
			t.Fatalf("%s: a commit succeeded", name)
		}
		if _, bad := db.Load(); len(bad) == 0 || db.Guard(t.Context()) == nil || db.Close() != nil {
			t.Errorf("%s: the loss is not reported everywhere, or the store does not close", name)
		}
	}
}

func FuzzDamagedFile(f *testing.F) {
	s := newSpecimen(f)
	f.Add(uint(0), []byte("not a store"))
	f.Add(uint(2*os.Getpagesize()+8), []byte{1, 0, 0xff, 0xff})
	f.Add(uint(4*os.Getpagesize()+12), []byte{0xff, 0xff, 0xff, 0x7f})
	f.Fuzz(func(t *testing.T, at uint, junk []byte) {
		file := bytes.Clone(s.file)
		copy(file[at%uint(len(file)):], junk)
		s.check(t, filepath.Join(t.TempDir(), "store.db"), file)
	})
}
