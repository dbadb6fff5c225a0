package cgroup

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"
)

func (f fixture) frozen(g Cgroup) bool {
	f.Helper()
	state, err := readAs(g, "cgroup.events", parseKeyed)
	f.must(err)
	return state["frozen"] == 1
}

// The gap between check and write is closed however long it is, so this test
// makes it long.
func TestNothingGrowsBetweenCheckAndWrite(t *testing.T) {
	onV2(t, func(f fixture) {
		g, w := f.running(256 * mi)
		w.do(order{Verb: burst, Size: 64 * mi, Path: g.file(g.limitFile())})
		const gap = 20 * time.Millisecond
		for range 20 {
			f.eventually("a burst", func() bool { return f.memory(g).Usage > 8*mi })
			stall, err := g.whileStill(f.Context(), func() error {
				before := f.memory(g).Usage
				time.Sleep(gap)
				// A page fault under way may still charge its batch of 64 pages.
				if after := f.memory(g).Usage; after > before+64*int64(os.Getpagesize()) {
					f.Errorf("usage rose from %d to %d", before, after)
				}
				f.wantFile(g, freezeFile, "0") // or the runtime would refuse an exec
				return nil
			})
			if errors.Is(err, errAgain) {
				continue
			}
			f.must(err)
			if stall < gap {
				f.Errorf("a stall of %s or more was reported as %s", gap, stall)
			}
		}
		f.wantUnharmed(g, w)
	})
}

// The freezer does not interrupt a system call that allocates.
func TestAllocationInOneSystemCallIsNoticed(t *testing.T) {
	onV2(t, func(f fixture) {
		g, w := f.running(512 * mi)
		w.do(order{Verb: populate, Size: 256 * mi})
		f.eventually("a write to be put off", func() bool {
			_, err := g.whileStill(f.Context(), func() error { return nil })
			return errors.Is(err, errAgain)
		})
		f.wantUnharmed(g, w)
	})
}

func TestRecoverAfterDeathInMidShrink(t *testing.T) {
	onV2(t, func(f fixture) {
		g, w := f.running(256 * mi)
		paused, _ := f.running(256 * mi)
		f.must(paused.pod().write(freezeFile, "1")) // by someone else

		daemon := f.start()
		daemon.do(order{Verb: halt, Path: g.path, Size: 64 * mi, Options: f.options})
		daemon.kill()
		f.eventually("the group to be frozen", func() bool { return f.frozen(g) })
		f.wantFile(g, fenceFile, "67108864")

		f.must(Recover(f.options.StateDir))
		f.wantUnharmed(g, w)
		f.wantLimit(g, 256*mi)
		f.wantFile(paused.pod(), freezeFile, "1")
	})
}

func TestShrinkLeavesAPausedPodPaused(t *testing.T) {
	onV2(t, func(f fixture) {
		g, _ := f.running(256 * mi)
		f.must(g.pod().write(freezeFile, "1"))
		f.lower(g, 64*mi)
		f.wantFile(g.pod(), freezeFile, "1")
	})
}

func TestWorkloadDiesWhileFrozen(t *testing.T) {
	onV2(t, func(f fixture) {
		g, w := f.running(256 * mi)
		sibling, other := f.container(g.pod(), 64*mi)
		_, err := g.whileStill(f.Context(), func() error {
			w.kill()
			f.must(ignoreVanished(os.Remove(g.dir(memory))))
			return g.writeNumber(g.limitFile(), 64*mi)
		})
		if !errors.Is(err, ErrGone) {
			f.Errorf("got %v, want ErrGone", err)
		}
		f.wantUnharmed(sibling, other)
	})
}

func TestRecoverDiscardsWhatItCannotUse(t *testing.T) {
	f := fixture{T: t, options: Options{StateDir: t.TempDir()}}
	f.must(Recover(f.options.StateDir)) // no shrink has ever run

	outside := filepath.Join(t.TempDir(), freezeFile)
	f.must(os.WriteFile(outside, []byte("1"), 0o600))
	dir := filepath.Join(f.options.StateDir, markerDir)
	f.must(os.Mkdir(dir, 0o700))
	for name, content := range map[string]string{
		"empty":     "",
		"cut-short": `{"file":"/sys/fs/cgr`,
		"gone":      `{"file":"/sys/fs/cgroup/` + unique("absent") + `/cgroup.freeze","value":"0"}`,
		"outside":   `{"file":"/sys/fs/cgroup/../../..` + outside + `","value":"0"}`,
	} {
		f.must(os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	f.must(Recover(f.options.StateDir))
	if left := f.markers(); len(left) > 0 {
		t.Errorf("markers are left: %v", left)
	}
	if got, _ := readFile(outside); got != "1" {
		t.Errorf("a file outside the cgroups was changed to %q", got)
	}
}
