package units

import (
	"math"
	"testing"
)

func TestConversions(t *testing.T) {
	const gi = 1 << 30
	for _, c := range []struct {
		name      string
		got, want int64
	}{
		{"no request", Shares(0), 2},
		{"a request of 1m", Shares(1), 2},
		{"a request is rounded down", Shares(100), 102},
		{"a request of one CPU", Shares(1000), 1024},
		{"a huge request", Shares(math.MaxInt64), 262_144},

		{"no limit", Quota(0, 0), None},
		{"a limit of 5m", Quota(5, 0), 1000},
		{"a limit of 250m", Quota(250, 0), 25_000},
		{"another period", Quota(250, 20_000), 5000},
		{"a huge limit", Quota(math.MaxInt64, 0), 1<<44 - 1},

		{"the least weight", Weight(0), 1},
		{"the weight of one CPU", Weight(1024), 39},
		{"the greatest weight", Weight(math.MaxInt64), 10_000},

		{"the score without a request", int64(BurstableOOMScore(0, 8*gi)), 999},
		{"the score of a tiny request", int64(BurstableOOMScore(1, 8*gi)), 999},
		{"the score of a quarter", int64(BurstableOOMScore(2*gi, 8*gi)), 750},
		{"the score of nearly all", int64(BurstableOOMScore(8*gi-1, 8*gi)), 3},
		{"the score of more than all", int64(BurstableOOMScore(math.MaxInt64, 8*gi)), 3},
	} {
		if c.got != c.want {
			t.Errorf("%s: got %d, want %d", c.name, c.got, c.want)
		}
	}
}
