package volume

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"reflect"
	"strconv"
	"strings"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/podutil"
)

// Kind is what backs a volume.
type Kind uint8

// The kinds. A claim has that of the volume it is bound to.
const (
	EmptyDirDisk Kind = iota
	EmptyDirMemory
	EmptyDirHugePages
	ConfigMap
	Secret
	DownwardAPI
	Projected
	HostPath
	Local
)

// The folders under a pod's own, and the kubelet's mode for them.
const (
	volumesFolder    = "volumes"         // PLUGIN/VOLUME: the contents
	pluginsFolder    = "plugins"         // PLUGIN/VOLUME: notes on set-up
	subPathsFolder   = "volume-subpaths" // VOLUME/CONTAINER/INDEX: bind mounts
	devicesFolder    = "volumeDevices"   // PLUGIN/VOLUME: only ever the kubelet's
	containersFolder = "containers"      // there once a container has been made

	folderMode = 0o750
)

// plugins has the kubelet's folder name for each kind that has a folder.
var plugins = map[Kind]string{
	EmptyDirDisk:      "kubernetes.io~empty-dir",
	EmptyDirMemory:    "kubernetes.io~empty-dir",
	EmptyDirHugePages: "kubernetes.io~empty-dir",
	ConfigMap:         "kubernetes.io~configmap",
	Secret:            "kubernetes.io~secret",
	DownwardAPI:       "kubernetes.io~downward-api",
	Projected:         "kubernetes.io~projected",
	Local:             "kubernetes.io~local-volume",
}

// podDir is a pod's own folder.
type podDir string

func (d podDir) join(parts ...string) string {
	return filepath.Join(append([]string{string(d)}, parts...)...)
}

func (d podDir) volume(k Kind, name string) string { return d.join(volumesFolder, plugins[k], name) }

// mountPath is where a container's mount with this index is prepared, if it is not of the volume itself.
func (d podDir) mountPath(volume, container string, index int) string {
	return d.join(subPathsFolder, volume, container, strconv.Itoa(index))
}

// checkName guards what becomes one part of a path: no apiserver has validated a static pod.
func checkName(name string) error {
	if name == "" || name == "." || name == ".." || strings.Contains(name, "/") {
		return fmt.Errorf("%q cannot be a folder's name", name)
	}
	return nil
}

// driver handles one volume of one pod. Removal is not its job, since that must
// work from the disk alone: see TearDown.
type driver interface {
	// sync sets the volume up, or refreshes it.
	sync(context.Context, Input) (Result, error)
	// locate finds the volume without the network, or gives errNotSetUp.
	locate() (site, error)
}

// resizer is a driver whose volume may follow the pod's size.
type resizer interface {
	resize(Input) error
}

// site is a volume that is set up.
type site struct {
	kind     Kind
	path     string
	name     string // under subPathsFolder
	readOnly bool   // whatever the mount asks for
}

var errNotSetUp = errors.New("it is not set up yet")

func (m *Manager) driverFor(pod *v1.Pod, vol *v1.Volume) (driver, error) {
	dir, err := m.podDir(pod.UID)
	if err != nil {
		return nil, err
	}
	if err := join(checkName(vol.Name), checkVolume(vol)); err != nil {
		return nil, err
	}
	if kind, p := asProjection(vol); p != nil {
		return newProjection(m.opts.Objects, dir, kind, vol.Name, p), nil
	}
	switch {
	case vol.HostPath != nil:
		return hostPath{vol.Name, vol.HostPath}, nil
	case claimName(pod, vol) != "":
		return claim{m.opts, dir, pod, vol}, nil
	case vol.EmptyDir != nil:
		return newEmptyDir(dir, vol.Name, vol.EmptyDir)
	}
	return newEmptyDir(dir, vol.Name, &v1.EmptyDirVolumeSource{}) // the API's default
}

func (m *Manager) locate(pod *v1.Pod, vol *v1.Volume) (site, error) {
	d, err := m.driverFor(pod, vol)
	if err != nil {
		return site{}, err
	}
	return d.locate()
}

// UnsupportedError names a field that this node cannot honour.
type UnsupportedError struct {
	Field string
}

func (e *UnsupportedError) Error() string { return e.Field + " is not supported by resizelet" }

// Check returns an *UnsupportedError if the pod's spec asks anything of volumes
// that the node cannot do. What a claim is bound to shows only in Sync.
func Check(pod *v1.Pod) error {
	for _, vol := range used(pod) {
		if err := checkVolume(vol); err != nil {
			return err
		}
	}
	for c := range podutil.Containers(pod) {
		if err := checkContainer(c); err != nil {
			return err
		}
	}
	return nil
}

func checkContainer(c *v1.Container) error {
	if len(c.VolumeDevices) > 0 {
		return &UnsupportedError{fmt.Sprintf("volumeDevices of container %q", c.Name)}
	}
	for _, mount := range c.VolumeMounts {
		if len(mount.BindMountOptions) > 0 {
			return &UnsupportedError{fmt.Sprintf("volumeMounts[%s].bindMountOptions of container %q", mount.Name, c.Name)}
		}
	}
	return nil
}

func checkVolume(vol *v1.Volume) error {
	switch source := chosen(vol.VolumeSource); source {
	case "", "emptyDir", "hostPath", "configMap", "secret", "downwardAPI", "persistentVolumeClaim", "ephemeral":
	case "projected":
		for i, s := range vol.Projected.Sources {
			switch source := chosen(s); source {
			case "", "configMap", "secret", "downwardAPI", "serviceAccountToken":
			default:
				return &UnsupportedError{fmt.Sprintf("spec.volumes[%s].projected.sources[%d].%s", vol.Name, i, source)}
			}
		}
	default:
		return &UnsupportedError{fmt.Sprintf("spec.volumes[%s].%s", vol.Name, source)}
	}
	return nil
}

// chosen returns the API's name for the member of a union that is set, so that
// kinds added to the API later are refused by name too.
func chosen[U v1.VolumeSource | v1.VolumeProjection | v1.PersistentVolumeSource](union U) string {
	v := reflect.ValueOf(union)
	for i := range v.NumField() {
		if !v.Field(i).IsZero() {
			name, _, _ := strings.Cut(v.Type().Field(i).Tag.Get("json"), ",")
			return name
		}
	}
	return ""
}
