package isolate

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/resizelet/resizelet/test/cluster/loop"
)

const sweepTimeout = 2 * time.Minute

// startJanitor returns a function that sets the janitor to work and waits for
// it. The death of this process sets it to work too.
func startJanitor(dir string) (sweep func() error, err error) {
	cmd := again(roleJanitor, dir)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	callerPipe, err := cmd.StdinPipe()
	if err != nil {
		return nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("start the janitor: %w", err)
	}
	return func() error {
		if err := errors.Join(callerPipe.Close(), cmd.Wait()); err != nil {
			return fmt.Errorf("clean up %s: %w", dir, err)
		}
		return nil
	}, nil
}

func runJanitor(dir string) error {
	signal.Ignore(syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	// Asked now, because the answer depends on the cgroup that the caller is in.
	groups, err := cgroupDirs(filepath.Base(dir))
	_, _ = io.Copy(io.Discard, os.Stdin)

	// Init ends by itself once the caller has gone, and the kernel then kills
	// the rest. A cgroup can be removed only after that.
	for deadline := time.Now().Add(sweepTimeout); ; time.Sleep(20 * time.Millisecond) {
		var busy error
		for _, group := range groups {
			thaw(group)
			busy = errors.Join(busy, removeCgroup(group))
		}
		if busy == nil || time.Now().After(deadline) {
			disks := filepath.Join(dir, filepath.Base(loop.Dir))
			return errors.Join(err, busy, loop.DetachAll(disks), os.RemoveAll(dir))
		}
	}
}
