// Package isolate runs a program again in PID, mount, network, UTS, IPC and
// cgroup namespaces of its own, and removes every trace of it afterwards.
//
// Four processes of the same binary take part. The caller waits and reports
// the exit status. Init is PID 1 of the namespaces, and the payload, its child,
// is the program proper. The janitor lives in a session of its own and cleans
// up once the caller lets go of a pipe, so an orderly exit, Ctrl-C and kill -9
// all take the same path.
package isolate

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/resizelet/resizelet/test/guest"
)

// Hostname is the host name inside the namespaces.
const Hostname = guest.Hostname

const (
	roleVar  = "RESIZELET_ISOLATE_ROLE"
	dirVar   = "RESIZELET_ISOLATE_DIR"
	selfPath = "/proc/self/exe"
)

type role string

const (
	roleInit    role = "init"
	roleJanitor role = "janitor"
	rolePayload role = "payload"
)

var inside bool

// The helper roles start here so that none of the program's own code runs in them.
func init() {
	as, dir := role(os.Getenv(roleVar)), os.Getenv(dirVar)
	_ = os.Unsetenv(roleVar)
	_ = os.Unsetenv(dirVar)
	switch as {
	case roleInit:
		exit(runInit(dir))
	case roleJanitor:
		exit(0, runJanitor(dir))
	case rolePayload:
		inside = true
	}
}

// Enter returns only in a second copy of the program, which runs inside the
// namespaces. The first copy exits with the second one's status.
//
// Inside, the only network is loopback, /run and /var/log are empty and
// /var/lib is a directory on a real disk. Unless it is nil, prepare fills that
// directory beforehand, while the host's network is still in reach.
func Enter(prepare func(varLib string) error) {
	if !inside {
		exit(supervise(prepare))
	}
}

// Hides reports whether an absolute path of the host's, or what it links to, will be
// out of sight inside, and the directory that covers it.
func Hides(path string) (dir string, hidden bool) {
	target, _ := filepath.EvalSymlinks(path) // empty if there is none
	for _, dir := range []string{"/run", "/var/log", "/var/lib"} {
		if strings.HasPrefix(filepath.Clean(path), dir+"/") || strings.HasPrefix(target, dir+"/") {
			return dir, true
		}
	}
	return "", false
}

func exit(status int, err error) {
	if err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", filepath.Base(os.Args[0]), err)
		status = max(status, 1)
	}
	os.Exit(status)
}

func supervise(prepare func(string) error) (status int, err error) {
	if os.Geteuid() != 0 {
		return 1, errors.New("this needs root, to create namespaces and cgroups")
	}
	// /tmp is often a tmpfs, where a sync costs nothing.
	dir, err := os.MkdirTemp("/var/tmp", "resizelet-test-")
	if err != nil {
		return 1, err
	}
	sweep, err := startJanitor(dir)
	if err != nil {
		return 1, errors.Join(err, os.Remove(dir))
	}
	defer func() { err = errors.Join(err, sweep()) }()

	if err := os.Chmod(dir, 0o755); err != nil {
		return 1, err
	}
	if prepare != nil {
		if err := prepare(dir); err != nil {
			return 1, err
		}
	}
	return runNamespaces(dir)
}

func runNamespaces(dir string) (int, error) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT)

	theirs, callerPipe, err := os.Pipe()
	if err != nil {
		return 1, err
	}
	defer func() { _ = callerPipe.Close() }()
	cmd := again(roleInit, dir)
	cmd.Stdin, cmd.ExtraFiles = os.Stdin, []*os.File{theirs}
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWPID | syscall.CLONE_NEWNS | syscall.CLONE_NEWNET | syscall.CLONE_NEWUTS | syscall.CLONE_NEWIPC,
	}
	if err := errors.Join(cmd.Start(), theirs.Close()); err != nil {
		return 1, fmt.Errorf("create namespaces: %w", err)
	}
	if err := confine(cmd.Process.Pid, filepath.Base(dir)); err != nil {
		return 1, fmt.Errorf("create cgroups: %w", err)
	}
	if _, err := io.WriteString(callerPipe, "\n"); err != nil {
		return 1, fmt.Errorf("start the namespaces' init: %w", err)
	}

	done := make(chan struct{})
	go func() {
		_ = cmd.Wait()
		close(done)
	}()
	select {
	case <-done:
		return shellStatus(cmd.ProcessState.Sys().(syscall.WaitStatus)), nil
	case sig := <-signals:
		_ = callerPipe.Close()
		<-done
		return 128 + int(sig.(syscall.Signal)), nil
	}
}

// again is this program, with the same arguments, in another role.
func again(as role, dir string) *exec.Cmd {
	return &exec.Cmd{
		Path:   selfPath,
		Args:   os.Args,
		Env:    append(os.Environ(), roleVar+"="+string(as), dirVar+"="+dir),
		Stdout: os.Stdout,
		Stderr: os.Stderr,
	}
}

func shellStatus(status syscall.WaitStatus) int {
	if status.Signaled() {
		return 128 + int(status.Signal())
	}
	return status.ExitStatus()
}
