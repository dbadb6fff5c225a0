package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	"github.com/resizelet/resizelet/test/cluster/loop"
	"github.com/resizelet/resizelet/test/cluster/tools"
	"github.com/resizelet/resizelet/test/csidriver/control"
)

// tool runs a program of the node's, which spares the image XFS's tools and all that they need.
func (d *driver) tool(name string, args ...string) error {
	return tools.Run(exec.Command("nsenter", append([]string{"-t", "1", "-m", "--", filepath.Join(d.tools, name)}, args...)...))
}

func (d *driver) format(device loop.Device) error {
	file, err := os.Open(string(device))
	if err != nil {
		return err
	}
	magic := make([]byte, 4)
	_, err = file.Read(magic)
	if err := errors.Join(err, file.Close()); err != nil || string(magic) == "XFSB" {
		return err
	}
	return d.tool("mkfs.xfs", "-q", string(device))
}

func mount(kind, source, target string, options ...string) error {
	return tools.Run(exec.Command("mount", "-t", kind, "-o", strings.Join(append([]string{"defaults"}, options...), ","), source, target))
}

func mounted(path string) bool {
	is, _ := mountinfo.Mounted(path)
	return is && path != ""
}

// makeDir leaves the parent to the caller, as CSI does.
func makeDir(path string) error {
	if err := os.Mkdir(path, 0o750); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

func bindDevice(device loop.Device, path string) error {
	if mounted(path) {
		return nil
	}
	if err := os.WriteFile(path, nil, 0o600); err != nil {
		return err
	}
	return mount("none", string(device), path, "bind")
}

func isDevice(path string, device loop.Device) bool {
	return loop.Device(path).Number() == device.Number()
}

// unmount is not lazy: it fails while anything has a file of the volume open.
func unmount(path string) error {
	if !mounted(path) {
		return nil
	}
	if err := unix.Unmount(path, 0); err != nil {
		return fmt.Errorf("unmount %s: %w", path, err)
	}
	return nil
}

func removeMountPoint(path string) error {
	if err := unmount(path); err != nil {
		return err
	}
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// mountsOf lists where the device's file system, or the device itself, is mounted.
func mountsOf(device loop.Device) (paths []string, _ error) {
	mounts, err := mountinfo.GetMounts(nil)
	number := device.Number()
	for _, m := range mounts {
		if unix.Mkdev(uint32(m.Major), uint32(m.Minor)) == number || m.Root == strings.TrimPrefix(string(device), "/dev") {
			paths = append(paths, m.Mountpoint)
		}
	}
	return paths, err
}

// unusedBesides fails if anything but its staging uses the device.
func unusedBesides(device loop.Device, staging string) error {
	paths, err := mountsOf(device)
	paths = slices.DeleteFunc(paths, func(path string) bool { return path == staging || path == stagedDevice(staging) })
	if len(paths) > 0 {
		return fmt.Errorf("%w: %q", control.ErrStillMounted, paths)
	}
	if holders := device.Holders(); len(holders) > 0 {
		return fmt.Errorf("%w: %q", control.ErrStillHeldOpen, holders)
	}
	return err
}
