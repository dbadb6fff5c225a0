package volume

import (
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
)

// The directories under a pod's own, and the kubelet's mode for them.
const (
	volumesDir    = "volumes"         // PLUGIN/VOLUME: the contents
	pluginsDir    = "plugins"         // PLUGIN/VOLUME: records of set-up
	subPathsDir   = "volume-subpaths" // VOLUME/CONTAINER/INDEX: bind mounts
	devicesDir    = "volumeDevices"   // PLUGIN/VOLUME: links to raw block devices
	containersDir = "containers"      // there once a container has been made

	dirMode = 0o750
)

type podDir string

func (d podDir) join(parts ...string) string {
	return filepath.Join(append([]string{string(d)}, parts...)...)
}

// mountPath is where a container's mount with this index is prepared, if it is not of the volume itself.
func (d podDir) mountPath(volume, container string, index int) string {
	return d.join(subPathsDir, volume, container, strconv.Itoa(index))
}

// checkName guards what becomes one part of a path: no apiserver has validated a static pod.
func checkName(name string) error {
	if name == "" || name == "." || name == ".." || strings.Contains(name, "/") {
		return fmt.Errorf("%q cannot be a directory's name", name)
	}
	return nil
}
