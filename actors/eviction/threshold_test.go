package eviction

import (
	"strings"
	"testing"
	"time"

	"github.com/resizelet/resizelet/actors/stats"
)

func TestBadSettingsAreNamed(t *testing.T) {
	for want, in := range map[string][4]settings{
		`evictionHard: unknown signal "memory.free"`:                       {{"memory.free": "1Gi"}},
		`evictionHard: memory.available: "lots"`:                           {memoryAt("lots")},
		`evictionHard: memory.available: "-1Mi"`:                           {memoryAt("-1Mi")},
		`evictionHard: memory.available: "101%"`:                           {memoryAt("101%")},
		`evictionHard: memory.available: "NaN%"`:                           {memoryAt("NaN%")},
		`evictionSoft: memory.available needs an entry in evictionSoftGra`: {nil, memoryAt("1Gi")},
		`evictionSoftGracePeriod: memory.available: "30"`:                  {nil, memoryAt("1Gi"), memoryAt("30")},
		`evictionMinimumReclaim: memory.available: ""`:                     {3: memoryAt("")},
	} {
		if _, err := ParseThresholds(in[0], in[1], in[2], in[3]); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestThresholdsCanBeSwitchedOff(t *testing.T) {
	got, err := ParseThresholds(settings{"nodefs.available": "0%", "imagefs.available": "100%", "containerfs.available": "5%"}, nil, nil, nil)
	if len(got) != 0 || err != nil {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestAThresholdIsMetUntilTheMinimumIsReclaimed(t *testing.T) {
	thresholds, err := ParseThresholds(memoryAt("100"), nil, nil, memoryAt("5%"))
	if err != nil {
		t.Fatal(err)
	}
	g, now := newThresholdTracker(thresholds, 0), time.Unix(1, 0)
	for i, step := range []struct {
		available int64
		short     bool
	}{{120, false}, {100, false}, {99, true}, {149, true}, {150, false}, {120, false}} {
		now = now.Add(monitorPeriod)
		under, short := g.read(stats.Signals{PodsMemory: stats.Availability{Available: step.available, Capacity: 1000}}, now)
		if (len(short) == 1) != step.short || len(under) != len(short) {
			t.Errorf("reading %d, of %d: %v, %+v", i, step.available, under, short)
		}
	}
}

func TestOnlyWhatIsOnTheShortFilesystemCounts(t *testing.T) {
	storage := stats.Storage{
		Files:      stats.DiskUsage{Bytes: 1, Inodes: 2},
		Containers: map[string]stats.ContainerStorage{"main": {Layer: stats.DiskUsage{Bytes: 10, Inodes: 20}, Logs: stats.DiskUsage{Bytes: 100, Inodes: 200}}},
		Volumes: map[string]stats.VolumeStorage{
			"scratch": {DiskUsage: stats.DiskUsage{Bytes: 1000, Inodes: 2000}, Ephemeral: true},
			"claim":   {DiskUsage: stats.DiskUsage{Bytes: 10000, Inodes: 20000}},
		},
	}
	for _, c := range []struct {
		signal   signal
		separate bool
		want     int64
	}{
		{nodeFSBytes, false, 1111}, {imageFSBytes, false, 1111}, {nodeFSInodes, false, 2222},
		{nodeFSBytes, true, 1101}, {imageFSBytes, true, 10}, {imageFSInodes, true, 20},
	} {
		if got := onDisk(newPod("a", 0, nil), c.signal, storage, c.separate).used; got != c.want {
			t.Errorf("%+v: got %d", c, got)
		}
	}
}
