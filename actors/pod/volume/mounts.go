package volume

import (
	"errors"
	"fmt"
	"path/filepath"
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
	_, err := m.podDir(pod.UID)
	if err := join(err, join(checkName(c.Name), checkContainer(c))); err != nil {
		return nil, err
	}
	mounts := make([]*runtimeapi.Mount, len(c.VolumeMounts))
	projections := make([]*projection, len(mounts))
	for i := range c.VolumeMounts {
		if mounts[i], projections[i], err = m.mount(pod, c, i, env, recursiveReadOnly); err != nil {
			return nil, named(c.VolumeMounts[i].Name, err)
		}
	}
	for i, p := range projections {
		points := mountPointsIn(mounts[i], mounts)
		if p == nil || len(points) == 0 {
			continue
		}
		if mounts[i].HostPath == p.path && !p.canShare(points) {
			mounts[i].HostPath = p.dir.mountPath(p.name, c.Name, i)
			if err := p.copyWhole(mounts[i].HostPath, fsGroup(pod)); err != nil {
				return nil, named(p.name, err)
			}
		}
		if err := p.makeMountPoints(mounts[i].HostPath, points); err != nil {
			return nil, named(p.name, err)
		}
	}
	return mounts, nil
}

// mount prepares the container's mount with this index. If its volume is a
// projection, that is returned too.
func (m *Manager) mount(pod *v1.Pod, c *v1.Container, index int, env func(string) (string, bool), recursiveReadOnly bool) (*runtimeapi.Mount, *projection, error) {
	asked := &c.VolumeMounts[index]
	d, s, err := m.find(pod, asked.Name)
	if err != nil {
		return nil, nil, err
	}
	if s.block {
		return nil, nil, errors.New("it is in volumeMounts, but its volumeMode is Block")
	}
	mount, err := describe(asked, s, recursiveReadOnly)
	if err != nil {
		return nil, nil, err
	}
	sub, err := subPathOf(asked, env)
	if err != nil {
		return nil, nil, err
	}
	if image, ok := d.(imageVolume); ok {
		return mount, nil, image.setSubPath(mount, sub)
	}
	var projected *projection
	if p, ok := d.(projection); ok {
		projected = &p
	}
	if sub == "" || projected != nil && filepath.Clean(sub) == "." && !stepsBack(sub) {
		return mount, projected, nil
	}
	mount.HostPath = podDir(m.opts.Layout.Pod(pod.UID)).mountPath(s.name, c.Name, index)
	if projected != nil {
		err = projected.copySubPath(sub, mount.HostPath, fsGroup(pod))
	} else {
		err = pinSubPath(s.path, sub, mount.HostPath)
	}
	if err != nil {
		return nil, nil, fmt.Errorf("subPath %.200q: %w", sub, err)
	}
	return mount, projected, nil
}

func describe(asked *v1.VolumeMount, s location, canRecurse bool) (*runtimeapi.Mount, error) {
	mount := &runtimeapi.Mount{
		ContainerPath: filepath.Join("/", asked.MountPath),
		HostPath:      s.path,
		Readonly:      asked.ReadOnly || s.readOnly,
		// A new label on the host's own files could lock the host out of them.
		SelinuxRelabel: s.medium != Host && !s.keepsLabels && (s.medium != Persistent || !s.readOnly),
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
// directory each would share one.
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
