package volume

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

var (
	errEscapes = errors.New("the path leads out of the volume")
	errShifted = errors.New("a part of it is a dangling symlink, or keeps changing")
)

func checkSubPath(sub string) error {
	if filepath.IsAbs(sub) || stepsBack(sub) {
		return errors.New("the path must be relative and must not contain '..'")
	}
	if len(sub) >= unix.PathMax {
		return unix.ENAMETOOLONG
	}
	return nil
}

// pinSubPath bind-mounts sub, a path inside volume, on target. Containers can
// rewrite the volume at any moment, so the runtime is never given a path into it:
// the file is opened without following any symlink, and that open file is mounted.
func pinSubPath(volume, sub, target string) error {
	if err := checkSubPath(sub); err != nil {
		return err
	}
	volume, err := filepath.EvalSymlinks(volume)
	if err != nil {
		return err
	}
	for range 3 { // a running container may be replacing a part of the path
		var fd int
		if fd, err = openSubPath(volume, sub); err == nil {
			err = pin(fd, target)
			_ = unix.Close(fd)
		}
		if !errors.Is(err, errShifted) && !errors.Is(err, fs.ErrNotExist) {
			break
		}
	}
	return err
}

// openSubPath makes the missing directories of sub, with the mode of the volume's root.
// Resolving symlinks only proposes a path. The walk along it is what is safe.
func openSubPath(volume, sub string) (int, error) {
	present, missing := filepath.Join(volume, sub), ""
	resolved, err := filepath.EvalSymlinks(present)
	for errors.Is(err, fs.ErrNotExist) && present != volume {
		present, missing = filepath.Dir(present), filepath.Join(filepath.Base(present), missing)
		resolved, err = filepath.EvalSymlinks(present)
	}
	if err != nil {
		return 0, withoutPath(err)
	}
	rel, inside := within(volume, resolved)
	if !inside {
		return 0, errEscapes
	}
	fd, root, err := openEntry(unix.AT_FDCWD, volume)
	if err != nil {
		return 0, err
	}
	existing := parts(rel)
	for i, name := range append(existing, parts(missing)...) {
		made := false
		if i >= len(existing) {
			if err = unix.Mkdirat(fd, name, root.Mode&0o7777); err != nil && !errors.Is(err, unix.EEXIST) {
				_ = unix.Close(fd)
				return 0, err
			}
			made = err == nil
		}
		parent := fd
		fd, _, err = openEntry(parent, name)
		_ = unix.Close(parent)
		if err != nil {
			return 0, err
		}
		if made {
			// The umask has had its say. "/." fails on anything but a directory, should one have been swapped in.
			if err := unix.Chmod(fdPath(fd)+"/.", root.Mode&0o7777); err != nil {
				_ = unix.Close(fd)
				return 0, err
			}
		}
	}
	return fd, nil
}

// withoutPath keeps what a container's symlink points to out of events.
func withoutPath(err error) error {
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return pathErr.Err
	}
	return err
}

func parts(rel string) []string {
	if rel == "" || rel == "." {
		return nil
	}
	return strings.Split(rel, "/")
}

// openEntry opens anything but a symlink, without the effects that opening a
// device or a pipe would have.
func openEntry(dir int, name string) (fd int, st unix.Stat_t, err error) {
	if fd, err = unix.Openat(dir, name, unix.O_PATH|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0); err != nil {
		return 0, st, err
	}
	if err = unix.Fstat(fd, &st); err == nil && st.Mode&unix.S_IFMT == unix.S_IFLNK {
		err = errShifted
	}
	if err != nil {
		_ = unix.Close(fd)
	}
	return fd, st, err
}

// pin keeps the mount of an earlier run only if it still shows the same file.
func pin(fd int, target string) error {
	source, err := os.Stat(fdPath(fd))
	if err != nil {
		return err
	}
	if pinned, err := os.Lstat(target); err == nil && os.SameFile(source, pinned) {
		return nil
	}
	if err := removeMountPoint(target); err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(target), dirMode); err != nil {
		return err
	}
	if source.IsDir() {
		err = os.Mkdir(target, dirMode)
	} else {
		err = touch(target, 0o640)
	}
	if err != nil {
		return err
	}
	return bind(fdPath(fd), target)
}
