package cluster

import (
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
