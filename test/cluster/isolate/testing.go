package isolate

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/resizelet/resizelet/test/guest"
)

// InGuest reports whether this is the emulated guest, which has cgroup v2 and
// systemd and is thrown away whole.
func InGuest() bool { return guest.Inside() }

// Main is the TestMain of a package whose tests mount things or create cgroups.
// As root they run inside the namespaces. Those that need root call NeedRoot,
// and the others run without it too. With GUEST=1 they run in the guest, beside
// its systemd.
func Main(m *testing.M) {
	RelayToGuest()
	// A fuzzing worker is in its parent's namespaces already, and a second copy would lack its pipes.
	if os.Geteuid() == 0 && !InGuest() && !slices.Contains(os.Args, "-test.fuzzworker") {
		Enter(nil)
	}
	os.Exit(m.Run())
}

// RelayToGuest returns at once unless GUEST=1 is set. Then it runs this test
// binary in the guest, and exits with its status.
func RelayToGuest() {
	if !guest.Wanted() {
		return
	}
	if !guest.Shared() {
		Enter(func(string) error { return guest.Prepare() })
	}
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Minute)
	machine, err := guest.Boot(ctx, "/var/log/console.log", guest.TwoCPUs)
	cancel()
	if err != nil {
		exit(1, err)
	}
	exit(machine.RunSelf(context.Background()))
}

// NeedRoot leaves the test out unless it runs as root.
func NeedRoot(t testing.TB) {
	t.Helper()
	if os.Geteuid() != 0 {
		LeaveOut(t, "needs root")
	}
}

// GuestOnly marks a test that needs systemd or cgroup v2. It is `make
// test-guest` that runs it, so elsewhere it does not count as left out.
func GuestOnly(t testing.TB) {
	t.Helper()
	if !InGuest() {
		t.Skip("runs in the guest: make test-guest")
	}
}

// LeaveOut skips a test that this machine cannot run, and notes it for the
// summary of `make test`. In CI the test fails instead.
func LeaveOut(t testing.TB, why string) {
	t.Helper()
	if ci, _ := strconv.ParseBool(os.Getenv("CI")); ci {
		t.Fatalf("CI leaves nothing out, but this test %s", why)
	}
	if err := noteLeftOut(why); err != nil {
		t.Fatal(err)
	}
	t.Skip(why)
}

func noteLeftOut(why string) error {
	path := os.Getenv("RESIZELET_LEFT_OUT")
	if path == "" {
		return nil
	}
	list, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	if _, err := fmt.Fprintf(list, "in %s: %s\n", strings.TrimSuffix(filepath.Base(os.Args[0]), ".test"), why); err != nil {
		_ = list.Close()
		return err
	}
	return list.Close()
}
