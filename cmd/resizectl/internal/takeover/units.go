package takeover

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	sd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"
)

// unit is what a takeover needs to know of a service.
type unit struct {
	loaded, enabled, active bool
	guarded                 bool // it has the package's drop-in
	status                  string
	restarts                int
}

// manager is systemd.
type manager interface {
	describe(ctx context.Context, name string) (unit, error)
	reload(ctx context.Context) error
	// check returns the exit status of the unit's command line with one more flag.
	check(ctx context.Context, flag string) (int, error)
	start(ctx context.Context, name string) error
	startAndWait(ctx context.Context, name string) error
	enable(ctx context.Context, name string) error
	disableAndStop(ctx context.Context, name string) error
	// unlabel runs `resizelet --unlabel-node`.
	unlabel(ctx context.Context) error
}

// machine reads over D-Bus, where values keep their types, and acts through
// systemctl, whose messages an operator knows.
type machine struct {
	bus *sd.Conn
	out io.Writer
}

func connect(out io.Writer) (*machine, error) {
	if os.Geteuid() != 0 {
		return nil, errors.New("only root can change the node's agent")
	}
	bus, err := sd.NewWithContext(context.Background()) // the context is the connection's life
	if err != nil {
		return nil, fmt.Errorf("reach systemd: %w", err)
	}
	return &machine{bus, out}, nil
}

func (m *machine) describe(ctx context.Context, name string) (unit, error) {
	p, err := m.bus.GetAllPropertiesContext(ctx, name)
	if err != nil {
		return unit{}, fmt.Errorf("ask systemd about %s: %w", name, err)
	}
	dropIns, _ := p["DropInPaths"].([]string)
	status, _ := p["StatusText"].(string)
	restarts, _ := p["NRestarts"].(uint32)
	return unit{
		loaded: p["LoadState"] == "loaded", enabled: p["UnitFileState"] == "enabled", active: p["ActiveState"] == "active",
		guarded: slices.ContainsFunc(dropIns, func(path string) bool { return filepath.Base(path) == dropIn }),
		status:  status, restarts: int(restarts),
	}, nil
}

func (m *machine) reload(ctx context.Context) error { return systemctl(ctx, "daemon-reload") }

func (m *machine) start(ctx context.Context, name string) error {
	return systemctl(ctx, "start", "--no-block", name)
}

func (m *machine) startAndWait(ctx context.Context, name string) error {
	return systemctl(ctx, "start", name)
}

func (m *machine) enable(ctx context.Context, name string) error {
	return systemctl(ctx, "enable", name)
}

func (m *machine) disableAndStop(ctx context.Context, name string) error {
	if err := systemctl(ctx, "disable", "--now", name); err != nil {
		return err
	}
	// A unit that is stopped as it fails would keep the machine "degraded". One that
	// stopped cleanly may have been unloaded, which is the only error.
	_ = systemctl(ctx, "reset-failed", name)
	return nil
}

func (m *machine) unlabel(ctx context.Context) error {
	return run(ctx, "/usr/bin/resizelet", "--unlabel-node")
}

func systemctl(ctx context.Context, args ...string) error { return run(ctx, "systemctl", args...) }

func run(ctx context.Context, program string, args ...string) error {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // Ctrl-C is for ctx to pass on
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s %s: %w: %s", program, strings.Join(args, " "), err, bytes.TrimSpace(out))
	}
	return nil
}

// check has systemd run the unit's own command line, so that overrides count and
// the environment files are read as they will be.
func (m *machine) check(ctx context.Context, flag string) (int, error) {
	p, err := m.bus.GetUnitTypePropertiesContext(ctx, resizeletUnit, "Service")
	if err != nil {
		return 0, fmt.Errorf("ask systemd about %s: %w", resizeletUnit, err)
	}
	var variables []string
	var files []struct {
		Path     string
		Optional bool
	}
	if err := dbus.Store([]any{p["Environment"], p["EnvironmentFiles"]}, &variables, &files); err != nil {
		return 0, fmt.Errorf("read the environment of %s: %w", resizeletUnit, err)
	}
	var command []string
	if starts, _ := p["ExecStart"].([][]any); len(starts) == 1 && len(starts[0]) > 1 {
		command, _ = starts[0][1].([]string)
	}
	if len(command) == 0 {
		return 0, errors.New(resizeletUnit + " has no ExecStart")
	}
	args := []string{"--quiet", "--pipe", "--wait", "--collect"}
	for _, variable := range variables {
		args = append(args, "--setenv="+variable)
	}
	for _, file := range files {
		if file.Optional {
			file.Path = "-" + file.Path
		}
		args = append(args, "--property=EnvironmentFile="+file.Path)
	}
	cmd := exec.CommandContext(ctx, "systemd-run", slices.Concat(args, []string{"--"}, command, []string{flag})...)
	// Pipes, since D-Bus may refuse to pass on a terminal or a file.
	out := struct{ io.Writer }{m.out}
	cmd.Stdout, cmd.Stderr = out, out
	err = cmd.Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return exit.ExitCode(), nil
	}
	return 0, err
}
