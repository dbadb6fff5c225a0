package cgroup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/resizelet/resizelet/cri/cgroup/units"
)

// These are all of the package's direct reads and writes. They avoid os.File,
// which would open a cgroup file non-blocking and hand it to the poller: the
// kernel then skips the reclaim behind a write, and an EAGAIN from
// memory.reclaim becomes an endless wait.

// ErrGone means that a cgroup does not exist.
var ErrGone = errors.New("no such cgroup")

// controller picks the hierarchy of a file on v1.
type controller string

const (
	cpu    controller = "cpu"
	memory controller = "memory"
)

func (g Cgroup) dir(c controller) string {
	if g.tree.unified {
		return filepath.Join(mountPoint, g.path)
	}
	return filepath.Join(mountPoint, string(c), g.path)
}

// dirs lists the cgroup's directory in every hierarchy.
func (g Cgroup) dirs() []string {
	if g.tree.unified {
		return []string{g.dir(memory)}
	}
	var dirs []string
	for _, s := range g.tree.subsystems {
		dirs = append(dirs, g.dir(controller(s.Name())))
	}
	return dirs
}

// file finds an interface file by its name, which starts with its controller's.
func (g Cgroup) file(name string) string {
	c, _, _ := strings.Cut(name, ".")
	return filepath.Join(g.dir(controller(c)), name)
}

// pick returns whichever of two spellings the host's cgroup version uses.
func (g Cgroup) pick(v1, v2 string) string {
	if g.tree.unified {
		return v2
	}
	return v1
}

func (g Cgroup) exists() bool { return exists(g.dir(memory)) }

func (g Cgroup) has(name string) bool { return exists(g.file(name)) }

func exists(path string) bool { return unix.Access(path, unix.F_OK) == nil }

// orGone tells a missing cgroup from a file that this kernel lacks.
func (g Cgroup) orGone(err error) error {
	if errors.Is(err, unix.ENODEV) || errors.Is(err, fs.ErrNotExist) && (!g.exists() || !exists(g.dir(cpu))) {
		return g.gone()
	}
	return err
}

func (g Cgroup) gone() error { return fmt.Errorf("%w: %s", ErrGone, g.path) }

func (g Cgroup) read(name string) (string, error) {
	text, err := readFile(g.file(name))
	return text, g.orGone(err)
}

// readAs reads a file through one of the parsers below.
func readAs[T any](g Cgroup, name string, parse func(string) (T, error)) (value T, err error) {
	text, err := g.read(name)
	if err != nil {
		return value, err
	}
	if value, err = parse(text); err != nil {
		return value, fmt.Errorf("read %s: %w", g.file(name), err)
	}
	return value, nil
}

func (g Cgroup) readNumber(name string) (int64, error) { return readAs(g, name, parseNumber) }

func (g Cgroup) write(name, value string) error { return g.orGone(writeFile(g.file(name), value)) }

func (g Cgroup) writeNumber(name string, n int64) error { return g.write(name, g.format(name, n)) }

// format writes a number, or "no limit", the way that a file wants it.
func (g Cgroup) format(name string, n int64) string {
	if n == units.None && (g.tree.unified || name == "pids.max") {
		return "max"
	}
	return strconv.FormatInt(n, 10)
}

// writeReclaiming writes to a file behind which the kernel reclaims memory for
// as long as that takes. Only a signal stops it, so one is sent when ctx ends.
func (g Cgroup) writeReclaiming(ctx context.Context, name string, n int64) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	thread, done := unix.Gettid(), make(chan struct{})
	defer close(done)
	defer context.AfterFunc(ctx, func() {
		for {
			// Go preempts with SIGURG and tolerates stray ones.
			_ = unix.Tgkill(os.Getpid(), thread, unix.SIGURG)
			select {
			case <-done:
				return
			case <-time.After(10 * time.Millisecond):
			}
		}
	})()
	return g.orGone(writeOnce(g.file(name), g.format(name, n)))
}

func readFile(path string) (string, error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return "", &fs.PathError{Op: "open", Path: path, Err: err}
	}
	defer func() { _ = unix.Close(fd) }()
	var (
		text  strings.Builder
		chunk [4096]byte
	)
	for {
		n, err := unix.Read(fd, chunk[:])
		if err != nil {
			return "", &fs.PathError{Op: "read", Path: path, Err: err}
		}
		if n == 0 {
			return strings.TrimSpace(text.String()), nil
		}
		text.Write(chunk[:n])
	}
}

// writeFile tries again after a signal, with which v1 fails a write of a memory
// limit even when there is nothing to wait for.
func writeFile(path, value string) error {
	for {
		if err := writeOnce(path, value); !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

// writeOnce never creates a file, and so never a directory that was just removed.
func writeOnce(path, value string) error {
	fd, err := unix.Open(path, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err == nil {
		_, err = unix.Write(fd, []byte(value))
		_ = unix.Close(fd)
	}
	if err != nil {
		return &fs.PathError{Op: "write " + value + " to", Path: path, Err: err}
	}
	return nil
}

// parseNumber reads a count or a limit. "No limit" is max, -1, or on v1 the
// highest multiple of the page size, and always comes out as units.None.
func parseNumber(text string) (int64, error) {
	if text == "max" || text == "-1" {
		return units.None, nil
	}
	n, err := strconv.ParseUint(text, 10, 64)
	if err != nil {
		return 0, fmt.Errorf("want a number or max, got %q", text)
	}
	if n >= 1<<62 {
		return units.None, nil
	}
	return int64(n), nil
}

// bandwidth is the content of cpu.max.
type bandwidth struct{ quota, period int64 }

func parseBandwidth(text string) (bandwidth, error) {
	first, second, _ := strings.Cut(text, " ")
	quota, quotaErr := parseNumber(first)
	period, periodErr := parseNumber(second)
	if quotaErr != nil || periodErr != nil || period <= 0 {
		return bandwidth{}, fmt.Errorf("want a quota and a period, got %q", text)
	}
	return bandwidth{quota, period}, nil
}

// parseKeyed reads lines of a key and a number, as in memory.stat.
func parseKeyed(text string) (map[string]int64, error) {
	values := map[string]int64{}
	for line := range strings.Lines(text) {
		key, number, _ := strings.Cut(strings.TrimSpace(line), " ")
		n, err := parseNumber(number)
		if err != nil {
			return nil, fmt.Errorf("%q: %w", key, err)
		}
		values[key] = n
	}
	return values, nil
}

// parsePIDs reads cgroup.procs. It drops the zeros that stand for processes of
// another PID namespace, since a signal to 0 would reach our own process cgroup.
func parsePIDs(text string) ([]int, error) {
	var found []int
	for field := range strings.FieldsSeq(text) {
		pid, err := strconv.ParseUint(field, 10, 31)
		if err != nil {
			return nil, fmt.Errorf("want a process ID, got %q", field)
		}
		if pid > 0 {
			found = append(found, int(pid))
		}
	}
	return found, nil
}
