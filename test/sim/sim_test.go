package sim

import (
	"cmp"
	"hash/fnv"
	"os"
	"runtime"
	"runtime/debug"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
)

func TestMain(m *testing.M) {
	debug.SetGCPercent(1600) // a run makes much garbage and keeps almost nothing
	os.Exit(m.Run())
}

func setting(t *testing.T, name string, fallback uint64) uint64 {
	t.Helper()
	n, err := strconv.ParseUint(cmp.Or(os.Getenv(name), strconv.FormatUint(fallback, 10)), 10, 64)
	if err != nil {
		t.Fatalf("%s must be a whole number: %v", name, err)
	}
	return n
}

// replay runs a seed again, and returns its trace.
func replay(seed uint64) (string, *violation) {
	w := newWorld(seed, true)
	v := w.attempt(randomStory)
	return w.trace.String(), v
}

func TestSeeds(t *testing.T) {
	if os.Getenv("SEED") != "" {
		trace, v := replay(setting(t, "SEED", 0))
		if t.Log("\n" + trace); v != nil {
			t.Fatal(v)
		}
		return
	}
	first, count := setting(t, "FIRST_SEED", 1), setting(t, "SEEDS", 3000)
	const mostFailures = 20
	var taken, failures atomic.Uint64
	var workers sync.WaitGroup
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for n := taken.Add(1); n <= count && failures.Load() < mostFailures; n = taken.Add(1) {
				seed := first + n - 1
				v := newWorld(seed, false).attempt(randomStory)
				if v == nil {
					continue
				}
				t.Errorf("seed %d breaks %s", seed, v)
				if failures.Add(1) == 1 {
					trace, _ := replay(seed)
					t.Logf("For the whole trace: SEED=%d go test ./test/sim -run TestSeeds -v\nIt ends:\n%s", seed, tail(trace, 60))
				}
			}
		})
	}
	workers.Wait()
}

func tail(text string, n int) string {
	lines := strings.SplitAfter(text, "\n")
	return strings.Join(lines[max(len(lines)-n, 0):], "")
}

func TestASeedAlwaysRunsTheSame(t *testing.T) {
	for seed := range uint64(40) {
		first, _ := replay(seed)
		if again, _ := replay(seed); again != first {
			t.Fatalf("seed %d ran in two ways, so a failure could not be replayed", seed)
		}
	}
}

// TestDigest guards a change that should alter no behaviour: the digest that it
// prints must be the same before and after.
func TestDigest(t *testing.T) {
	digest := func(seeds uint64) (sum uint64) {
		for seed := range seeds {
			w := newWorld(seed+1, false)
			w.digest = fnv.New64a()
			if v := w.attempt(randomStory); v != nil {
				t.Fatalf("seed %d breaks %s", seed+1, v)
			}
			sum += w.digest.Sum64()
		}
		return sum
	}
	if first, again := digest(5), digest(5); first != again || first == digest(6) {
		t.Fatal("the digest does not follow the seeds")
	}
	seeds := setting(t, "DIGEST", 5)
	t.Logf("the digest of %d seeds is %016x", seeds, digest(seeds))
}
