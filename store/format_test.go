package store

import (
	"bytes"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	bolt "go.etcd.io/bbolt"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/conversion"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/store/record"
)

// A file in testdata stands for the nodes that are out there. It is written once,
// when its version is new, and never again.
var keep = flag.Bool("keep", false, "write testdata/v<schema version>.db, which must not exist")

const inheritedFrom = "kubelet"

// sample uses every part of the format.
func sample() map[types.UID]record.Pod {
	at := func(second int) time.Time { return time.Date(2030, 1, 2, 3, 4, second, 5, time.UTC) }
	quantity := func(text string) *resource.Quantity { return new(resource.MustParse(text)) }
	small := record.Size{CPURequest: quantity("100m"), MemoryRequest: quantity("200M")}
	large := record.Size{CPURequest: quantity("1"), CPULimit: quantity("1500m"), MemoryRequest: quantity("0.3Gi"), MemoryLimit: quantity("1Gi")}
	from := record.Sizes{Containers: map[string]record.Size{"main": small}}
	to := record.Sizes{Containers: map[string]record.Size{"main": large}, Pod: large, Volumes: map[string]resource.Quantity{"scratch": *quantity("64Mi")}}
	spec := func(uid types.UID) *v1.Pod {
		return &v1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: string(uid), UID: uid, Generation: 4},
			Spec:       v1.PodSpec{Containers: []v1.Container{{Name: "main", Image: "web:1"}}},
			Status:     v1.PodStatus{QOSClass: v1.PodQOSBurstable},
		}
	}
	return map[types.UID]record.Pod{
		"resizing": {
			Spec:       spec("resizing"),
			Allocation: &record.Allocation{Generation: 3, Sizes: to, ReservedCPU: 2000, ReservedMemory: 1 << 30, DeferredSince: at(1), CostProbe: "probe"},
			Progress: &record.Progress{
				Containers:   map[string]record.Container{"main": {ID: "abc", Actuated: small, Restart: record.RestartToResize}},
				Short:        map[string]record.Size{"main": small},
				BlockedSince: at(2),
				History: []record.Resize{{
					Generation: 2, From: from, To: to, Seen: at(3), Granted: at(4), InKernel: at(5), Ended: at(6),
					Result: record.Completed, Waited: record.WaitedDeferred, RetryTrigger: record.RetryOnShrink, Blocked: true, Restarted: true, Error: "held",
				}},
			},
		},
		"ended": {
			Spec:     spec("ended"),
			Progress: &record.Progress{Termination: &record.Termination{Phase: v1.PodFailed, Reason: "Evicted", Message: "why", Disruption: "pressure", Rejected: true}},
		},
	}
}

func must(t testing.TB, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func openUntilTheEnd(t testing.TB, path string) *Store {
	s, err := Open(path)
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })
	return s
}

func writeSample(t testing.TB) (path string) {
	path = filepath.Join(t.TempDir(), "store.db")
	s, err := Open(path)
	must(t, err)
	var changes []record.Change
	for uid, pod := range sample() {
		changes = append(changes, record.Change{UID: uid, Pod: pod})
	}
	must(t, s.Inherit(inheritedFrom, nil), s.Commit(changes...), s.Close())
	return path
}

var same = conversion.EqualitiesOrDie(time.Time.Equal, resource.Quantity.Equal).DeepEqual

func expectRecords(t *testing.T, s *Store, want map[types.UID]record.Pod) {
	t.Helper()
	got, bad := s.Load()
	must(t, bad...)
	if !same(got, want) {
		t.Errorf("the store holds %+v, want %+v", got, want)
	}
}

func TestOpensEveryVersionWhole(t *testing.T) {
	name := func(version int) string { return fmt.Sprintf("testdata/v%d.db", version) }
	if *keep {
		must(t, os.MkdirAll("testdata", 0o755))
		data, err := os.ReadFile(writeSample(t))
		file, createErr := os.OpenFile(name(schemaVersion), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
		must(t, err, createErr)
		_, err = file.Write(data)
		must(t, err, file.Close())
	}
	for version := 1; version <= schemaVersion; version++ {
		path := filepath.Join(t.TempDir(), "store.db")
		data, err := os.ReadFile(name(version))
		must(t, err, os.WriteFile(path, data, 0o600))
		s := openUntilTheEnd(t, path)
		expectRecords(t, s, sample())
		source, err := s.Inherited()
		if must(t, err, s.Commit(record.Change{UID: "ended", Drop: record.DropAll})); source != inheritedFrom {
			t.Errorf("version %d is inherited from %q", version, source)
		}
	}
}

func putRaw(t *testing.T, path string, w write) {
	db, err := bolt.Open(path, 0o600, nil)
	must(t, err)
	must(t, db.Update(w.apply), db.Close())
}

func TestANewerStoreIsRefusedUntouched(t *testing.T) {
	path := writeSample(t)
	putRaw(t, path, write{metaBucket, versionKey, []byte(strconv.Itoa(schemaVersion + 1))})
	before, err := os.ReadFile(path)
	must(t, err)
	if _, err := Open(path); !errors.Is(err, ErrNewer) || errors.Is(err, ErrDamaged) {
		t.Errorf("Open says %v", err)
	}
	if after, _ := os.ReadFile(path); !bytes.Equal(before, after) {
		t.Error("the file has changed")
	}
}

func TestAStoreHasOneOwner(t *testing.T) {
	path := writeSample(t)
	openUntilTheEnd(t, path)
	if _, err := Open(path); !errors.Is(err, ErrLocked) {
		t.Errorf("Open says %v", err)
	}
}

func TestABadPartCostsOnlyItself(t *testing.T) {
	path, key := writeSample(t), []byte("resizing")
	putRaw(t, path, write{progressBucket, key, seal(key, []byte(`{"containers":7}`))})
	got, bad := openUntilTheEnd(t, path).Load()
	want := sample()
	want["resizing"] = record.Pod{Spec: want["resizing"].Spec, Allocation: want["resizing"].Allocation}
	if len(bad) != 1 || !strings.Contains(bad[0].Error(), `progress of pod "resizing"`) || !same(got, want) {
		t.Errorf("Load gives %+v and %v", got, bad)
	}
}

func TestACommitChangesWhatItNamesOrNothing(t *testing.T) {
	s, want := openUntilTheEnd(t, writeSample(t)), sample()
	if err := s.Commit(record.Change{UID: "ended", Drop: record.DropAll}, record.Change{}); err == nil {
		t.Error("a change with no UID is taken")
	}
	expectRecords(t, s, want)

	must(t, s.Commit(record.Change{UID: "ended", Drop: record.DropAll}, record.Change{UID: "resizing", Drop: record.DropAllocation}))
	expectRecords(t, s, map[types.UID]record.Pod{"resizing": {Spec: want["resizing"].Spec, Progress: want["resizing"].Progress}})
}

func TestCommitsFromManyGoroutinesAllLand(t *testing.T) {
	s, want := openUntilTheEnd(t, filepath.Join(t.TempDir(), "store.db")), map[types.UID]record.Pod{}
	var writers sync.WaitGroup
	for i := range int64(100) {
		change := record.Change{UID: types.UID(fmt.Sprint(i)), Pod: record.Pod{Allocation: &record.Allocation{Generation: i}}}
		want[change.UID] = change.Pod
		writers.Go(func() {
			if err := s.Commit(change); err != nil {
				t.Error(err)
			}
		})
	}
	writers.Wait()
	expectRecords(t, s, want)
}

// Whatever is taken for a record must be one that can be stored and read again.
func FuzzRecord(f *testing.F) {
	const uid = "resizing"
	buckets := [][]byte{specsBucket, allocationsBucket, progressBucket}
	read := func(t testing.TB, pod record.Pod) (values [][]byte) {
		writes, err := encode(record.Change{UID: uid, Pod: pod})
		must(t, err)
		for _, w := range writes {
			value, err := unseal(w.key, w.value)
			must(t, err)
			values = append(values, value)
		}
		return values
	}
	for i, value := range read(f, sample()[uid]) {
		f.Add(uint8(i), value)
	}
	f.Add(uint8(1), []byte("null"))
	f.Fuzz(func(t *testing.T, which uint8, value []byte) {
		bucket := buckets[int(which)%len(buckets)]
		var first, second record.Pod
		if decode(bucket, uid, value, &first) != nil {
			if first != (record.Pod{}) {
				t.Errorf("a bad record leaves %+v", first)
			}
			return
		}
		must(t, decode(bucket, uid, read(t, first)[0], &second))
	})
}
