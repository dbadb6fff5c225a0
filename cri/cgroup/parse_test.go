package cgroup

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/resizelet/resizelet/cri/cgroup/units"
)

func TestParseNumber(t *testing.T) {
	for text, want := range map[string]int64{
		"0": 0, "4096": 4096, "max": units.None, "-1": units.None, "9223372036854771712": units.None, "18446744073709551615": units.None,
	} {
		if got, err := parseNumber(text); got != want || err != nil {
			t.Errorf("%q gave %d (%v), want %d", text, got, err, want)
		}
	}
	for _, text := range []string{"", "-2", "1.5", "1 2", "64M", "18446744073709551616"} {
		if got, err := parseNumber(text); err == nil {
			t.Errorf("%q gave %d", text, got)
		}
	}
}

func TestSplitUsage(t *testing.T) {
	for _, c := range []struct {
		name, stat string
		unified    bool
		want       Memory
	}{
		{"v1 counts the children", "active_anon 1\ntotal_active_anon 10\ntotal_inactive_anon 20\ntotal_unevictable 40\ntotal_cache 900\ntotal_dirty 3\ntotal_writeback 4",
			false, Memory{Unreclaimable: 70, dirty: 7}},
		{"v2", "active_anon 10\ninactive_anon 20\nunevictable 40\nfile 900\nkernel 500\nslab_reclaimable 400\npagetables 60\nsock 5\nfile_dirty 3",
			true, Memory{Unreclaimable: 175, dirty: 3}},
		{"v2 before Linux 5.18", "active_anon 10\ninactive_anon 20\nunevictable 40\nslab_reclaimable 400\nslab_unreclaimable 8\npagetables 60\nkernel_stack 2",
			true, Memory{Unreclaimable: 140}},
	} {
		stat, err := parseKeyed(c.stat)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := splitUsage(stat, c.unified); got != c.want || err != nil {
			t.Errorf("%s: got %+v (%v), want %+v", c.name, got, err, c.want)
		}
	}
	if got, err := splitUsage(map[string]int64{"anon": 1 << 30}, true); err == nil {
		t.Errorf("statistics without the lists gave %+v, which would let any shrink through", got)
	}
}

func TestQuotaForSystemdIsRoundedUp(t *testing.T) {
	for b, want := range map[bandwidth]int64{
		{units.None, 100_000}: units.None, {1000, 100_000}: 10_000, {25_500, 100_000}: 260_000, {100_000, 50_000}: 2_000_000,
	} {
		if got := quotaPerSecond(b.quota, b.period); got != want {
			t.Errorf("%+v gave %d, want %d", b, got, want)
		}
	}
}

func FuzzParseBandwidth(f *testing.F) {
	for _, seed := range []string{"max 100000", "50000 100000", "1000", "1 0", "1 max"} {
		f.Add(seed)
	}
	v2 := Cgroup{tree: &Tree{unified: true}}
	f.Fuzz(func(t *testing.T, text string) {
		b, err := parseBandwidth(text)
		if err != nil {
			return
		}
		again, err := parseBandwidth(fmt.Sprintf("%s %d", v2.format("cpu.max", b.quota), b.period))
		if b.period <= 0 || b.quota < units.None || again != b || err != nil {
			t.Errorf("%q gave %+v, which reads back as %+v (%v)", text, b, again, err)
		}
	})
}

func FuzzMemoryStat(f *testing.F) {
	const huge = "4611686018427387903"
	f.Add("active_anon 1\ninactive_anon 2\nunevictable 3\nkernel 9\nslab_reclaimable 4\n", true)
	f.Add("total_active_anon 1\ntotal_inactive_anon 2\ntotal_unevictable 3\nhierarchical_memory_limit 9223372036854771712", false)
	f.Add("active_anon max\ninactive_anon 0\nunevictable 0", true)
	f.Add("active_anon "+huge+"\ninactive_anon "+huge+"\nunevictable "+huge, true)
	f.Fuzz(func(t *testing.T, text string, unified bool) {
		stat, err := parseKeyed(text)
		if err != nil {
			return
		}
		var lines strings.Builder
		for key, n := range stat {
			fmt.Fprintf(&lines, "%s %d\n", key, n)
		}
		if again, err := parseKeyed(lines.String()); !maps.Equal(again, stat) || err != nil {
			t.Errorf("%q gave %v, which reads back as %v (%v)", text, stat, again, err)
		}
		// A negative figure would fit under any limit.
		if m, err := splitUsage(stat, unified); err == nil && (m.Unreclaimable < 0 || m.dirty < 0) {
			t.Errorf("%q gave %+v", text, m)
		}
	})
}

func FuzzParsePIDs(f *testing.F) {
	for _, seed := range []string{"", "1\n22\n", "0\n7", "-1", "4294967295"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		// A signal to any of these would reach a whole cgroup of processes.
		if pids, _ := parsePIDs(text); slices.ContainsFunc(pids, func(pid int) bool { return int32(pid) <= 0 }) {
			t.Errorf("%q gave %v", text, pids)
		}
	})
}

func TestParsePressure(t *testing.T) {
	const first = "some avg10=1.50 avg60=0.25 avg300=0.00 total=7"
	some := Stall{Total: 7 * time.Microsecond, Avg10: 1.5, Avg60: 0.25}
	for text, want := range map[string]Pressure{
		first: {Some: some},
		first + "\nfull avg10=0.00 avg60=0.00 avg300=100.00 total=2": {Some: some, Full: Stall{Total: 2 * time.Microsecond, Avg300: 100}},
	} {
		if got, err := parsePressure(text); err != nil || *got != want {
			t.Errorf("%q gave %+v, %v", text, got, err)
		}
	}
	if got, err := parsePressure("some total=7"); err == nil {
		t.Errorf("half a line gave %+v", got)
	}
}
