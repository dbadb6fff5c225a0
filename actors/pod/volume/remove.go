package volume

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

const (
	// batch is how many names of a directory are in memory at once.
	batch = 1024
	// deepestOpen bounds the files that a removal holds open, however deep a
	// container has nested its directories.
	deepestOpen = 64
)

// removeMountPoint unmounts path, and removes it only if it is then empty.
func removeMountPoint(path string) error {
	for {
		err := unlink(unix.AT_FDCWD, path)
		if errors.Is(err, unix.EBUSY) {
			if err = detach(path); err == nil {
				continue
			}
		}
		if err != nil {
			return fmt.Errorf("removing %s: %w", path, err)
		}
		return nil
	}
}

// unlink removes a file or an empty directory. The kernel answers EBUSY for a mount
// point, a bind mount of the same file system included, before it looks inside.
func unlink(dir int, name string) error {
	err := unix.Unlinkat(dir, name, 0)
	if errors.Is(err, unix.EISDIR) {
		err = unix.Unlinkat(dir, name, unix.AT_REMOVEDIR)
	}
	if errors.Is(err, unix.ENOENT) {
		return nil
	}
	return err
}

// removeTree is os.RemoveAll that never enters a mount. It calls atMount instead,
// which must take the mount away or fail.
func removeTree(ctx context.Context, path string, atMount func(path string) error) error {
	parent, err := os.Open(filepath.Dir(path))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer func() { _ = parent.Close() }()
	r := remover{atMount: atMount}
	return r.remove(ctx, parent, filepath.Base(path), 0)
}

type remover struct {
	atMount func(path string) error
	top     *os.File // the tree's root, while it is being emptied
}

func (r *remover) remove(ctx context.Context, parent *os.File, name string, depth int) error {
	at, path := int(parent.Fd()), filepath.Join(parent.Name(), name)
	for ctx.Err() == nil {
		err := unlink(at, name)
		full := errors.Is(err, unix.ENOTEMPTY) || errors.Is(err, unix.EEXIST)
		switch {
		case err == nil:
			return nil
		case errors.Is(err, unix.EBUSY):
			err = r.atMount(fdPath(at) + "/" + name)
		case full && depth >= deepestOpen: // move it up, for a later round
			err = unix.Renameat(at, name, int(r.top.Fd()), rand.Text())
		case full:
			var fd int
			if fd, err = openDir(at, name); err == nil {
				if err := r.removeBatch(ctx, os.NewFile(uintptr(fd), path), depth); err != nil {
					return err
				}
			}
		}
		if err != nil {
			return fmt.Errorf("removing %q: %w", path, err)
		}
	}
	return ctx.Err()
}

// removeBatch removes one batch of dir's entries, and closes it.
func (r *remover) removeBatch(ctx context.Context, dir *os.File, depth int) error {
	defer func() { _ = dir.Close() }()
	if depth == 0 {
		r.top = dir
	}
	names, err := dir.Readdirnames(batch)
	if errors.Is(err, io.EOF) {
		err = unix.ENOTEMPTY // so the kernel has just said: going round again might never end
	}
	if err != nil {
		return fmt.Errorf("removing %q: %w", dir.Name(), err)
	}
	for _, name := range names {
		if err := r.remove(ctx, dir, name, depth+1); err != nil {
			return err
		}
	}
	return nil
}

// openDir also refuses a mount made since unlink looked, where the kernel can (Linux 5.6).
func openDir(dir int, name string) (int, error) {
	const flags = unix.O_RDONLY | unix.O_DIRECTORY | unix.O_NOFOLLOW | unix.O_CLOEXEC
	fd, err := unix.Openat2(dir, name, &unix.OpenHow{Flags: flags, Resolve: unix.RESOLVE_NO_XDEV})
	if errors.Is(err, unix.ENOSYS) {
		return unix.Openat(dir, name, flags, 0)
	}
	return fd, err
}
