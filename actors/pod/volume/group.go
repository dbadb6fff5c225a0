package volume

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"syscall"

	v1 "k8s.io/api/core/v1"
)

// noID is what chown takes for "leave it".
const noID = -1

// What fsGroup adds to the modes in a writable volume.
const (
	groupFile fs.FileMode = 0o660
	groupDir  fs.FileMode = 0o770 | fs.ModeSetgid
)

func fsGroup(pod *v1.Pod) int {
	if sc := pod.Spec.SecurityContext; sc != nil && sc.FSGroup != nil {
		return int(*sc.FSGroup)
	}
	return noID
}

// soleUser is the user that all of the pod's containers run as, if the spec says so.
func soleUser(pod *v1.Pod) int {
	user := noID
	for _, containers := range [][]v1.Container{pod.Spec.InitContainers, pod.Spec.Containers} {
		for _, c := range containers {
			var id *int64
			if sc := pod.Spec.SecurityContext; sc != nil {
				id = sc.RunAsUser
			}
			if sc := c.SecurityContext; sc != nil && sc.RunAsUser != nil {
				id = sc.RunAsUser
			}
			if id == nil || user != noID && user != int(*id) {
				return noID
			}
			user = int(*id)
		}
	}
	return user
}

// rootSuffices reports whether the pod's fsGroupChangePolicy spares a volume the walk.
func rootSuffices(pod *v1.Pod, root fs.FileInfo) bool {
	policy := pod.Spec.SecurityContext.FSGroupChangePolicy
	return policy != nil && *policy == v1.FSGroupChangeOnRootMismatch && belongsTo(root, fsGroup(pod))
}

func belongsTo(dir fs.FileInfo, gid int) bool {
	return int(dir.Sys().(*syscall.Stat_t).Gid) == gid && dir.Mode()&groupDir == groupDir
}

// giveToGroup lets the group read and write everything under path. It works
// through os.Root, since another pod may be swapping files for symlinks.
func giveToGroup(ctx context.Context, path string, gid int) error {
	if gid == noID {
		return nil
	}
	root, err := os.OpenRoot(path)
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	if err := giveEntry(ctx, root, ".", gid, 0); err != nil {
		return fmt.Errorf("applying fsGroup %d: %w", gid, err)
	}
	return nil
}

// deepestGiven bounds the open files of one walk. No path within PATH_MAX is deeper.
const deepestGiven = 2048

// giveEntry changes a directory after its contents, so that the root, which is all
// that OnRootMismatch looks at, is right only once everything is.
func giveEntry(ctx context.Context, parent *os.Root, name string, gid, depth int) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	info, err := parent.Lstat(name)
	if err != nil {
		return err
	}
	mode := info.Mode() | groupFile
	if info.IsDir() {
		mode |= groupDir
		if err := giveContents(ctx, parent, name, gid, depth+1); err != nil {
			return err
		}
	}
	if err := parent.Lchown(name, noID, gid); err != nil || info.Mode().Type() == fs.ModeSymlink {
		return unlessFixed(err)
	}
	return unlessFixed(parent.Chmod(name, mode))
}

// unlessFixed forgives a file whose group and mode not even root can change: one
// that is immutable, or on a file system that is read-only or has no owners.
func unlessFixed(err error) error {
	if errors.Is(err, syscall.EPERM) || errors.Is(err, syscall.EROFS) || errors.Is(err, errors.ErrUnsupported) {
		return nil
	}
	return err
}

func giveContents(ctx context.Context, parent *os.Root, name string, gid, depth int) error {
	if depth > deepestGiven {
		return fmt.Errorf("directories are nested more than %d deep", deepestGiven)
	}
	root, err := parent.OpenRoot(name)
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }()
	dir, err := root.Open(".")
	if err != nil {
		return err
	}
	defer func() { _ = dir.Close() }()
	for {
		names, err := dir.Readdirnames(batch)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		for _, name := range names {
			if err := giveEntry(ctx, root, name, gid, depth); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
	}
}
