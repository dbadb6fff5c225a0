package stats

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// maxDepth bounds the directories that a walk holds open, so that no pod can use up
// the daemon's file descriptors.
const maxDepth = 512

var errTooDeep = fmt.Errorf("directories nested deeper than %d are not counted", maxDepth)

// DiskUsage is the space that some files take.
type DiskUsage struct{ Bytes, Inodes int64 }

func (u DiskUsage) plus(other DiskUsage) DiskUsage {
	return DiskUsage{u.Bytes + other.Bytes, u.Inodes + other.Inodes}
}

// walk adds up the blocks and inodes at and beneath path. A running container
// controls that tree, so each step is taken from an open directory, follows no
// link and enters no mount. With an error comes what could be counted.
func walk(ctx context.Context, path string) (DiskUsage, error) {
	w := walker{linked: map[uint64]struct{}{}}
	w.visit(ctx, unix.AT_FDCWD, path, 0)
	if w.err != nil {
		return w.total, fmt.Errorf("measure %s: %w", path, w.err)
	}
	return w.total, nil
}

type walker struct {
	device uint64
	linked map[uint64]struct{} // inodes with several names, which count once
	total  DiskUsage
	err    error // the first
}

func (w *walker) visit(ctx context.Context, parent int, name string, depth int) {
	var st unix.Statx_t
	const wanted = unix.STATX_TYPE | unix.STATX_NLINK | unix.STATX_INO | unix.STATX_BLOCKS
	if err := unix.Statx(parent, name, unix.AT_SYMLINK_NOFOLLOW|unix.AT_NO_AUTOMOUNT|unix.AT_STATX_DONT_SYNC, wanted, &st); err != nil {
		w.fail(err)
		return
	}
	// A bind mount can be of the same device; Linux marks those from 5.8.
	if device := unix.Mkdev(st.Dev_major, st.Dev_minor); depth == 0 {
		w.device = device
	} else if device != w.device || st.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0 {
		return
	}
	isDir := st.Mode&unix.S_IFMT == unix.S_IFDIR
	if !isDir && st.Nlink > 1 {
		if _, counted := w.linked[st.Ino]; counted {
			return
		}
		w.linked[st.Ino] = struct{}{}
	}
	w.total = w.total.plus(DiskUsage{Bytes: int64(st.Blocks) * 512, Inodes: 1})
	if isDir {
		w.fail(w.enter(ctx, parent, name, depth))
	}
}

func (w *walker) enter(ctx context.Context, parent int, name string, depth int) error {
	if depth >= maxDepth {
		return errTooDeep
	}
	fd, err := unix.Openat(parent, name, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	dir := os.NewFile(uintptr(fd), name)
	defer func() { _ = dir.Close() }()
	for ctx.Err() == nil {
		names, err := dir.Readdirnames(256)
		for _, child := range names {
			w.visit(ctx, fd, child, depth+1)
		}
		if err != nil {
			return err
		}
	}
	return ctx.Err()
}

// fail notes an error, other than those of a tree that changes while it is read.
func (w *walker) fail(err error) {
	for _, harmless := range []error{io.EOF, unix.ENOENT, unix.ENOTDIR, unix.ELOOP} {
		if errors.Is(err, harmless) {
			return
		}
	}
	if w.err == nil {
		w.err = err
	}
}
