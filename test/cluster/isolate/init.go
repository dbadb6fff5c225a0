package isolate

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// hostWideSysctls belong to no namespace, and a node agent writes them at
// start. It finds plain files with the wanted values in their place.
var hostWideSysctls = map[string]string{
	"vm/overcommit_memory":      "1",
	"vm/panic_on_oom":           "0",
	"kernel/panic":              "10",
	"kernel/panic_on_oops":      "1",
	"kernel/keys/root_maxkeys":  "1000000",
	"kernel/keys/root_maxbytes": "25000000",
}

func runInit(dir string) (int, error) {
	// Ctrl-C reaches the caller too, which decides what follows.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT)
	const callerPipeFD = 3
	syscall.CloseOnExec(callerPipeFD)
	callerPipe := os.NewFile(callerPipeFD, "callerPipe")
	if _, err := callerPipe.Read(make([]byte, 1)); err != nil {
		return 1, nil // the caller has given up, and says why
	}

	// A cgroup namespace is rooted where its creator stands, so it is made only
	// now that the caller has moved us. It belongs to this thread and its children.
	runtime.LockOSThread()
	if err := unix.Unshare(unix.CLONE_NEWCGROUP); err != nil {
		return 1, fmt.Errorf("create a cgroup namespace: %w", err)
	}
	if err := setUpNamespaces(dir); err != nil {
		return 1, err
	}
	payload := again(rolePayload, dir)
	payload.Stdin = os.Stdin
	if err := payload.Start(); err != nil {
		return 1, err
	}

	status := make(chan int, 2)
	go func() { status <- reap(payload.Process.Pid) }()
	go func() {
		_, _ = io.Copy(io.Discard, callerPipe)
		status <- 1
	}()
	defer thaw(cgroupRoot)
	return <-status, nil
}

// reap collects orphans until the given process ends.
func reap(payload int) int {
	for {
		var status syscall.WaitStatus
		if pid, _ := syscall.Wait4(-1, &status, 0, nil); pid == payload {
			return shellStatus(status)
		}
	}
}

func setUpNamespaces(dir string) error {
	// Cut off from the host first, or every mount below would reach it.
	if err := mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return err
	}
	v2 := CgroupV2()
	steps := []func() error{
		func() error { return remount("/proc", "proc") },
		func() error { return remount("/sys", "sysfs") },
		func() error { return mountCgroups(v2) },
		func() error { return mount("tmpfs", "/run", "tmpfs", 0, "mode=755") },
		func() error { return mount("tmpfs", "/var/log", "tmpfs", 0, "mode=755") },
		func() error { return mount(dir, "/var/lib", "", unix.MS_BIND, "") },
		maskSysctls,
		// Volumes with mount propagation need shared mounts.
		func() error { return mount("", "/", "", unix.MS_REC|unix.MS_SHARED, "") },
		func() error { return unix.Sethostname([]byte(Hostname)) },
		raiseLoopback,
	}
	for _, step := range steps {
		if err := step(); err != nil {
			return err
		}
	}
	return nil
}

func mount(source, target, kind string, flags uintptr, data string) error {
	if err := unix.Mount(source, target, kind, flags, data); err != nil {
		return fmt.Errorf("mount %s on %s: %w", source, target, err)
	}
	return nil
}

// remount swaps this namespace's copy of a kernel file system, with all that
// is mounted beneath it, for one that shows the new namespaces.
func remount(target, kind string) error {
	if err := unix.Unmount(target, unix.MNT_DETACH); err != nil {
		return fmt.Errorf("detach the copy of %s: %w", target, err)
	}
	return mount(kind, target, kind, unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, "")
}

func maskSysctls() error {
	for name, value := range hostWideSysctls {
		mask := "/run/sysctl." + strings.ReplaceAll(name, "/", ".")
		if err := os.WriteFile(mask, []byte(value+"\n"), 0o644); err != nil {
			return err
		}
		if err := mount(mask, filepath.Join("/proc/sys", name), "", unix.MS_BIND, ""); err != nil && !errors.Is(err, unix.ENOENT) {
			return err
		}
	}
	return nil
}

func raiseLoopback() error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("open a socket: %w", err)
	}
	defer func() { _ = unix.Close(fd) }()
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP)
	if err := unix.IoctlIfreq(fd, unix.SIOCSIFFLAGS, request); err != nil {
		return fmt.Errorf("bring loopback up: %w", err)
	}
	return nil
}
