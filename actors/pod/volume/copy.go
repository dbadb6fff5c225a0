package volume

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/podutil"
)

// A container gets a copy of a projection, on a tmpfs of its own, in two cases.
// A subPath is copied because an update deletes the files of the old version,
// and the runtime cannot mount a deleted file. The whole volume is copied for a
// container whose mount points would hide files from the pod's other containers.

// stagingSuffix names the place of a subPath's tmpfs while it is being filled.
const stagingSuffix = "~staging"

// withFiles runs f on the current version, which no other call changes meanwhile.
// The lock is on the marker, which no container can reach.
func (p projection) withFiles(f func(current files) error) error {
	marker, err := os.Open(p.marker)
	if err != nil {
		return err
	}
	defer func() { _ = marker.Close() }()
	if err := unix.Flock(int(marker.Fd()), unix.LOCK_EX); err != nil {
		return fmt.Errorf("locking %s: %w", p.marker, err)
	}
	// A child process may hold the descriptor between its fork and its exec.
	defer func() { _ = unix.Flock(int(marker.Fd()), unix.LOCK_UN) }()
	current, err := readFiles(p.path)
	if err != nil {
		return err
	}
	return f(current)
}

// update publishes what change makes of the current files, in the volume and in
// every copy of the whole volume.
func (p projection) update(pod *v1.Pod, change func(current files) files) error {
	return p.withFiles(func(current files) error {
		fresh, gid := change(current), fsGroup(pod)
		err := publish(p.path, current, fresh, gid)
		for c := range podutil.Containers(pod) {
			for i, m := range c.VolumeMounts {
				if dir := p.dir.mountPath(p.name, c.Name, i); m.Name == p.name && isWholeCopy(dir) {
					old, readErr := readFiles(dir)
					err = join(err, join(readErr, publish(dir, old, fresh, gid)))
				}
			}
		}
		return err
	})
}

// isWholeCopy tells such a copy from a subPath, which has no links. The kubelet
// may have mounted the volume itself there, which does no harm.
func isWholeCopy(dir string) bool {
	_, err := os.Readlink(filepath.Join(dir, currentLink))
	return err == nil
}

// copyWhole mounts on target a copy that update keeps current.
func (p projection) copyWhole(target string, gid int) error {
	return p.withFiles(func(current files) error {
		if err := p.mountEmpty(target); err != nil {
			return err
		}
		return publish(target, nil, current, gid)
	})
}

// copySubPath mounts on target a copy of a file or directory, which never changes.
// What the volume lacks is an empty directory.
func (p projection) copySubPath(sub, target string, gid int) error {
	if err := checkSubPath(sub); err != nil {
		return err
	}
	if sub = filepath.Clean(sub); sub == currentLink {
		sub = "."
	}
	sub = strings.TrimPrefix(sub, currentLink+"/")
	return p.withFiles(func(current files) (err error) {
		staging := target + stagingSuffix
		defer func() { err = join(err, removeMountPoint(staging)) }()
		if err := p.mountEmpty(staging); err != nil {
			return err
		}
		maps.DeleteFunc(current, func(name string, _ file) bool {
			_, inside := within(sub, name)
			return !inside
		})
		if err := writeVersion(staging, current, gid); err != nil {
			return err
		}
		return pinSubPath(staging, sub, target)
	})
}

// mountEmpty replaces what is at path with a tmpfs that has the volume's mode and group.
func (p projection) mountEmpty(path string) error {
	var root unix.Stat_t
	if err := unix.Stat(p.path, &root); err != nil {
		return &fs.PathError{Op: "stat", Path: p.path, Err: err}
	}
	if err := removeMountPoint(path); err != nil {
		return err
	}
	if err := os.MkdirAll(path, dirMode); err != nil {
		return err
	}
	if err := mountTmpfs(path, 0, 0); err != nil {
		return err
	}
	return errors.Join(os.Chown(path, noID, int(root.Gid)), unix.Chmod(path, root.Mode&0o7777))
}
