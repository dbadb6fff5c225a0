// Package block offers a raw block device to a pod as the kubelet does, so that
// either agent can undo what the other has done. Every call may be cut short and
// made again.
package block

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// Mapping is one pod's use of one device.
type Mapping struct {
	// Bind is a file on which the device is mounted. A loop device holds it open, so
	// that the kernel cannot give its number to another disk while the pod has it.
	Bind string
	// Link is the symlink to the device in the pod's directory.
	Link string
}

// Map makes the link last, so that it stands for the rest.
func (m Mapping) Map(device string) error {
	info, err := os.Stat(device)
	if err != nil {
		return err
	}
	if info.Mode().Type() != fs.ModeDevice {
		return fmt.Errorf("%s is not a block device", device)
	}
	for _, path := range []string{m.Bind, m.Link} {
		if err := os.MkdirAll(filepath.Dir(path), 0o750); err != nil {
			return err
		}
	}
	if !m.bound() {
		if err := os.WriteFile(m.Bind, nil, 0o640); err != nil {
			return err
		}
		if err := unix.Mount(device, m.Bind, "", unix.MS_BIND, ""); err != nil {
			return fmt.Errorf("bind-mounting %s on %s: %w", device, m.Bind, err)
		}
	}
	if len(loopsOn(m.Bind)) == 0 {
		if err := attachLoop(m.Bind); err != nil {
			return fmt.Errorf("holding %s open with a loop device: %w", device, err)
		}
	}
	if target, _ := os.Readlink(m.Link); target == device {
		return nil
	}
	if err := remove(m.Link); err != nil {
		return err
	}
	return os.Symlink(device, m.Link)
}

// Mapped reports whether Map has finished since the machine started.
func (m Mapping) Mapped() bool {
	_, err := os.Stat(m.Link)
	return err == nil && m.bound()
}

func (m Mapping) bound() bool {
	mounted, err := mountinfo.Mounted(m.Bind)
	return err == nil && mounted
}

// Unmap removes the link last, since that is how the pod's devices are found. It
// fails while anything else has the loop device open, as udev briefly may.
func (m Mapping) Unmap() error {
	if err := m.Unbind(); err != nil {
		return err
	}
	if err := remove(m.Bind); err != nil {
		return err
	}
	return remove(m.Link)
}

// Unbind is the part of Unmap that lets go of the device. It leaves the files.
func (m Mapping) Unbind() error {
	for _, loop := range loopsOn(m.Bind) {
		if err := detachLoop(loop); err != nil {
			return fmt.Errorf("detaching %s: %w", loop, err)
		}
	}
	for m.bound() {
		if err := unix.Unmount(m.Bind, unix.UMOUNT_NOFOLLOW); err != nil {
			return fmt.Errorf("unmounting %s: %w", m.Bind, err)
		}
	}
	return nil
}

func remove(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
