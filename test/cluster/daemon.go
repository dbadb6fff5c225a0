package cluster

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"

	"github.com/resizelet/resizelet/test/cluster/tools"
)

// daemon is one run of a long-lived program. Its runs share a log file.
type daemon struct {
	name     string
	cmd      *exec.Cmd
	logStart int64
	exited   chan struct{}
}

func launch(name string, env []string, program string, args ...string) (*daemon, error) {
	d := &daemon{name: name, cmd: exec.Command(program, args...), exited: make(chan struct{})}
	out, err := os.OpenFile(d.logFile(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return nil, err
	}
	defer func() { _ = out.Close() }()
	if info, err := out.Stat(); err == nil {
		d.logStart = info.Size()
	}
	d.cmd.Stdout, d.cmd.Stderr = out, out
	d.cmd.Dir, d.cmd.Env = Dir, append(os.Environ(), env...)
	d.cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // out of the terminal's reach
	if err := d.cmd.Start(); err != nil {
		return nil, fmt.Errorf("start %s: %w", name, err)
	}
	go func() {
		_ = d.cmd.Wait()
		close(d.exited)
	}()
	return d, nil
}

func (d *daemon) logFile() string { return filepath.Join(logDir, d.name+".log") }

// log is what has been printed since this run began.
func (d *daemon) log() []byte {
	text, err := os.ReadFile(d.logFile())
	if err != nil {
		return []byte(err.Error())
	}
	return text[d.logStart:]
}

func (d *daemon) running() bool {
	if d == nil {
		return false
	}
	select {
	case <-d.exited:
		return false
	default:
		return true
	}
}

// await polls until check succeeds, and gives up early if the program exits.
func (d *daemon) await(ctx context.Context, check func(context.Context) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	go func() {
		select {
		case <-d.exited:
			cancel(errors.New(d.cmd.ProcessState.String()))
		case <-ctx.Done():
		}
	}()
	if err := poll(ctx, func() error { return check(ctx) }); err != nil {
		return fmt.Errorf("wait for %s: %w\n%s", d.name, err, tools.Tail(d.log(), 30))
	}
	return nil
}

// stop sends a signal and waits for the program to exit.
func (d *daemon) stop(ctx context.Context, signal syscall.Signal) error {
	if !d.running() {
		return nil
	}
	_ = d.cmd.Process.Signal(signal) // fails only if it has just exited
	select {
	case <-d.exited:
		return nil
	case <-ctx.Done():
		_ = d.cmd.Process.Kill()
		<-d.exited
		return fmt.Errorf("%s did not exit on the signal %q\n%s", d.name, signal, tools.Tail(d.log(), 30))
	}
}
