package check

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/resizelet/resizelet/actors/handover"
)

var ErrNoKubelet = errors.New("no kubelet is running")

// Kubelet is a running kubelet. Its flags and files say what it is configured with.
// Its /configz would too, but a node's credentials do not open that.
type Kubelet struct {
	Args    []string
	dir     string // where its relative paths start
	started time.Time
}

// FindKubelet returns the kubelet that runs on a root dir, or else one that runs on
// another: a --root-dir that only the kubelet is given must not hide it.
func FindKubelet(rootDir string) (*Kubelet, error) {
	pid, running := handover.KubeletPID(rootDir)
	switch {
	case running && pid == 0:
		return nil, errors.New("the kubelet runs in another PID namespace")
	case running:
		return readKubelet(pid)
	}
	all, err := procfs.AllProcs()
	if err != nil {
		return nil, fmt.Errorf("look for the kubelet: %w", err)
	}
	// A kubelet in a container, as under kind, runs another node.
	ours, _ := os.Readlink("/proc/self/ns/pid")
	for _, p := range all {
		if name, _ := p.Comm(); name != "kubelet" {
			continue
		}
		if theirs, _ := os.Readlink(fmt.Sprintf("/proc/%d/ns/pid", p.PID)); theirs == ours {
			return readKubelet(p.PID)
		}
	}
	return nil, ErrNoKubelet
}

func readKubelet(pid int) (*Kubelet, error) {
	p, err := procfs.NewProc(pid)
	if err != nil {
		return nil, fmt.Errorf("read the kubelet's process: %w", err)
	}
	line, lineErr := p.CmdLine()
	dir, dirErr := p.Cwd()
	stat, statErr := p.Stat()
	var uptime unix.Timespec
	if err := errors.Join(lineErr, dirErr, statErr, unix.ClockGettime(unix.CLOCK_BOOTTIME, &uptime)); err != nil {
		return nil, fmt.Errorf("read the kubelet's process: %w", err)
	}
	if len(line) == 0 { // it has exited
		return nil, ErrNoKubelet
	}
	// procfs's StartTime can be a second early, and a file is often written just before a restart.
	const tick = 10 * time.Millisecond
	age := time.Duration(uptime.Nano()) - time.Duration(stat.Starttime+1)*tick
	return &Kubelet{Args: line[1:], dir: dir, started: time.Now().Add(-age)}, nil
}

// changed lists the files, and those beneath the directories, that may not be what the
// kubelet has read. A directory is among them if a file has come or gone.
func (k *Kubelet) changed(paths []string) (changed []string) {
	note := func(path string) {
		for _, stat := range []func(string) (fs.FileInfo, error){os.Lstat, os.Stat} {
			// The time of modification would miss an older file that was moved into place.
			if info, err := stat(path); err == nil && time.Unix(info.Sys().(*syscall.Stat_t).Ctim.Unix()).After(k.started) {
				changed = append(changed, filepath.Clean(path))
			}
		}
	}
	for _, root := range paths {
		note(root)
		_ = filepath.WalkDir(root+string(os.PathSeparator), func(path string, entry fs.DirEntry, err error) error {
			if err == nil && (entry.IsDir() || filepath.Ext(path) == ".conf") {
				note(path)
			}
			return nil // what cannot be read is reported by loading it
		})
	}
	slices.Sort(changed)
	return slices.Compact(changed)
}
