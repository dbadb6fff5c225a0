package handover

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/cri"
	"github.com/resizelet/resizelet/store"
	"github.com/resizelet/resizelet/store/checkpoint"
	"github.com/resizelet/resizelet/store/record"
)

// node has one pod, p, with one container, main, whose run is r1.
type node struct {
	*Keeper
	t *testing.T
}

func newNode(t *testing.T) node {
	dir := t.TempDir()
	db, err := store.Open(filepath.Join(dir, "store.db"))
	n := node{New(Options{RootDir: dir, Store: db, Log: slog.New(slog.DiscardHandler)}), t}
	n.must(err)
	t.Cleanup(func() { n.must(db.Close()) })
	return n
}

func (n node) must(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatal(err)
	}
}

func (node) ListContainers(context.Context, *runtimeapi.ContainerFilter) ([]*runtimeapi.Container, error) {
	return []*runtimeapi.Container{{Id: "r1", Labels: map[string]string{cri.LabelPodUID: "p", cri.LabelContainerName: "main"}}}, nil
}

func limit(cpu string) v1.ResourceRequirements {
	return v1.ResourceRequirements{Limits: v1.ResourceList{v1.ResourceCPU: resource.MustParse(cpu), v1.ResourceEphemeralStorage: resource.MustParse("1Gi")}}
}

func (n node) path(name checkpoint.Name) string { return filepath.Join(n.opts.RootDir, string(name)) }

func (n node) kubeletWrites(name checkpoint.Name, cpu string) {
	f, err := checkpoint.Read(n.opts.RootDir, name)
	n.must(err)
	n.must(f.Replace(checkpoint.Entries{"p": {ContainerResources: map[string]v1.ResourceRequirements{"main": limit(cpu)}}}))
	text, err := os.ReadFile(f.Path)
	n.must(err)
	n.must(os.WriteFile(f.Path, bytes.Replace(text, []byte(`,"writtenBy":"resizelet"`), nil, 1), 0o600))
}

func (n node) daemonStores(allocated, actuated string) {
	spec := &v1.Pod{ObjectMeta: metav1.ObjectMeta{UID: "p"}, Spec: v1.PodSpec{Containers: []v1.Container{{Name: "main", Resources: limit("9")}}}}
	n.must(n.opts.Store.Commit(record.Change{UID: "p", Pod: record.Pod{
		Spec:       spec,
		Allocation: &record.Allocation{Sizes: record.Sizes{Containers: map[string]record.Size{"main": resources.SizeOf(limit(allocated)).Record()}}},
		Progress:   &record.Progress{Containers: map[string]record.Container{"main": {ID: "r1", Actuated: resources.SizeOf(limit(actuated)).Record()}}},
	}}))
}

func (n node) wantFiles(allocated, actuated string) {
	n.t.Helper()
	for name, want := range map[checkpoint.Name]string{checkpoint.Allocated: allocated, checkpoint.Actuated: actuated} {
		f, err := checkpoint.Read(n.opts.RootDir, name)
		n.must(err)
		if got := f.Entries["p"].ContainerResources["main"].Limits; got.Cpu().String() != want || got.StorageEphemeral().String() != "1Gi" {
			n.t.Errorf("%s has %s of CPU and %s of storage, want %s and 1Gi", name, got.Cpu(), got.StorageEphemeral(), want)
		}
	}
}

func (n node) wantImport(want bool) record.Pod {
	n.t.Helper()
	if got, err := n.Import(n.t.Context(), n); got != want || err != nil {
		n.t.Fatalf("Import says %t (%v), want %t", got, err, want)
	}
	records, _ := n.opts.Store.Load()
	return records["p"]
}

func TestWhoeverWroteLastWins(t *testing.T) {
	n := newNode(t)
	n.wantImport(false)
	// The second time the kubelet writes the very bytes that were taken from it before.
	for range 2 {
		n.kubeletWrites(checkpoint.Allocated, "2")
		n.kubeletWrites(checkpoint.Actuated, "1")
		n.must(n.Export()) // as after a start that failed
		rec := n.wantImport(true)
		if run := rec.Progress.Containers["main"]; rec.Spec != nil || rec.Allocation.Sizes.Containers["main"].CPULimit.String() != "2" ||
			run.ID != "r1" || run.Actuated.CPULimit.String() != "1" {
			t.Errorf("the record is %+v, %+v", rec.Allocation, rec.Progress)
		}
		n.must(n.Export()) // before the pod is adopted
		n.wantFiles("2", "1")

		n.daemonStores("4", "3")
		n.wantImport(false) // as after kill -9
		n.must(n.Export())
		n.wantFiles("4", "3")
		n.wantImport(false)
	}
}

func TestOneFileIsEnoughToShowThatTheKubeletHasRun(t *testing.T) {
	n := newNode(t)
	n.daemonStores("4", "3")
	n.must(n.Export())
	n.kubeletWrites(checkpoint.Actuated, "4")
	if rec := n.wantImport(true); rec.Allocation.Sizes.Containers["main"].CPULimit.String() != "4" || rec.Progress.Containers["main"].Actuated.CPULimit.String() != "4" {
		t.Errorf("the record is %+v, %+v", rec.Allocation, rec.Progress)
	}
}

func TestAnUnknownFormatEmptiesTheStoreOnceAndStays(t *testing.T) {
	n := newNode(t)
	n.daemonStores("4", "3")
	const later = `{"version": "v2"}`
	n.must(os.WriteFile(n.path(checkpoint.Allocated), []byte(later), 0o600))
	if rec := n.wantImport(true); rec != (record.Pod{}) {
		t.Errorf("a record from before the kubelet ran is left: %+v", rec)
	}
	n.wantCopyOfStore()
	n.daemonStores("5", "5")
	if err := n.Export(); !errors.Is(err, checkpoint.ErrUnknown) {
		t.Errorf("Export says %v", err)
	}
	n.wantImport(false)
	if text, err := os.ReadFile(n.path(checkpoint.Allocated)); string(text) != later {
		t.Errorf("the file has %s (%v)", text, err)
	}
}

// wantCopyOfStore demands one copy, with what daemonStores has stored.
func (n node) wantCopyOfStore() {
	n.t.Helper()
	kept, _ := filepath.Glob(n.path("store.db.replaced-*"))
	if len(kept) != 1 {
		n.t.Fatalf("the copies of the store are %q", kept)
	}
	db, err := store.Open(kept[0])
	n.must(err)
	if records, _ := db.Load(); records["p"].Spec == nil {
		n.t.Errorf("the copy has %+v", records)
	}
	n.must(db.Close())
}

func TestADamagedFileIsWrittenAgainFromTheStore(t *testing.T) {
	for _, damaged := range [][]checkpoint.Name{{checkpoint.Allocated}, {checkpoint.Actuated}, {checkpoint.Allocated, checkpoint.Actuated}} {
		n := newNode(t)
		n.daemonStores("4", "3")
		n.must(n.Export())
		for _, name := range damaged {
			n.must(os.Truncate(n.path(name), 20))
		}
		if rec := n.wantImport(false); rec.Spec == nil {
			t.Errorf("%s: the record is %+v", damaged, rec)
		}
		n.must(n.Export())
		n.wantFiles("4", "3")
		if kept, _ := filepath.Glob(n.path("*_state.damaged-*")); len(kept) != len(damaged) {
			t.Errorf("%s: the files kept are %q", damaged, kept)
		}
	}
}

func TestADamagedFileDoesNotHideThatTheKubeletHasRun(t *testing.T) {
	n := newNode(t)
	n.daemonStores("4", "3")
	n.must(n.Export())
	n.kubeletWrites(checkpoint.Actuated, "2")
	n.must(os.Truncate(n.path(checkpoint.Allocated), 20))
	if rec := n.wantImport(true); rec != (record.Pod{}) {
		t.Errorf("a record from before the kubelet ran is left: %+v", rec)
	}
	n.wantCopyOfStore()
	n.daemonStores("2", "2")
	n.must(n.Export())
	n.wantFiles("2", "2")
	n.wantImport(false)
}

func TestALostStoreEmptiesNoFileOfAPodThatIsStillThere(t *testing.T) {
	n := newNode(t)
	n.daemonStores("4", "3")
	n.must(n.Export())
	dir := filepath.Join(n.opts.RootDir, "pods", "p")
	n.must(errors.Join(os.MkdirAll(dir, 0o700), n.opts.Store.Commit(record.Change{UID: "p", Drop: record.DropAll}), n.Export()))
	n.wantFiles("4", "3")
	n.must(errors.Join(os.Remove(dir), n.Export()))
	if f, err := checkpoint.Read(n.opts.RootDir, checkpoint.Allocated); err != nil || len(f.Entries) > 0 {
		t.Errorf("the file has %v (%v)", f.Entries, err)
	}
}

func TestTheFilesFollowAtADistanceAndAfterAFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newNode(t)
		root := t.TempDir() // apart from the store, so that it can be taken away
		n.opts.RootDir = root
		n.daemonStores("1", "1")
		go n.Run(t.Context())
		pass := func(d time.Duration) { time.Sleep(d); synctest.Wait() }
		pass(lag)
		n.daemonStores("2", "1")
		pass(lag / 2)
		n.wantFiles("1", "1")
		pass(lag / 2)
		n.wantFiles("2", "1")

		n.must(os.Rename(root, root+".away"))
		n.daemonStores("3", "1")
		pass(lag)
		n.must(os.Rename(root+".away", root))
		n.wantFiles("2", "1")
		pass(retry + lag)
		n.wantFiles("3", "1")

		for range 2 * maxLag / lag {
			n.wantFiles("3", "1") // a burst shares one write
			n.daemonStores("4", "1")
			pass(lag / 2)
		}
		n.wantFiles("4", "1")
	})
}
