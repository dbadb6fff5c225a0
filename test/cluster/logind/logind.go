// Package logind stands in for systemd's, on a real bus of the test's own, since the
// host must not shut down. It needs dbus-daemon in cluster.Options.Programs.
// test/e2e/install has the real one.
package logind

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/godbus/dbus/v5"

	"github.com/resizelet/resizelet/test/cluster"
)

const (
	logindPath    = "/org/freedesktop/login1"
	logindManager = "org.freedesktop.login1.Manager"
	logindDropIns = "/run/systemd/logind.conf.d"

	busConfig = `<busconfig><listen>%s</listen><auth>EXTERNAL</auth>
		<policy context="default"><allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/></policy></busconfig>`
)

// Logind is the service and its bus.
type Logind struct {
	e       *cluster.Env
	address string
	daemon  *exec.Cmd
	bus     *dbus.Conn

	mu        sync.Mutex
	preparing bool
	delay     time.Duration
	locks     int
	// handedOut are this side's copies of the locks, which must be closed for a release to show.
	handedOut []*os.File
}

// New returns one that has yet to start.
func New(t *testing.T, e *cluster.Env, delay time.Duration) *Logind {
	// A socket's path must be short.
	l := &Logind{e: e, address: "unix:path=/run/" + e.Namespace + ".bus", delay: delay}
	t.Cleanup(func() {
		l.Stop()
		e.Must(os.RemoveAll(logindDropIns))
	})
	return l
}

func (l *Logind) Env() []string { return []string{"DBUS_SYSTEM_BUS_ADDRESS=" + l.address} }

func (l *Logind) Start() {
	l.daemon = exec.Command("dbus-daemon", "--nofork", "--config-file", l.e.WriteFile("bus.conf", fmt.Appendf(nil, busConfig, l.address)))
	l.e.Must(l.daemon.Start())
	l.e.Eventually("the bus", func() (err error) {
		l.bus, err = dbus.Connect(l.address)
		return err
	})
	l.e.Must(l.bus.ExportMethodTable(map[string]any{"Inhibit": l.inhibit}, logindPath, logindManager))
	l.e.Must(l.bus.ExportMethodTable(map[string]any{"Get": l.get}, logindPath, "org.freedesktop.DBus.Properties"))
	l.e.Must(l.bus.ExportMethodTable(map[string]any{"KillUnit": l.reload}, "/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager"))
	for _, name := range []string{"org.freedesktop.systemd1", "org.freedesktop.login1"} {
		_, err := l.bus.RequestName(name, 0)
		l.e.Must(err)
	}
}

func (l *Logind) Stop() {
	if l.daemon != nil {
		l.e.Must(l.daemon.Process.Kill())
		_ = l.daemon.Wait() // it was killed
		l.daemon = nil
	}
}

func (l *Logind) inhibit(what, _, _, mode string) (dbus.UnixFD, *dbus.Error) {
	if what != "shutdown" || mode != "delay" {
		return 0, dbus.MakeFailedError(fmt.Errorf("a %s lock on %s", mode, what))
	}
	r, w, err := os.Pipe()
	if err != nil {
		return 0, dbus.MakeFailedError(err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.locks, l.handedOut = l.locks+1, append(l.handedOut, w)
	go func() {
		_, _ = io.Copy(io.Discard, r) // until every copy is closed
		_ = r.Close()
		l.mu.Lock()
		defer l.mu.Unlock()
		l.locks--
	}()
	return dbus.UnixFD(w.Fd()), nil
}

func (l *Logind) get(_, name string) (dbus.Variant, *dbus.Error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if name == "PreparingForShutdown" {
		return dbus.MakeVariant(l.preparing), nil
	}
	return dbus.MakeVariant(uint64(l.delay.Microseconds())), nil
}

func (l *Logind) reload(string, string, int32) *dbus.Error {
	l.mu.Lock()
	defer l.mu.Unlock()
	files, _ := filepath.Glob(logindDropIns + "/*.conf")
	for _, file := range files {
		text, _ := os.ReadFile(file)
		if found := regexp.MustCompile(`(?m)^\[Login\]\nInhibitDelayMaxSec=(\d+)$`).FindSubmatch(text); found != nil {
			seconds, _ := strconv.Atoi(string(found[1]))
			l.delay = time.Duration(seconds) * time.Second
		}
	}
	return nil
}

// Await waits until a shutdown would be delayed by at least this much, or with 0 not at all.
func (l *Logind) Await(delay time.Duration) {
	l.e.Eventually(fmt.Sprint("logind to wait for ", delay), func() error {
		l.mu.Lock()
		defer l.mu.Unlock()
		if (l.locks > 0) != (delay > 0) || l.delay < delay {
			return fmt.Errorf("it has %d locks, and a delay of %s", l.locks, l.delay)
		}
		return nil
	})
}

// Prepare begins a shutdown, or cancels it.
func (l *Logind) Prepare(preparing bool) {
	l.mu.Lock()
	l.preparing = preparing
	l.mu.Unlock()
	l.e.Must(l.bus.Emit(logindPath, logindManager+".PrepareForShutdown", preparing))
}

// AwaitRelease waits until the agent lets a shutdown go on.
func (l *Logind) AwaitRelease() {
	l.mu.Lock()
	for _, w := range l.handedOut {
		l.e.Must(w.Close())
	}
	l.handedOut = nil
	l.mu.Unlock()
	l.Await(0)
}
