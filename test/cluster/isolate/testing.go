package isolate

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"testing"
)

// GuestVar is set for a program that runs in the emulated guest.
const GuestVar = "RESIZELET_IN_GUEST"

// InGuest reports whether this is the emulated guest, which has cgroup v2 and
// systemd and is thrown away whole.
func InGuest() bool { return os.Getenv(GuestVar) != "" }

// Main is the TestMain of a package whose tests mount things or create cgroups.
// As root they run inside the namespaces. Those that need root call NeedRoot,
// and the others run without it too. In the guest they run beside its systemd.
func Main(m *testing.M) {
	if os.Geteuid() == 0 && !InGuest() {
		Enter(nil)
	}
	os.Exit(m.Run())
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
	if err := noteLeftOut(t.Name(), why); err != nil {
		t.Fatal(err)
	}
	t.Skip(why)
}

func noteLeftOut(test, why string) error {
	path := os.Getenv("RESIZELET_LEFT_OUT")
	if path == "" {
		return nil
	}
	list, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	if _, err := fmt.Fprintf(list, "%s %s: %s\n", filepath.Base(os.Args[0]), test, why); err != nil {
		_ = list.Close()
		return err
	}
	return list.Close()
}
