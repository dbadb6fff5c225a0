package volume

import (
	"cmp"
	"context"
	"errors"
	"slices"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/csi"
)

// Driver handles one kind of volume.
type Driver struct {
	// Source is the kind's field in a pod's volume or in a PersistentVolume.
	Source string
	// Plugin is the kubelet's directory for the kind, under a pod's volumes. It is
	// empty if the kind keeps nothing there.
	Plugin string
	// open does no I/O.
	open func(spec) (instance, error)
	// tearDown removes one entry of that directory. It must work from the disk alone.
	tearDown func(ctx context.Context, path string) error
}

const emptyDirPlugin = "kubernetes.io~empty-dir"

// drivers has every kind that the node supports. A pod that names another stays
// Pending. A new kind is a file with its instance, and a line here.
var drivers = []Driver{
	{"emptyDir", emptyDirPlugin, openEmptyDir, removeScratch},
	{"configMap", "kubernetes.io~configmap", openProjection, removeScratch},
	{"secret", "kubernetes.io~secret", openProjection, removeScratch},
	{"downwardAPI", "kubernetes.io~downward-api", openProjection, removeScratch},
	{"projected", "kubernetes.io~projected", openProjection, removeScratch},
	{"hostPath", "", openHostPath, nil},
	{"image", "", openImage, nil},
	{"local", localPlugin, openLocal, unmountLocal},
	{"nfs", "kubernetes.io~nfs", openNFS, unmountNFS},
	{"persistentVolumeClaim", "", openClaim, nil},
	{"ephemeral", "", openClaim, nil},
	{"csi", csi.Plugin, openCSI, removeUnpublished},
	// These in-tree kinds are migrated to CSI drivers.
	{"awsElasticBlockStore", csi.Plugin, openCSI, removeUnpublished},
	{"azureDisk", csi.Plugin, openCSI, removeUnpublished},
	{"azureFile", csi.Plugin, openCSI, removeUnpublished},
	{"cinder", csi.Plugin, openCSI, removeUnpublished},
	{"gcePersistentDisk", csi.Plugin, openCSI, removeUnpublished},
	{"portworxVolume", csi.Plugin, openCSI, removeUnpublished},
	{"vsphereVolume", csi.Plugin, openCSI, removeUnpublished},
}

// spec describes one volume of one pod to its driver.
type spec struct {
	opts Options
	pod  *v1.Pod
	dir  podDir
	vol  *v1.Volume
	pv   *binding // what vol's claim is bound to, if the driver is for that

	name   string // pv's, or else vol's
	plugin string
}

// path is where the kubelet would keep the volume.
func (s spec) path() string { return s.dir.join(volumesDir, s.plugin, s.name) }

// instance is one volume of one pod.
type instance interface {
	// sync sets the volume up, or refreshes it.
	sync(context.Context, Input) (Result, error)
	// locate finds the volume without the network, or gives errNotSetUp.
	locate() (location, error)
}

// resizer is an instance that may follow the pod's size.
type resizer interface {
	resize(Input) error
}

// location is where a volume that is set up lies.
type location struct {
	medium   Medium
	path     string
	name     string // under subPathsDir
	readOnly bool   // whatever the mount asks for
	block    bool   // path is a link to a raw block device
	// keepsLabels says that SELinux labels cannot be set on its files.
	keepsLabels bool
	csi         *csi.Key
}

// Medium is what holds a volume's data, which decides how its usage is counted.
type Medium uint8

const (
	Disk       Medium = iota // the node's ephemeral storage
	Memory                   // tmpfs or huge pages
	Host                     // the host's own files
	Persistent               // a file system that outlives the pod
)

var errNotSetUp = errors.New("the volume is not set up yet")

// sourceOf follows the API's default.
func sourceOf(vol *v1.Volume) string { return cmp.Or(chosen(vol.VolumeSource), "emptyDir") }

func driverFor(source string) (Driver, bool) {
	return findDriver(func(d Driver) bool { return d.Source == source })
}

func findDriver(match func(Driver) bool) (Driver, bool) {
	if i := slices.IndexFunc(drivers, match); i >= 0 {
		return drivers[i], true
	}
	return Driver{}, false
}

func (m *Manager) open(pod *v1.Pod, vol *v1.Volume) (instance, error) {
	dir, err := m.podDir(pod.UID)
	if err != nil {
		return nil, err
	}
	if err := join(checkName(vol.Name), checkVolume(vol)); err != nil {
		return nil, err
	}
	d, _ := driverFor(sourceOf(vol)) // checkVolume has found it
	return d.open(spec{opts: m.opts, pod: pod, dir: dir, vol: vol, name: vol.Name, plugin: d.Plugin})
}

// find locates the pod's volume with this name.
func (m *Manager) find(pod *v1.Pod, name string) (instance, location, error) {
	at := slices.IndexFunc(pod.Spec.Volumes, func(v v1.Volume) bool { return v.Name == name })
	if at < 0 {
		return nil, location{}, errors.New("the pod has no such volume")
	}
	d, err := m.open(pod, &pod.Spec.Volumes[at])
	if err != nil {
		return nil, location{}, err
	}
	s, err := d.locate()
	return d, s, err
}

func (m *Manager) locate(pod *v1.Pod, vol *v1.Volume) (location, error) {
	v, err := m.open(pod, vol)
	if err != nil {
		return location{}, err
	}
	return v.locate()
}
