package shutdown

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/godbus/dbus/v5"

	"github.com/resizelet/resizelet/actors/core/backoff"
)

const (
	logindName    = "org.freedesktop.login1"
	logindPath    = "/org/freedesktop/login1"
	logindManager = logindName + ".Manager"

	callTimeout = 25 * time.Second

	// delayFile goes with the next boot. Its name sorts after that of unattended-upgrades'
	// file, which sets 30 s on Ubuntu.
	delayFile = "/run/systemd/logind.conf.d/zz-resizelet.conf"
)

// logind is one connection to it. go-systemd's login1 can neither read a property nor
// give up on a call.
type logind struct {
	bus *dbus.Conn
	// changed fires when logind has something to say or has been restarted, and closes with the
	// connection. Any user can send such a signal, so only logind's properties are believed.
	changed chan *dbus.Signal
}

func connect(ctx context.Context) (*logind, error) {
	bus, err := dbus.ConnectSystemBus(dbus.WithContext(ctx))
	if err != nil {
		return nil, fmt.Errorf("connect to the system bus: %w", err)
	}
	l := &logind{bus: bus, changed: make(chan *dbus.Signal, 8)}
	bus.Signal(l.changed)
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if err := errors.Join(
		bus.AddMatchSignalContext(ctx, dbus.WithMatchSender(logindName), dbus.WithMatchMember("PrepareForShutdown")),
		bus.AddMatchSignalContext(ctx, dbus.WithMatchSender("org.freedesktop.DBus"), dbus.WithMatchMember("NameOwnerChanged"), dbus.WithMatchArg(0, logindName)),
	); err != nil {
		l.close()
		return nil, fmt.Errorf("subscribe to logind's signals: %w", err)
	}
	return l, nil
}

func (l *logind) close() { _ = l.bus.Close() } // no call is in flight

func property[T bool | uint64](ctx context.Context, l *logind, name string) (value T, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	call := l.bus.Object(logindName, logindPath).CallWithContext(ctx, "org.freedesktop.DBus.Properties.Get", 0, logindManager, name)
	if err := call.Store(&value); err != nil {
		return value, fmt.Errorf("ask logind for %s: %w", name, err)
	}
	return value, nil
}

func (l *logind) preparing(ctx context.Context) (bool, error) {
	return property[bool](ctx, l, "PreparingForShutdown")
}

// maxDelay is how long logind waits for a lock. It may be for ever.
func (l *logind) maxDelay(ctx context.Context) (time.Duration, error) {
	micros, err := property[uint64](ctx, l, "InhibitDelayMaxUSec")
	return time.Duration(min(micros, math.MaxInt64/2000)) * time.Microsecond, err
}

// inhibit returns a lock that delays a shutdown until it is closed. It outlasts the connection.
func (l *logind) inhibit(ctx context.Context) (*os.File, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	var fd dbus.UnixFD
	call := l.bus.Object(logindName, logindPath).CallWithContext(ctx, logindManager+".Inhibit", 0, "shutdown", "resizelet", "Pods need time to stop", "delay")
	if err := call.Store(&fd); err != nil {
		return nil, fmt.Errorf("take logind's delay lock: %w", err)
	}
	return os.NewFile(uintptr(fd), "logind's delay lock"), nil
}

// raiseDelay makes logind wait for at least this long. It never lowers the delay.
func (l *logind) raiseDelay(ctx context.Context, needed time.Duration) error {
	granted, err := l.maxDelay(ctx)
	if err != nil || granted >= needed {
		return err
	}
	text := fmt.Appendf(nil, "# Written by resizelet, for its shutdown grace periods.\n[Login]\nInhibitDelayMaxSec=%.0f\n", math.Ceil(needed.Seconds()))
	if err := errors.Join(os.MkdirAll(filepath.Dir(delayFile), 0o755), os.WriteFile(delayFile, text, 0o644)); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	systemd := l.bus.Object("org.freedesktop.systemd1", "/org/freedesktop/systemd1")
	if err := systemd.CallWithContext(ctx, "org.freedesktop.systemd1.Manager.KillUnit", 0, "systemd-logind.service", "main", int32(syscall.SIGHUP)).Err; err != nil {
		return fmt.Errorf("have logind read its configuration: %w", err)
	}
	// It may answer a call or two before it takes the signal.
	for range 10 {
		if granted, err = l.maxDelay(ctx); err != nil || granted >= needed {
			return err
		}
		backoff.Sleep(ctx, 50*time.Millisecond)
	}
	return fmt.Errorf("another file overrides %s, and InhibitDelayMaxSec is still %s", delayFile, granted)
}
