package volume

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/actors/csi"
)

// ErrForeign says that a pod's directory has a volume or a mount that this package
// did not make, such as a FlexVolume of the kubelet's. It has been left as it is.
var ErrForeign = errors.New("left for the kubelet to remove, since resizelet did not set it up")

// TearDown unmounts and removes the volumes of a pod whose containers have
// stopped. It needs no spec. What a hostPath or a claim holds is never touched.
// errors.Is(err, ErrForeign) holds only if all the rest is done.
func (m *Manager) TearDown(ctx context.Context, uid types.UID) error {
	dir, volumes, err := m.onDisk(uid)
	if err != nil {
		return err
	}
	devices, err := descendants(dir.join(devicesDir), 2)
	if err != nil {
		return err
	}
	foreign := slices.DeleteFunc(slices.Clone(devices), func(link string) bool { return deviceTearDowns[pluginAt(link)] != nil })
	for _, path := range volumes {
		if _, ok := driverAt(path); !ok {
			foreign = append(foreign, path)
		}
	}
	tearDown := func(ofCSI bool) (err error) {
		for _, path := range volumes {
			if d, ok := driverAt(path); ok && (d.Plugin == csi.Plugin) == ofCSI {
				err = join(err, d.tearDown(ctx, path))
			}
		}
		for _, link := range devices {
			if tearDown := deviceTearDowns[pluginAt(link)]; tearDown != nil && (pluginAt(link) == csi.Plugin) == ofCSI {
				err = join(err, tearDown(ctx, m.opts, uid, link))
			}
		}
		return err
	}
	// CSI volumes go last. A subPath would keep one mounted behind its driver's back,
	// and a driver that is away must not keep the pod's secrets on the node.
	unpinErr := unpinSubPaths(dir, foreign)
	if err = tearDown(false); unpinErr != nil {
		return join(unpinErr, err)
	}
	if m.opts.CSI != nil {
		err = join(err, m.opts.CSI.Release(ctx, uid))
	}
	if err != nil {
		return err
	}
	if err := tearDown(true); err != nil {
		return err
	}
	for _, plugin := range []string{emptyDirPlugin, bindingsPlugin} {
		if err := removeTree(ctx, dir.join(pluginsDir, plugin), refuse); err != nil {
			return err
		}
	}
	for _, path := range foreign {
		err = join(err, fmt.Errorf("%s: %w", path, ErrForeign))
	}
	return err
}

// RemovePodDir tears the pod's volumes down and removes its directory.
func (m *Manager) RemovePodDir(ctx context.Context, uid types.UID) error {
	if err := m.TearDown(ctx, uid); err != nil {
		return err
	}
	return removeTree(ctx, m.opts.Layout.Pod(uid), refuse)
}

// Suspend gives up the CSI volumes of a pod whose containers have stopped, until Resume.
// It does not wait for their drivers. The pod's other volumes keep their files.
func (m *Manager) Suspend(uid types.UID) error {
	dir, volumes, err := m.onDisk(uid)
	if err != nil {
		return err
	}
	others := slices.DeleteFunc(volumes, func(path string) bool { return pluginAt(path) == csi.Plugin })
	if err := unpinSubPaths(dir, others); err != nil {
		return err
	}
	m.opts.CSI.Suspend(uid)
	return nil
}

// Resume undoes Suspend.
func (m *Manager) Resume(uid types.UID) { m.opts.CSI.Resume(uid) }

// onDisk returns a pod's directory and the volumes in it.
func (m *Manager) onDisk(uid types.UID) (dir podDir, volumes []string, err error) {
	if dir, err = m.podDir(uid); err == nil {
		volumes, err = descendants(dir.join(volumesDir), 2)
	}
	return dir, volumes, err
}

func refuse(string) error { return fmt.Errorf("a mount point: %w", ErrForeign) }

func driverAt(volume string) (Driver, bool) {
	return findDriver(func(d Driver) bool { return d.Plugin == pluginAt(volume) })
}

func unpinSubPaths(dir podDir, except []string) error {
	volumes, err := descendants(dir.join(subPathsDir), 1)
	for _, volume := range volumes {
		if slices.ContainsFunc(except, func(f string) bool { return filepath.Base(f) == filepath.Base(volume) }) {
			continue
		}
		for depth := 2; depth >= 0; depth-- { // the mounts, their containers' directories, the volume's
			paths, listErr := descendants(volume, depth)
			err = join(err, listErr)
			for _, path := range paths {
				err = join(err, removeMountPoint(path))
			}
		}
	}
	return err
}

// descendants returns the paths that lie exactly depth levels beneath dir.
func descendants(dir string, depth int) ([]string, error) {
	if depth == 0 {
		return []string{dir}, nil
	}
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var paths []string
	for _, e := range entries {
		if depth > 1 && !e.IsDir() {
			continue
		}
		below, err := descendants(filepath.Join(dir, e.Name()), depth-1)
		if err != nil {
			return nil, err
		}
		paths = append(paths, below...)
	}
	return paths, nil
}
