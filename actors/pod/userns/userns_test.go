package userns

import (
	"context"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/actors/core/paths"
)

const unit = 1 << 16

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestRangesAreDistinctKeptAndFreed(t *testing.T) {
	a := &Allocator{Layout: paths.Layout{Root: t.TempDir()}, IDsPerPod: unit, Pool: func(context.Context) (Range, error) { return Range{0, 11 * unit}, nil }}
	must(t, write(a.file("larger"), Range{2 * unit, 2 * unit})) // from another idsPerPod
	must(t, write(a.file("root"), Range{0, unit}))
	if _, err := a.Acquire(t.Context(), "root"); err == nil {
		t.Error("a pod may have the node's root")
	}
	var got [8]Range
	var wg sync.WaitGroup
	for i := range got {
		wg.Go(func() { got[i], _ = a.Acquire(t.Context(), types.UID(fmt.Sprint(i))) })
	}
	wg.Wait()
	taken := map[uint32]bool{0: true, 2 * unit: true, 3 * unit: true}
	for i, ids := range got {
		again, err := a.Acquire(t.Context(), types.UID(fmt.Sprint(i)))
		if err != nil || again != ids || taken[ids.First] || ids.Length != unit {
			t.Errorf("pod %d got %v, and then %v, %v", i, ids, again, err)
		}
		taken[ids.First] = true
	}
	if ids, err := a.Acquire(t.Context(), "late"); err == nil {
		t.Errorf("a full pool gave %v", ids)
	}
	must(t, a.Release("5"))
	if ids, err := a.Acquire(t.Context(), "late"); ids != got[5] {
		t.Errorf("got %v, %v, want the freed %v", ids, err, got[5])
	}
}

func TestOnlyWholeAlignedRangesArePicked(t *testing.T) {
	for pool, want := range map[Range]uint32{
		{100_000, 2 * unit}:                     2 * unit,
		{100_000, unit}:                         0,
		{math.MaxUint32 - 2*unit + 1, 2 * unit}: math.MaxUint32 - 2*unit + 1,
		{math.MaxUint32 - unit + 1, unit}:       0,
	} {
		if got, _ := pick(pool, unit, nil); got.First != want {
			t.Errorf("%v gives %v, want %d", pool, got, want)
		}
	}
}

func TestSubordinateIDs(t *testing.T) {
	dir := t.TempDir()
	t.Setenv("PATH", dir)
	for script, want := range map[string]string{
		"echo '0: kubelet 65536 7208960'":                       "{65536 7208960} <nil>",
		"echo 0: kubelet 65536 $#":                              "differ",
		"echo '0: kubelet 65536 1'; echo '1: kubelet 131072 1'": "one range",
		"echo '0: kubelet 65536 4294967296'":                    "one range",
		"exit 1":                                                "cannot give them",
	} {
		must(t, os.WriteFile(filepath.Join(dir, "getsubids"), []byte("#!/bin/sh\n"+script), 0o755))
		if got := fmt.Sprintln(rangeOfOwner(t.Context())); !strings.Contains(got, want) {
			t.Errorf("%s gives %s, want %s", script, got, want)
		}
	}
}
