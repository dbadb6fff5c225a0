package cgroup

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/cri/cgroup/units"
	"github.com/resizelet/resizelet/test/cluster/isolate"
)

func (f fixture) want(g Cgroup, want Reading) {
	f.Helper()
	if got := f.read(g); got != want {
		f.Fatalf("%s has %+v, want %+v", g.path, got, want)
	}
}

// weight picks the value of cpu.shares or of cpu.weight.
func (f fixture) weight(v1, v2 int64) int64 {
	if f.tree.unified {
		return v2
	}
	return v1
}

func TestPathsAreTheKubelets(t *testing.T) {
	plain, slices := &Tree{}, &Tree{bus: new(systemdBus)}
	rooted := &Tree{bus: new(systemdBus), root: []string{"my-node"}}
	for want, g := range map[string]Cgroup{
		"/kubepods/pod1-a":            plain.Pod("1-a", v1.PodQOSGuaranteed),
		"/kubepods/besteffort/pod1-a": plain.Pod("1-a", v1.PodQOSBestEffort),
		"/kubepods/pod..%2F..%2Fx":    plain.Pod("../../x", v1.PodQOSGuaranteed),

		"/kubepods.slice/kubepods-pod1_a.slice":                                    slices.Pod("1-a", v1.PodQOSGuaranteed),
		"/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod1_a.slice": slices.Pod("1-a", v1.PodQOSBurstable),
		"/my_node.slice/my_node-kubepods.slice":                                    rooted.Kubepods(),
	} {
		if g.Parent() != want {
			t.Errorf("got %s, want %s", g.Parent(), want)
		}
	}
}

func TestOpenNamesWhatIsWrong(t *testing.T) {
	for cause, o := range map[string]Options{
		"state directory": {Driver: Cgroupfs},
		`"cgmanager"`:     {Driver: "cgmanager", StateDir: t.TempDir()},
	} {
		if _, err := Open(o); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v, want an error about %s", err, cause)
		}
	}
}

func TestQOSCgroups(t *testing.T) {
	eachDriver(t, func(f fixture) {
		top, burstable := f.tree.Kubepods(), f.tree.qosCgroup(v1.PodQOSBurstable)
		f.want(top, Reading{f.weight(2048, 79), units.None, 100_000, 2048 * mi})
		f.want(f.tree.qosCgroup(v1.PodQOSBestEffort), Reading{f.weight(2, 1), units.None, 100_000, units.None})
		f.must(f.tree.SetBurstableShares(f.Context(), 1024))

		g, w := f.running(256 * mi)
		w.do(order{Verb: take, Size: 48 * mi})
		f.awaitHeld(top, 48*mi)
		less := Spec{Limits: units.Limits{Shares: 4096, Memory: 32 * mi}, PIDs: 500}
		f.wantInUse(f.tree.SetUp(f.Context(), less), 32*mi, 48*mi)
		f.want(top, Reading{f.weight(4096, 157), units.None, 100_000, 2048 * mi})
		f.want(burstable, Reading{f.weight(1024, 39), units.None, 100_000, units.None})
		f.wantFile(top, "pids.max", "500")

		w.order(free)
		f.must(f.tree.SetUp(f.Context(), less))
		f.wantLimit(top, 32*mi)
		f.wantUnharmed(g, w)
	})
}

func TestPodFromCreationToRemoval(t *testing.T) {
	eachDriver(t, func(f fixture) {
		pod := f.tree.Pod("1-a", v1.PodQOSGuaranteed)
		f.must(pod.Ensure(f.Context(), Spec{Limits: units.Limits{Shares: 512, Quota: 50_000, Memory: 100_000_001}, PIDs: 100}))
		first := Reading{f.weight(512, 20), 50_000, 100_000, wholePages(100_000_001)}
		f.want(pod, first)
		f.wantFile(pod, "pids.max", "100")
		g, w := f.container(pod, 64*mi)

		f.must(pod.Ensure(f.Context(), Spec{Limits: units.Limits{Shares: 2, Memory: 8 * mi}}))
		f.want(pod, first)
		f.wantFile(pod, "pids.max", "max")

		f.must(pod.SetCPU(f.Context(), 2048, 100_000, 50_000))
		f.must(pod.RaiseMemory(f.Context(), units.None))
		f.want(pod, Reading{f.weight(2048, 79), 100_000, 50_000, units.None})
		f.must(g.SetCPU(f.Context(), 256, 150_000, 0))
		f.want(g, Reading{f.weight(256, 100), 150_000, 100_000, 64 * mi})

		if pods, err := f.tree.Pods(); err != nil || !slices.Equal(pods, []PodCgroup{{"1-a", v1.PodQOSGuaranteed, pod}}) {
			f.Errorf("the pods are %v (%v)", pods, err)
		}
		if procs, err := pod.Procs(); err != nil || !slices.Equal(procs, []int{w.pid}) {
			f.Errorf("the pod's processes are %v (%v), want %d", procs, err, w.pid)
		}

		for range 2 {
			f.must(pod.Remove(f.Context()))
		}
		if err := w.cmd.Wait(); err == nil {
			f.Error("the pod's last process was not killed")
		}
		if pods, err := f.tree.Pods(); err != nil || len(pods) > 0 || slices.ContainsFunc(pod.dirs(), exists) {
			f.Errorf("directories are left: %v (%v)", pods, err)
		}
		f.must(pod.Ensure(f.Context(), Spec{Limits: units.Limits{Shares: 2, Memory: 8 * mi}}))
		f.want(pod, Reading{f.weight(2, 1), units.None, 100_000, 8 * mi})
	})
}

func TestEnsureCompletesAHalfMadeGroup(t *testing.T) {
	isolate.NeedRoot(t)
	f := newFixture(t, Cgroupfs)
	pod := f.tree.Pod("half", v1.PodQOSBurstable)
	f.must(os.Mkdir(pod.dir(memory), 0o755))
	f.must(pod.Ensure(t.Context(), Spec{Limits: units.Limits{Shares: 512, Quota: 50_000, Memory: 64 * mi}}))
	f.want(pod, Reading{f.weight(512, 20), 50_000, 100_000, 64 * mi})
}

func TestAbsentGroupIsGoneAndStaysSo(t *testing.T) {
	eachDriver(t, func(f fixture) {
		g, ctx := f.tree.Pod("absent", v1.PodQOSBurstable), f.Context()
		for name, err := range map[string]error{
			"Read":        errorOf(g.Read()),
			"Memory":      errorOf(g.Memory()),
			"Stats":       errorOf(g.Stats()),
			"Procs":       errorOf(g.Procs()),
			"LowerMemory": errorOf(g.LowerMemory(ctx, mi)),
			"Meter":       errorOf(g.Meter().Read()),
			"Populated":   errorOf(g.Populated()),
			"SetCPU":      g.SetCPU(ctx, 2, 1000, 0),
			"Rescore":     g.Rescore(1, 2),
		} {
			if !errors.Is(err, ErrGone) {
				f.Errorf("%s gave %v, want ErrGone", name, err)
			}
		}
		if slices.ContainsFunc(g.dirs(), exists) {
			f.Error("the group was created")
		}
		for _, id := range []string{"", "..", "absent"} {
			if found, ok := f.tree.Container(f.tree.Kubepods(), id); ok {
				f.Errorf("container %q was found at %s", id, found.path)
			}
		}
		if f.tree.Kubepods().Remove(ctx) == nil {
			f.Error("a QoS cgroup was removed")
		}
	})
}

func errorOf[T any](_ T, err error) error { return err }

func TestRaiseOutlastsSignals(t *testing.T) {
	isolate.NeedRoot(t)
	f := newFixture(t, Cgroupfs)
	pod := f.pod(units.Limits{Memory: mi})
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	thread := unix.Gettid()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	go func() {
		for ctx.Err() == nil {
			_ = unix.Tgkill(os.Getpid(), thread, unix.SIGURG)
			_ = unix.Nanosleep(&unix.Timespec{Nsec: 100_000}, nil)
		}
	}()
	for n := range int64(2000) {
		f.must(pod.RaiseMemory(ctx, (n+2)*mi))
	}
	f.wantLimit(pod, 2001*mi)
}

func TestSystemdKeepsTheValuesOverAReload(t *testing.T) {
	isolate.GuestOnly(t)
	f := newFixture(t, Systemd)
	pod := f.pod(units.Limits{Shares: 512, Quota: 50_000, Memory: 256 * mi})
	f.container(pod, 64*mi)
	f.must(pod.SetCPU(t.Context(), 2048, 25_500, 0))
	conn, err := f.tree.bus.connect()
	f.must(err)
	conn.Close() // as when the bus restarts
	f.lower(pod, 128*mi)

	conn, err = f.tree.bus.connect()
	f.must(err)
	f.must(pod.write("memory.max", "max"))
	f.must(pod.write("cpu.max", "max"))
	f.must(conn.ReloadContext(t.Context()))
	// Some releases write nothing at a reload, but all of a controller's values at its next change.
	f.must(conn.SetUnitPropertiesContext(t.Context(), path.Base(pod.path), true, property("MemoryLow", uint64(mi)), property("StartupCPUWeight", uint64(79))))
	f.eventually("systemd to write its values", func() bool { now := f.read(pod); return now.Memory != units.None && now.Quota != units.None })
	f.want(pod, Reading{79, 26_000, 100_000, 128 * mi})
}

func TestRescoreSparesAScoreOfOnesOwn(t *testing.T) {
	eachDriver(t, func(f fixture) {
		pod := f.pod(units.Limits{})
		scores := map[string]struct{ before, after int }{}
		for _, score := range []struct{ before, after int }{{990, 900}, {500, 500}} {
			_, w := f.container(pod, 64*mi)
			file := fmt.Sprintf("/proc/%d/oom_score_adj", w.pid)
			f.must(writeFile(file, strconv.Itoa(score.before)))
			scores[file] = score
		}
		f.must(pod.Rescore(990, 900))
		for file, score := range scores {
			if got, err := readFile(file); got != strconv.Itoa(score.after) {
				f.Errorf("a score of %d became %s (%v), want %d", score.before, got, err, score.after)
			}
		}
	})
}

func TestStats(t *testing.T) {
	near := func(got uint64, want int64) bool { return int64(got) > want-2*mi && int64(got) < want+6*mi }
	eachDriver(t, func(f fixture) {
		g, w := f.running(256 * mi)
		w.do(order{Verb: take, Size: 32 * mi})
		file := f.diskFile()
		// cached reads the statistics once they show the file, which is written again if the machine has dropped it.
		cached := func(of Cgroup) (s Stats) {
			f.eventually("the cache to be counted", func() bool {
				if f.memory(g).Usage < 48*mi {
					w.do(order{Verb: fill, Size: 16 * mi, Path: file})
				}
				var err error
				s, err = of.Stats()
				f.must(err)
				return s.Cache > uint64(14*mi) && f.memory(g).Usage >= 48*mi
			})
			return s
		}
		for _, g := range []Cgroup{g, g.pod()} {
			if s := cached(g); !near(s.Cache, 16*mi) || !near(s.RSS, 32*mi) || !near(s.Usage, 48*mi) || !near(s.WorkingSet, 32*mi) ||
				s.MemoryLimit != uint64(256*mi) || s.CPU <= 0 || s.PIDs == 0 || s.Swap != 0 {
				f.Errorf("%s has %+v", g.path, s)
			}
		}
		if s := cached(f.tree.Node()); s.Usage < uint64(48*mi) || s.CPU <= 0 || s.MemoryLimit != 0 {
			f.Errorf("the node has %+v", s)
		}
	})
}
