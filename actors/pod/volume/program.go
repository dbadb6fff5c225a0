package volume

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

// run returns what one of the node's programs prints. Its error ends with that too.
func run(ctx context.Context, program string, args ...string) (string, error) {
	cmd := exec.CommandContext(ctx, program, args...)
	// The work is often a child's, such as mount.nfs under mount.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
	// A daemon that it starts, such as rpc.statd, may keep its output open.
	cmd.WaitDelay = time.Second
	out, err := cmd.CombinedOutput()
	if err == nil || errors.Is(err, exec.ErrWaitDelay) {
		return string(out), nil
	}
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if words := strings.Fields(string(out[max(0, len(out)-500):])); len(words) > 0 {
		err = fmt.Errorf("%w: %s", err, strings.Join(words, " "))
	}
	return string(out), fmt.Errorf("%s: %w", program, err)
}

// exitCode is -1 unless the error is that of a program which has exited.
func exitCode(err error) int {
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return exit.ExitCode()
	}
	return -1
}

// mountWithHelper goes through mount(8), which knows every option and starts a file system's own helper.
func mountWithHelper(ctx context.Context, kind, source, target string, options []string) error {
	args := []string{"-t", kind}
	if len(options) > 0 {
		args = append(args, "-o", strings.Join(options, ","))
	}
	if _, err := run(ctx, "mount", append(args, "--", source, target)...); err != nil {
		return fmt.Errorf("mounting %s: %w", source, err)
	}
	return nil
}
