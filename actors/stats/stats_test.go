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
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/resizelet/resizelet/actors/podcache"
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
		expect := func(since time.Time, want int64, wait time.Duration) {
			t.Helper()
			began := time.Now()
			got := m.read(t.Context(), "volume", since, func(context.Context) (measurement, error) {
				time.Sleep(time.Duration(takes.Load()))
				return measurement{DiskUsage: DiskUsage{Bytes: walks.Add(1)}}, nil
			})
			if got.Bytes != want || time.Since(began) != wait {
				t.Fatalf("got walk %d after %s, want %d after %s", got.Bytes, time.Since(began), want, wait)
			}
		}
		var ever time.Time
		expect(ever, 1, 0)
		expect(ever, 1, 0)
		time.Sleep(time.Second)
		expect(time.Now(), 2, 0)
		time.Sleep(time.Minute)
		takes.Store(int64(time.Minute))
		expect(ever, 2, measureWait)
		expect(ever, 2, 0)

		// The walk under way began too early, so another follows it.
		since := time.Now()
		expect(since, 2, 0)
		takes.Store(0)
		time.Sleep(time.Minute)
		expect(since, 4, 0)
		expect(since, 4, 0)
	})
}

func TestALayerWithoutANewFigureIsStale(t *testing.T) {
	since := time.Unix(1000, 0)
	measured := func(at int64) *runtimeapi.ContainerStats {
		return &runtimeapi.ContainerStats{WritableLayer: &runtimeapi.FilesystemUsage{Timestamp: at}}
	}
	layers := map[string]*runtimeapi.ContainerStats{
		"new": measured(since.UnixNano() + 1), "old": measured(since.UnixNano() - 1), "never": measured(0), "bare": {},
	}
	for run, want := range map[podcache.ContainerInstance]Freshness{
		{ID: "new", Running: true}: Fresh, {ID: "old", Running: true}: Stale, {ID: "old"}: Stale,
		{ID: "never", Running: true}: Stale, {ID: "bare", Running: true}: Stale,
		{ID: "unlisted", Running: true}: Stale, {ID: "unlisted"}: Fresh, {}: Fresh,
	} {
		if _, got := layerOf(run, layers, since); got != want {
			t.Errorf("%+v has the freshness %d, want %d", run, got, want)
		}
	}
}

func TestAHungFilesystemHoldsUpNoReading(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var d diskReader
		var calls atomic.Int64
		answer := make(chan struct{})
		take := func() (DiskSignals, error) {
			n := calls.Add(1)
			<-answer
			return DiskSignals{NodeFSBytes: Availability{Capacity: n}}, nil
		}
		for range 3 {
			if got, err := d.read(take); !errors.Is(err, errSlowDisk) || got != (DiskSignals{}) || calls.Load() != 1 {
				t.Fatalf("got %+v, %v after %d calls", got, err, calls.Load())
			}
		}
		close(answer)
		for want := range int64(2) {
			if got, err := d.read(take); err != nil || got.NodeFSBytes.Capacity != want+1 {
				t.Errorf("got %+v, %v; want reading %d", got, err, want+1)
			}
		}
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
