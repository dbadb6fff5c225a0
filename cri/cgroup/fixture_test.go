package cgroup

import (
	"context"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	sd "github.com/coreos/go-systemd/v22/dbus"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/cri/cgroup/units"
	"github.com/resizelet/resizelet/test/cluster/isolate"
)

const (
	mi = int64(1 << 20)
	// timeout is only ever used up by a failure.
	timeout = 2 * time.Minute
)

func TestMain(m *testing.M) {
	if os.Getenv(workloadVar) != "" {
		serveOrders()
		return
	}
	isolate.Main(m)
}

// fixture is a tree of one test's own, on the real kernel.
type fixture struct {
	*testing.T
	tree    *Tree
	options Options
}

var serial atomic.Int64

func unique(prefix string) string { return fmt.Sprintf("%s%dx%d", prefix, os.Getpid(), serial.Add(1)) }

// eachDriver runs a test under every driver that the machine offers.
func eachDriver(t *testing.T, test func(f fixture)) {
	isolate.NeedRoot(t)
	drivers := []Driver{Cgroupfs}
	if isolate.InGuest() {
		drivers = append(drivers, Systemd)
	}
	for _, driver := range drivers {
		t.Run(string(driver), func(t *testing.T) { test(newFixture(t, driver)) })
	}
}

// onV2 is eachDriver for what v1 has no need of.
func onV2(t *testing.T, test func(f fixture)) {
	if !isolate.CgroupV2() {
		isolate.GuestOnly(t)
	}
	eachDriver(t, test)
}

func newFixture(t *testing.T, driver Driver) fixture {
	f := fixture{T: t, options: Options{Driver: driver, Root: unique("/test"), StateDir: t.TempDir()}}
	var err error
	f.tree, err = Open(f.options)
	f.must(err)
	t.Cleanup(func() {
		defer f.tree.Close()
		root := Cgroup{tree: f.tree, path: path.Dir(f.tree.Kubepods().path), level: podLevel}
		f.must(root.Remove(context.Background()))
	})
	f.must(f.tree.SetUp(t.Context(), Spec{Limits: units.Limits{Shares: 2048, Memory: 2048 * mi}}))
	return f
}

func (f fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f fixture) eventually(what string, done func() bool) {
	f.Helper()
	for end := time.Now().Add(timeout); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(end) {
			f.Fatalf("waited in vain for %s", what)
		}
	}
}

// withCache runs a check that needs page cache to stay where it is. The machine may
// drop any of it at any time, which spoils one try. A fault spoils them all.
func (f fixture) withCache(check func() error) {
	f.Helper()
	err := check()
	for try := 1; err != nil && try < 8; try++ {
		f.Logf("try %d: %v", try, err)
		time.Sleep(time.Second)
		err = check()
	}
	f.must(err)
}

// diskFile names a new file whose pages can be reclaimed: /tmp may be a tmpfs.
func (f fixture) diskFile() string {
	dir, err := os.MkdirTemp("/var/lib", "cgroup-test-")
	f.must(err)
	f.Cleanup(func() { f.must(os.RemoveAll(dir)) })
	return filepath.Join(dir, "file")
}

func (f fixture) pod(limits units.Limits) Cgroup {
	f.Helper()
	pod := f.tree.Pod(types.UID(unique("a-b-")), v1.PodQOSBurstable)
	f.must(pod.Ensure(f.Context(), Spec{Limits: limits}))
	return pod
}

// container starts a workload in a cgroup beneath pod, made as runc would make it.
func (f fixture) container(pod Cgroup, limit int64) (Cgroup, *workload) {
	f.Helper()
	id, w := unique("c"), f.start()
	if f.tree.bus != nil {
		f.startScope(pod, "cri-containerd-"+id+".scope", w.pid)
	} else {
		g := Cgroup{tree: f.tree, path: path.Join(pod.path, id), level: containerLevel}
		f.must(g.makeDirs())
		for _, dir := range g.dirs() {
			f.must(writeFile(filepath.Join(dir, "cgroup.procs"), strconv.Itoa(w.pid)))
		}
	}
	g, ok := f.tree.Container(pod, id)
	if !ok {
		f.Fatalf("container %s is not found in %s", id, pod.path)
	}
	for _, name := range []string{g.limitFile(), memswFile} {
		if g.has(name) {
			f.must(g.writeNumber(name, limit))
		}
	}
	return g, w
}

// running is one container, alone in a pod with the same memory limit.
func (f fixture) running(limit int64) (Cgroup, *workload) {
	f.Helper()
	return f.container(f.pod(units.Limits{Shares: 512, Memory: limit}), limit)
}

func (f fixture) startScope(pod Cgroup, unit string, pid int) {
	conn, err := f.tree.bus.connect()
	f.must(err)
	done := make(chan string, 1)
	_, err = conn.StartTransientUnitContext(f.Context(), unit, "fail", []sd.Property{
		sd.PropSlice(path.Base(pod.path)), sd.PropPids(uint32(pid)), property("Delegate", true),
	}, done)
	f.must(awaitJob(f.Context(), done, err))
}

func (f fixture) read(g Cgroup) Reading {
	f.Helper()
	r, err := g.Read()
	f.must(err)
	return r
}

func (f fixture) memory(g Cgroup) Memory {
	f.Helper()
	m, err := g.Memory()
	f.must(err)
	return m
}

func (f fixture) wantLimit(g Cgroup, want int64) {
	f.Helper()
	if got := f.read(g).Memory; got != want {
		f.Fatalf("the memory limit is %d, want %d", got, want)
	}
}

func (f fixture) wantFile(g Cgroup, name, want string) {
	f.Helper()
	if got, err := g.read(name); got != want || err != nil {
		f.Fatalf("%s holds %q (%v), want %q", g.file(name), got, err, want)
	}
}

// wantUnharmed checks that the workload answers, and that a shrink has left nothing behind.
func (f fixture) wantUnharmed(g Cgroup, w *workload) {
	f.Helper()
	w.order(ping)
	stats, err := g.Stats()
	f.must(err)
	if stats.OOMKills != 0 {
		f.Fatalf("%d processes were killed", stats.OOMKills)
	}
	if f.tree.unified {
		for _, g := range []Cgroup{g, g.pod()} {
			f.wantFile(g, freezeFile, "0")
			f.wantFile(g, fenceFile, "max")
		}
	}
	if left := f.markers(); len(left) > 0 {
		f.Fatalf("markers are left: %v", left)
	}
}

func (f fixture) markers() []fs.DirEntry {
	entries, _ := os.ReadDir(filepath.Join(f.options.StateDir, markerDir)) // absent before the first
	return entries
}
