package stats

import (
	"log/slog"
	"testing"

	"github.com/resizelet/resizelet/actors/core/paths"
	"github.com/resizelet/resizelet/cri/cgroup"
	"github.com/resizelet/resizelet/test/cluster/isolate"
)

func TestHugePagesAreNotAvailable(t *testing.T) {
	isolate.NeedRoot(t)
	tree, err := cgroup.Open(cgroup.Options{Driver: cgroup.Cgroupfs, StateDir: t.TempDir()})
	machine, errHost := readHost()
	must(t, err, errHost)
	const left = 1 << 20
	dir := t.TempDir()
	r := New(Options{Layout: paths.Layout{Root: dir}, Cgroups: tree, Log: slog.New(slog.DiscardHandler), HugePages: func() int64 { return machine.memory - left }})
	r.imageDir.Store(&dir)
	if l, _ := r.Signals(); l.Memory.Capacity != left || l.Memory.Available > left { // the error is that there is no kubepods
		t.Errorf("with all but 1 MiB in huge pages, the memory is %+v", l.Memory)
	}
}
