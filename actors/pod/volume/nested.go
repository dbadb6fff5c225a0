package volume

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// mountPoint is the place of one mount inside another.
type mountPoint struct {
	rel   string // from the outer mount's root
	isDir bool
}

// mountPointsIn lists the mounts that lie directly in outer.
func mountPointsIn(outer *runtimeapi.Mount, mounts []*runtimeapi.Mount) (points []mountPoint) {
	for _, inner := range mounts {
		if enclosing(mounts, inner) == outer {
			rel, _ := within(outer.ContainerPath, inner.ContainerPath)
			info, err := os.Stat(inner.HostPath)
			points = append(points, mountPoint{rel, err != nil || info.IsDir()})
		}
	}
	return points
}

// enclosing returns the mount that inner's mount point lies in, if any.
func enclosing(mounts []*runtimeapi.Mount, inner *runtimeapi.Mount) (nearest *runtimeapi.Mount) {
	for _, m := range mounts {
		if rel, inside := within(m.ContainerPath, inner.ContainerPath); inside && rel != "." &&
			(nearest == nil || len(m.ContainerPath) > len(nearest.ContainerPath)) {
			nearest = m
		}
	}
	return nearest
}

// canShare reports whether the mount points may be made in the volume that all
// containers see. That holds for new directories. An empty file would pass for a
// key, or hide one that comes later.
func (p projection) canShare(points []mountPoint) bool {
	return !slices.ContainsFunc(points, func(point mountPoint) bool {
		top, _, _ := strings.Cut(point.rel, "/")
		return !point.isDir || exists(filepath.Join(p.path, currentLink, top))
	})
}

// makeMountPoints does in dir, which is the volume or a copy, what the runtime
// cannot, since a projection is read-only to it.
func (p projection) makeMountPoints(dir string, points []mountPoint) error {
	return p.withFiles(func(current files) error {
		for _, point := range points {
			if err := point.makeIn(dir); err != nil {
				return fmt.Errorf("making the mount point %s: %w", point.rel, err)
			}
		}
		if dir != p.path && !isWholeCopy(dir) {
			return nil
		}
		return tidy(dir, current)
	})
}

// makeIn replaces any link on the way. Behind a link the mount point would go,
// and the mount with it, at the next update.
func (point mountPoint) makeIn(dir string) error {
	if strings.HasPrefix(point.rel, ownPrefix) {
		return errors.New("the name must not start with '..'")
	}
	path := dir
	for _, name := range parts(point.rel) {
		path = filepath.Join(path, name)
		if info, err := os.Lstat(path); err == nil && info.Mode().Type() == fs.ModeSymlink {
			if err := os.Remove(path); err != nil {
				return err
			}
		}
	}
	if point.isDir {
		return os.MkdirAll(path, 0o755)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return touch(path, 0o644)
}
