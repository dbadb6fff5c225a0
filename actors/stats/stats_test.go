package stats

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"

	"github.com/resizelet/resizelet/cri/cgroup"
	"github.com/resizelet/resizelet/test/cluster/isolate"
)

func TestMain(m *testing.M) { isolate.Main(m) }

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func TestWalkCountsEachBlockOfTheTreeOnce(t *testing.T) {
	isolate.NeedRoot(t)
	const mi = 1 << 20
	tree, outside := t.TempDir(), t.TempDir()
	must(t,
		os.WriteFile(outside+"/file", make([]byte, 4*mi), 0o600),
		os.WriteFile(tree+"/file", make([]byte, mi), 0o600),
		os.Link(tree+"/file", tree+"/alias"),
		os.WriteFile(tree+"/sparse", nil, 0o600), os.Truncate(tree+"/sparse", 100*mi),
		os.Symlink(outside, tree+"/link"),
		unix.Mkfifo(tree+"/pipe", 0o600),
		os.Mkdir(tree+"/mount", 0o700), unix.Mount(outside, tree+"/mount", "", unix.MS_BIND, ""),
	)
	defer func() { must(t, unix.Unmount(tree+"/mount", 0)) }()
	got, err := walk(t.Context(), tree)
	if err != nil || got.Inodes != 5 || got.Bytes < mi || got.Bytes > mi+mi/8 {
		t.Errorf("got %+v, %v; want about 1 MiB in 5 inodes", got, err)
	}
	if got, err := walk(t.Context(), tree+"/absent"); err != nil || got != (DiskUsage{}) {
		t.Errorf("an absent folder gives %+v, %v", got, err)
	}
}

func TestWalkStopsAtItsDepth(t *testing.T) {
	tree := t.TempDir()
	must(t, os.MkdirAll(filepath.Join(tree, strings.Repeat("d/", maxDepth+10)), 0o700))
	if got, err := walk(t.Context(), tree); !errors.Is(err, errTooDeep) || got.Inodes != maxDepth+1 {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestMeterCachesAndOutwaitsNoHungVolume(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := meter{period: time.Minute, log: slog.New(slog.DiscardHandler), byPath: map[string]*metered{}}
		var walks, takes atomic.Int64
		expect := func(freshness Freshness, want int64, wait time.Duration) {
			t.Helper()
			began := time.Now()
			got := m.read(t.Context(), "volume", freshness, func(context.Context) (measurement, error) {
				time.Sleep(time.Duration(takes.Load()))
				return measurement{DiskUsage: DiskUsage{Bytes: walks.Add(1)}}, nil
			})
			if got.Bytes != want || time.Since(began) != wait {
				t.Fatalf("got walk %d after %s, want %d after %s", got.Bytes, time.Since(began), want, wait)
			}
		}
		expect(Recent, 1, 0)
		expect(Recent, 1, 0)
		expect(Fresh, 2, 0)
		time.Sleep(time.Minute)
		takes.Store(int64(time.Minute))
		expect(Recent, 2, patience)
		expect(Recent, 2, 0)
		expect(Fresh, 3, time.Minute-patience)
	})
}

func TestRates(t *testing.T) {
	var r rates
	started := time.Unix(1000, 0)
	for _, step := range []struct {
		why     string
		at, cpu time.Duration
		want    uint64
	}{
		{"since the start", 10 * time.Second, 5 * time.Second, 0.5e9},
		{"too soon for a new figure", 10*time.Second + time.Millisecond, 5*time.Second + 4*time.Millisecond, 0.5e9},
		{"since the previous reading", 12 * time.Second, 9 * time.Second, 2e9},
		{"the counter began again", 20 * time.Second, 2 * time.Second, 0.1e9},
	} {
		if got := r.nanoCores(Counters{ID: "a", At: started.Add(step.at), Stats: cgroup.Stats{CPU: step.cpu}}, started); got != step.want {
			t.Errorf("%s: got %d, want %d", step.why, got, step.want)
		}
	}
	if r.nanoCores(Counters{ID: "b", At: started.Add(time.Hour)}, started); len(r.byID) != 1 {
		t.Errorf("a cgroup that has gone is remembered: %v", r.byID)
	}
}
