package block

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// loopsOn returns the loop devices that the file backs.
func loopsOn(file string) (loops []string) {
	file, err := filepath.EvalSymlinks(file)
	if err != nil {
		return nil
	}
	names, _ := filepath.Glob("/sys/block/loop*/loop/backing_file") // only a bad pattern fails
	for _, name := range names {
		if backing, err := os.ReadFile(name); err == nil && strings.TrimSuffix(string(backing), "\n") == file {
			loops = append(loops, "/dev/"+filepath.Base(filepath.Dir(filepath.Dir(name))))
		}
	}
	return loops
}

// attachLoop opens the file for reading only, which is enough to hold it, and
// leaves no second way to write to the disk.
func attachLoop(file string) error {
	return withOpen(file, func(backing int) error {
		return withOpen("/dev/loop-control", func(control int) error {
			var err error
			for range 100 { // another process may take the free device first
				var free int
				if free, err = unix.IoctlRetInt(control, unix.LOOP_CTL_GET_FREE); err != nil {
					break
				}
				err = withOpen("/dev/loop"+strconv.Itoa(free), func(loop int) error { return unix.IoctlSetInt(loop, unix.LOOP_SET_FD, backing) })
				if !errors.Is(err, unix.EBUSY) && !errors.Is(err, unix.ENXIO) {
					break
				}
			}
			return err
		})
	})
}

func detachLoop(device string) error {
	err := withOpen(device, func(loop int) error { return unix.IoctlSetInt(loop, unix.LOOP_CLR_FD, 0) })
	if errors.Is(err, unix.ENXIO) { // an earlier try has just taken effect
		return nil
	}
	return err
}

func withOpen(path string, use func(fd int) error) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = f.Close() }()
	return use(int(f.Fd()))
}
