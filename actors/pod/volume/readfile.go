package volume

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"
)

// ReadFile reads a file of at most limit bytes from one of the pod's volumes, which
// its containers can rewrite at any moment. If the file is absent, the error is fs.ErrNotExist.
func (m *Manager) ReadFile(pod *v1.Pod, volume, path string, limit int64) ([]byte, error) {
	if err := checkSubPath(path); err != nil {
		return nil, err
	}
	_, at, err := m.find(pod, volume)
	if err != nil {
		return nil, err
	}
	f, err := openRegular(at.path, path)
	if err != nil {
		return nil, withoutPath(err)
	}
	defer func() { _ = f.Close() }()
	data, err := io.ReadAll(io.LimitReader(f, limit+1))
	if err == nil && int64(len(data)) > limit {
		return nil, fmt.Errorf("the file has more than %d bytes", limit)
	}
	return data, err
}

// openRegular follows no symlink out of dir, and looks at a file before it opens that
// for reading: a pipe would block, and a device might act.
func openRegular(dir, path string) (*os.File, error) {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return nil, err
	}
	defer func() { _ = root.Close() }()
	const mostLinks = 8
	for range mostLinks {
		handle, err := root.OpenFile(path, unix.O_PATH, 0)
		if err != nil {
			return nil, err
		}
		defer func() { _ = handle.Close() }()
		info, err := handle.Stat()
		switch {
		case err != nil:
			return nil, err
		case info.Mode().IsRegular():
			return os.Open(fdPath(int(handle.Fd())))
		case info.Mode()&os.ModeSymlink == 0:
			return nil, errors.New("it is not a regular file")
		}
		target, err := root.Readlink(path) // O_PATH has opened the link itself
		if err != nil {
			return nil, err
		}
		if filepath.IsAbs(target) {
			return nil, errEscapes
		}
		path = filepath.Dir(path) + "/" + target
	}
	return nil, unix.ELOOP
}
