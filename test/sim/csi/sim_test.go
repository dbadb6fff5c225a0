package csi

import (
	"cmp"
	"os"
	"strconv"
	"strings"
	"testing"
)

func replay(seed uint64) (string, *violation) {
	var trace strings.Builder
	v := run(seed, noSabotage, &trace)
	return trace.String(), v
}

func TestSeeds(t *testing.T) {
	if text := os.Getenv("SEED"); text != "" {
		seed, err := strconv.ParseUint(text, 10, 64)
		if err != nil {
			t.Fatal(err)
		}
		trace, v := replay(seed)
		if t.Log("\n" + trace); v != nil {
			t.Fatal(v)
		}
		return
	}
	seeds, err := strconv.ParseUint(cmp.Or(os.Getenv("SEEDS"), "500"), 10, 64)
	if err != nil {
		t.Fatal(err)
	}
	for seed := range seeds {
		if v := run(seed, noSabotage, nil); v != nil {
			t.Fatalf("seed %d breaks %s\nFor its trace: SEED=%[1]d go test ./test/sim/csi -run TestSeeds -v", seed, v)
		}
	}
}

func TestASeedAlwaysRunsTheSame(t *testing.T) {
	for seed := range uint64(20) {
		first, _ := replay(seed)
		if again, _ := replay(seed); again != first {
			t.Fatalf("seed %d ran in two ways, so a failure could not be replayed", seed)
		}
	}
}

// Each of these bugs must be caught, and as a breach of the right invariant.
func TestChecksBite(t *testing.T) {
	for _, c := range []struct {
		name   string
		bug    sabotage
		breaks invariant
	}{
		{"a call that timed out gets no undo", trustsTimeouts, leavesNothing},
		{"a staging without a pod is forgotten", forgetsStagings, staysInUse},
		{"a write in flight drops the volume", trustsAStaleNode, staysInUse},
		{"nobody waits for attachment", skipsAttachment, inOrder},
		{"a second pod gets a ReadWriteOncePod volume", ignoresAccessMode, sharesRightly},
		{"calls overlap", answersEarly, oneCall},
		{"one driver's hang holds up all", sharesOneWorker, isolated},
		{"nothing is retried", neverWakes, converges},
		{"a pod starts on an empty directory", assumesMounted, servesPods},
	} {
		t.Run(c.name, func(t *testing.T) {
			const seeds = 5000
			for seed := range uint64(seeds) {
				if v := run(seed, c.bug, nil); v != nil && v.invariant == c.breaks {
					t.Logf("seed %d: %s", seed, v)
					return
				}
			}
			t.Errorf("%d seeds ran, and none broke %q", seeds, c.breaks)
		})
	}
}
