// Package loop attaches files to loop devices. Those belong to no namespace and
// outlive whoever attached them, so the files must be beneath Dir, where the
// janitor of package isolate looks for them.
package loop

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Dir is for the files behind loop devices, as seen from inside the namespaces.
const Dir = "/var/lib/disks"

// Device is the path of a loop device.
type Device string

// Attach returns the file's device, after attaching one if need be.
func Attach(file string) (Device, error) {
	if device, found := Find(file); found {
		return device, nil
	}
	backing, err := os.OpenFile(file, os.O_RDWR, 0)
	if err != nil {
		return "", err
	}
	defer func() { _ = backing.Close() }()
	for {
		var device Device
		err := Device("/dev/loop-control").use(func(fd int) error {
			number, err := unix.IoctlRetInt(fd, unix.LOOP_CTL_GET_FREE)
			device = Device(fmt.Sprintf("/dev/loop%d", number))
			return err
		})
		if err == nil {
			err = device.use(func(fd int) error { return unix.IoctlLoopConfigure(fd, &unix.LoopConfig{Fd: uint32(backing.Fd())}) })
		}
		if !errors.Is(err, unix.EBUSY) { // else another process was quicker
			return device, err
		}
	}
}

// Find returns the file's device. One that only waits for its last user to close it does not count.
func Find(file string) (Device, bool) {
	for device, backing := range Attached() {
		if filepath.Base(backing) != filepath.Base(file) {
			continue
		}
		if status, err := device.status(); err == nil && backedBy(status, file) && status.Flags&unix.LO_FLAGS_AUTOCLEAR == 0 {
			return device, true
		}
	}
	return "", false
}

// Attached maps every device in use on the machine to its file's path, which may be another namespace's.
func Attached() map[Device]string {
	devices := map[Device]string{}
	paths, _ := filepath.Glob("/sys/block/loop*/loop/backing_file")
	for _, path := range paths {
		if file, err := os.ReadFile(path); err == nil {
			devices[Device("/dev/"+strings.Split(path, "/")[3])] = strings.TrimSpace(string(file))
		}
	}
	return devices
}

// Detach frees the device, as soon as nothing has it open.
func (d Device) Detach() error {
	err := d.use(func(fd int) error { return unix.IoctlSetInt(fd, unix.LOOP_CLR_FD, 0) })
	if errors.Is(err, unix.ENXIO) {
		return nil
	}
	return err
}

// Grow gives the device the size that its file has now.
func (d Device) Grow() error {
	return d.use(func(fd int) error { return unix.IoctlSetInt(fd, unix.LOOP_SET_CAPACITY, 0) })
}

// Number is the device's major and minor number, or 0 if there is no such device.
func (d Device) Number() uint64 {
	var st unix.Stat_t
	_ = unix.Stat(string(d), &st)
	return st.Rdev
}

// Holders are the loop devices that have this one as their file. A node agent
// makes one for each pod that uses a raw block volume.
func (d Device) Holders() (holders []Device) {
	for other := range Attached() {
		if status, err := other.status(); err == nil && status.Rdevice != 0 && status.Rdevice == d.Number() {
			holders = append(holders, other)
		}
	}
	return holders
}

// DetachAll detaches the devices of all files beneath dir, and their holders.
func DetachAll(dir string) (err error) {
	var files []string
	_ = filepath.WalkDir(dir, func(path string, _ fs.DirEntry, err error) error {
		if err == nil {
			files = append(files, path)
		}
		return nil
	})
	if len(files) == 0 {
		return nil
	}
	for device := range Attached() {
		status, unreadable := device.status()
		if unreadable != nil || !slices.ContainsFunc(files, func(file string) bool { return backedBy(status, file) }) {
			continue
		}
		for _, holder := range device.Holders() {
			err = errors.Join(err, holder.Detach())
		}
		// This one may have gone with its holders, and be somebody else's by now.
		if status.Flags&unix.LO_FLAGS_AUTOCLEAR == 0 {
			err = errors.Join(err, device.Detach())
		}
	}
	return err
}

func backedBy(status *unix.LoopInfo64, file string) bool {
	var st unix.Stat_t
	return unix.Stat(file, &st) == nil && st.Dev == status.Device && st.Ino == status.Inode
}

func (d Device) status() (status *unix.LoopInfo64, err error) {
	err = d.use(func(fd int) (err error) {
		status, err = unix.IoctlLoopGetStatus64(fd)
		return err
	})
	return status, err
}

func (d Device) use(do func(fd int) error) error {
	fd, err := unix.Open(string(d), unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err == nil {
		err = errors.Join(do(fd), unix.Close(fd))
	}
	if err != nil {
		return fmt.Errorf("%s: %w", d, err)
	}
	return nil
}
