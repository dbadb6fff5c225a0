package main

import (
	"slices"
	"testing"
)

func TestMemoryGoesBackOnceAfterEachBurst(t *testing.T) {
	for name, c := range map[string]struct {
		rates []uint64 // MiB in each period
		want  []int
	}{
		"idle":                      {rates: []uint64{2, 3, 0, 2}},
		"steady work":               {rates: []uint64{40, 30, 40, 30}},
		"a burst on a full node":    {rates: []uint64{5, 200, 90, 5, 5, 5}, want: []int{3}},
		"a burst on an empty node":  {rates: []uint64{0, 9, 0, 0}, want: []int{2}},
		"two bursts of other sizes": {rates: []uint64{200, 2, 20, 2}, want: []int{1, 3}},
	} {
		var (
			allocations allocationRate
			total       uint64
			got         []int
		)
		for i, rate := range c.rates {
			if total += rate << 20; allocations.burstEnded(total) {
				got = append(got, i)
			}
		}
		if !slices.Equal(got, c.want) {
			t.Errorf("%s: memory went back after the periods %v, want %v", name, got, c.want)
		}
	}
}
