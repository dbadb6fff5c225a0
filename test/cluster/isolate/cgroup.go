package isolate

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	systemd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"
	"golang.org/x/sys/unix"
)

const cgroupRoot = "/sys/fs/cgroup"

// CgroupV2 reports whether the machine has the unified hierarchy alone.
func CgroupV2() bool {
	var stat unix.Statfs_t
	return unix.Statfs(cgroupRoot, &stat) == nil && stat.Type == unix.CGROUP2_SUPER_MAGIC
}

func systemdOwnsCgroups() bool {
	_, err := os.Stat("/run/systemd/system")
	return err == nil && CgroupV2()
}

// membership is one line of /proc/self/cgroup.
type membership struct {
	controllers string // empty for the unified hierarchy
	path        string
}

func (m membership) mountPoint() string {
	return filepath.Join(cgroupRoot, strings.TrimPrefix(m.controllers, "name="))
}

// memberships lists this process's cgroups in the hierarchies that a node uses.
func memberships(v2 bool) ([]membership, error) {
	text, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return nil, err
	}
	var all []membership
	for line := range strings.Lines(string(text)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) == 3 && (fields[1] == "") == v2 {
			all = append(all, membership{controllers: fields[1], path: fields[2]})
		}
	}
	return all, nil
}

// cgroupDirs says where the cgroups of the given name go. On v1 they are
// children of the caller's, so whatever limits the caller limits them. On v2 a
// cgroup with processes cannot hand controllers down, so there it is a
// delegated systemd scope or, without systemd, a sibling of the caller's.
func cgroupDirs(name string) ([]string, error) {
	if systemdOwnsCgroups() {
		return []string{filepath.Join(cgroupRoot, "system.slice", name+".scope")}, nil
	}
	v2 := CgroupV2()
	own, err := memberships(v2)
	var dirs []string
	for _, m := range own {
		if v2 {
			m.path = filepath.Dir(m.path)
		}
		dirs = append(dirs, filepath.Join(m.mountPoint(), m.path, name))
	}
	return dirs, err
}

// confine moves a process into new cgroups of the given name.
func confine(pid int, name string) error {
	if systemdOwnsCgroups() {
		return startScope(pid, name+".scope")
	}
	dirs, err := cgroupDirs(name)
	if err != nil {
		return err
	}
	for _, dir := range dirs {
		if err := os.Mkdir(dir, 0o755); err != nil {
			return err
		}
		// A v1 cpuset takes no process until it has CPUs and memory nodes.
		for _, file := range []string{"cpuset.cpus", "cpuset.mems"} {
			if value, err := os.ReadFile(filepath.Join(dir, "..", file)); err == nil && !CgroupV2() {
				if err := write(dir, file, string(value)); err != nil {
					return err
				}
			}
		}
		if err := write(dir, "cgroup.procs", strconv.Itoa(pid)); err != nil {
			return err
		}
	}
	return nil
}

func startScope(pid int, unit string) error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	conn, err := systemd.NewSystemdConnectionContext(ctx)
	if err != nil {
		return fmt.Errorf("connect to systemd: %w", err)
	}
	defer conn.Close()
	result := make(chan string, 1)
	if _, err := conn.StartTransientUnitContext(ctx, unit, "fail", []systemd.Property{
		systemd.PropPids(uint32(pid)),
		systemd.PropSlice("system.slice"),
		{Name: "Delegate", Value: dbus.MakeVariant(true)},
		{Name: "TasksMax", Value: dbus.MakeVariant(^uint64(0))},
		{Name: "OOMPolicy", Value: dbus.MakeVariant("continue")},
		{Name: "CollectMode", Value: dbus.MakeVariant("inactive-or-failed")},
	}, result); err != nil {
		return fmt.Errorf("start %s: %w", unit, err)
	}
	select {
	case outcome := <-result:
		if outcome != "done" {
			return fmt.Errorf("start %s: %s", unit, outcome)
		}
		return nil
	case <-ctx.Done():
		return fmt.Errorf("start %s: %w", unit, ctx.Err())
	}
}

// mountCgroups shows the cgroup namespace's root as the machine's.
func mountCgroups(v2 bool) error {
	if v2 {
		return mountUnified()
	}
	own, err := memberships(false)
	if err != nil {
		return err
	}
	if err := mount("tmpfs", cgroupRoot, "tmpfs", 0, "mode=755"); err != nil {
		return err
	}
	for _, m := range own {
		if err := os.Mkdir(m.mountPoint(), 0o755); err != nil {
			return err
		}
		options := m.controllers
		if strings.HasPrefix(options, "name=") {
			options = "none," + options
		}
		if err := mount("cgroup", m.mountPoint(), "cgroup", 0, options); err != nil {
			return err
		}
		if joint := strings.Split(m.controllers, ","); len(joint) > 1 {
			for _, controller := range joint {
				if err := os.Symlink(m.controllers, filepath.Join(cgroupRoot, controller)); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func mountUnified() error {
	if err := mount("cgroup2", cgroupRoot, "cgroup2", 0, ""); err != nil {
		return err
	}
	leaf := filepath.Join(cgroupRoot, "init")
	if err := os.Mkdir(leaf, 0o755); err != nil {
		return err
	}
	if err := write(leaf, "cgroup.procs", "0"); err != nil {
		return err
	}
	text, err := os.ReadFile(filepath.Join(cgroupRoot, "cgroup.controllers"))
	if err != nil {
		return err
	}
	controllers := strings.Fields(string(text))
	if !slices.Contains(controllers, "cpu") || !slices.Contains(controllers, "memory") {
		return fmt.Errorf("the cpu and memory controllers are needed, but the parent cgroup hands down only %q", controllers)
	}
	return write(cgroupRoot, "cgroup.subtree_control", "+"+strings.Join(controllers, " +"))
}

func write(dir, file, value string) error {
	return os.WriteFile(filepath.Join(dir, file), []byte(value), 0o644)
}

// subtree lists a cgroup and all beneath it, parents first.
func subtree(root string) []string {
	var dirs []string
	_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			dirs = append(dirs, path)
		}
		return nil
	})
	return dirs
}

// thaw lets frozen processes die: on v1 even SIGKILL waits for it.
func thaw(root string) {
	for _, dir := range subtree(root) {
		if state, err := os.OpenFile(filepath.Join(dir, "freezer.state"), os.O_WRONLY, 0); err == nil {
			_, _ = state.WriteString("THAWED")
			_ = state.Close()
		}
	}
}

func removeCgroup(root string) error {
	for _, dir := range slices.Backward(subtree(root)) {
		if err := unix.Rmdir(dir); err != nil && !errors.Is(err, unix.ENOENT) {
			return fmt.Errorf("remove cgroup %s: %w", dir, err)
		}
	}
	return nil
}
