package volume

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/resizelet/resizelet/cri/podspec"
)

var propagations = map[v1.MountPropagationMode]runtimeapi.MountPropagation{
	v1.MountPropagationNone:            runtimeapi.MountPropagation_PROPAGATION_PRIVATE,
	v1.MountPropagationHostToContainer: runtimeapi.MountPropagation_PROPAGATION_HOST_TO_CONTAINER,
	v1.MountPropagationBidirectional:   runtimeapi.MountPropagation_PROPAGATION_BIDIRECTIONAL,
}

// Mounts prepares a container's volume mounts, after a Sync that was Ready. env
// looks up the container's variables, for subPathExpr. recursiveReadOnly says
// whether the pod's runtime handler can make such mounts.
func (m *Manager) Mounts(pod *v1.Pod, c *v1.Container, env func(string) (string, bool), recursiveReadOnly bool) ([]*runtimeapi.Mount, error) {
	dir, err := m.podDir(pod.UID)
	if err := join(err, join(checkName(c.Name), checkContainer(c))); err != nil {
		return nil, err
	}
	var mounts, projections []*runtimeapi.Mount
	for i := range c.VolumeMounts {
		asked := &c.VolumeMounts[i]
		at := slices.IndexFunc(pod.Spec.Volumes, func(v v1.Volume) bool { return v.Name == asked.Name })
		if at < 0 {
			return nil, named(asked.Name, errors.New("the pod has no such volume"))
		}
		s, err := m.locate(pod, &pod.Spec.Volumes[at])
		if err != nil {
			return nil, named(asked.Name, err)
		}
		mount, err := describe(asked, s, recursiveReadOnly)
		if err != nil {
			return nil, named(asked.Name, err)
		}
		sub, err := subPathOf(asked, env)
		if err != nil {
			return nil, named(asked.Name, err)
		}
		if sub != "" {
			mount.HostPath = dir.join(subPathsFolder, s.name, c.Name, strconv.Itoa(i))
			if err := pinSubPath(s.path, sub, mount.HostPath); err != nil {
				return nil, named(asked.Name, fmt.Errorf("subPath %.200q: %w", sub, err))
			}
		} else if _, p := asProjection(&pod.Spec.Volumes[at]); p != nil {
			projections = append(projections, mount)
		}
		mounts = append(mounts, mount)
	}
	for _, mount := range mounts {
		if outer := enclosing(mounts, mount); slices.Contains(projections, outer) {
			if err := makeMountPoint(outer, mount); err != nil {
				return nil, fmt.Errorf("making the mount point %s: %w", mount.ContainerPath, err)
			}
		}
	}
	return mounts, nil
}

func describe(asked *v1.VolumeMount, s site, canRecurse bool) (*runtimeapi.Mount, error) {
	mount := &runtimeapi.Mount{
		ContainerPath: filepath.Join("/", asked.MountPath),
		HostPath:      s.path,
		Readonly:      asked.ReadOnly || s.readOnly,
		// A new label on the host's own files could lock the host out of them.
		SelinuxRelabel: s.kind != HostPath && (s.kind != Local || !s.readOnly),
	}
	if mode := asked.MountPropagation; mode != nil {
		var known bool
		if mount.Propagation, known = propagations[*mode]; !known {
			return nil, fmt.Errorf("unknown mountPropagation %q", *mode)
		}
	}
	if mode := asked.RecursiveReadOnly; mode != nil && *mode != v1.RecursiveReadOnlyDisabled {
		if *mode == v1.RecursiveReadOnlyEnabled && !canRecurse {
			return nil, errors.New("recursiveReadOnly is Enabled, and the runtime cannot make such mounts")
		}
		mount.RecursiveReadOnly = canRecurse && mount.Readonly
	}
	return mount, nil
}

// subPathOf refuses an unset or empty variable: pods that were meant to have a
// folder each would share one.
func subPathOf(asked *v1.VolumeMount, env func(string) (string, bool)) (string, error) {
	if asked.SubPathExpr == "" {
		return asked.SubPath, nil
	}
	var missing []string
	sub := podspec.Expand(asked.SubPathExpr, func(name string) (string, bool) {
		value, found := env(name)
		if value == "" {
			missing = append(missing, name)
		}
		return value, found
	})
	if len(missing) > 0 {
		return "", fmt.Errorf("subPathExpr %q: missing value for %s", asked.SubPathExpr, strings.Join(missing, ", "))
	}
	return sub, nil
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

// makeMountPoint does what the runtime cannot in a projection, which is read-only
// to it. The mount point takes the place of a link of the same name: behind the
// link it would go, and the mount with it, at the next update.
func makeMountPoint(outer, inner *runtimeapi.Mount) error {
	rel, _ := within(outer.ContainerPath, inner.ContainerPath)
	if strings.HasPrefix(rel, ownPrefix) {
		return errors.New("its name must not start with '..'")
	}
	top, _, _ := strings.Cut(rel, "/")
	top = filepath.Join(outer.HostPath, top)
	if info, err := os.Lstat(top); err == nil && info.Mode().Type() == fs.ModeSymlink {
		if err := os.Remove(top); err != nil {
			return err
		}
	}
	point := filepath.Join(outer.HostPath, rel)
	if info, err := os.Stat(inner.HostPath); err != nil || info.IsDir() {
		return os.MkdirAll(point, 0o755)
	}
	if err := os.MkdirAll(filepath.Dir(point), 0o755); err != nil {
		return err
	}
	return touch(point, 0o644)
}
