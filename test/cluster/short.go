package cluster

import (
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/resizelet/resizelet/test/cluster/isolate"
)

// essential has the names of the tests that have called Essential.
var essential sync.Map

// Essential marks a test that cgroup v2 and systemd matter most to. With -short
// the guest runs no other, since each costs it dearly. Call it before New.
func Essential(t T) { essential.Store(t.Name(), true) }

func skipUnlessEssential(t T) {
	t.Helper()
	name, _, _ := strings.Cut(t.Name(), "/")
	if _, marked := essential.Load(name); !marked && isolate.InGuest() && testing.Short() {
		t.Skipf("runs in the guest without SHORT=1")
	}
}

// IfLong returns the programs only in a run of the long tests, for Options.Programs.
func IfLong(programs ...string) []string {
	if os.Getenv("LONG") == "" {
		return nil
	}
	return programs
}

// Long marks a test that takes minutes by nature, which only make test-long runs.
func Long(t T) {
	t.Helper()
	if !strings.HasPrefix(t.Name(), "TestLong") {
		t.Fatalf("make test-long finds a test by its name, which must start with TestLong")
	}
	if os.Getenv("LONG") == "" {
		t.Skipf("takes minutes: make test-long")
	}
}
