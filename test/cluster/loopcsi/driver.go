// Package loopcsi runs test/csidriver on the test cluster, as a DaemonSet with the
// real node-driver-registrar. It stands in for external-provisioner and
// external-attacher; the controller manager binds, attaches and detaches as ever.
package loopcsi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/resizelet/resizelet/test/cluster"
	"github.com/resizelet/resizelet/test/cluster/loop"
	"github.com/resizelet/resizelet/test/csidriver/control"
)

// Image has the driver and the registrar. It goes in cluster.Options.Images.
var Image = cluster.Image{
	Name:     "resizelet.test/csidriver:1",
	Programs: map[string]string{"/bin/csidriver": Command},
	Tools:    []string{Registrar},
}

// Programs go in cluster.Options.Programs. StartResizer also needs Resizer there.
func Programs() []string { return []string{"mkfs.xfs", "xfs_growfs"} }

// Resizer is external-resizer's program.
const Resizer = "csi-resizer"

// NodeID is what every driver calls the node.
const NodeID = "machine-1"

// Options say how a driver differs from one that attaches and stages.
type Options struct {
	// Name is made up if it is empty. The StorageClass has it too.
	Name  string
	Spec  storagev1.CSIDriverSpec
	Flags []string // of test/csidriver
}

// Driver is one deployment of the driver.
type Driver struct {
	control.Dir
	Name string

	env        *cluster.Env
	options    Options
	controller csi.ControllerClient
	attached   sync.Map // a volume's handle -> when it was last reported as attached
}

var drivers atomic.Int32

// Deploy runs a driver in e's namespace, until e ends, and waits for its
// registration. Pods that use it must go first, so they need another namespace.
func Deploy(e *cluster.Env, options Options) *Driver {
	d := newDriver(e, options)
	d.Start()
	return d
}

func newDriver(e *cluster.Env, options Options) *Driver {
	name := cmp.Or(options.Name, fmt.Sprintf("loop-%d.resizelet.test", drivers.Add(1)))
	d := &Driver{Dir: control.Dir(filepath.Join(loop.Dir, name)), Name: name, env: e, options: options}
	e.Must(os.MkdirAll(string(d.Dir), 0o755))
	meta := metav1.ObjectMeta{Name: name}
	_, err := e.Admin.StorageV1().CSIDrivers().Create(e.Ctx, &storagev1.CSIDriver{ObjectMeta: meta, Spec: options.Spec}, metav1.CreateOptions{})
	e.Must(err)
	_, err = e.Admin.StorageV1().StorageClasses().Create(e.Ctx, &storagev1.StorageClass{ObjectMeta: meta, Provisioner: name, AllowVolumeExpansion: new(true)}, metav1.CreateOptions{})
	e.Must(err)

	const redial = 50 * time.Millisecond
	conn, err := grpc.NewClient("unix://"+d.Socket(), grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithDefaultCallOptions(grpc.WaitForReady(true)),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: backoff.Config{BaseDelay: redial, Multiplier: 1, MaxDelay: redial}, MinConnectTimeout: time.Minute}))
	e.Must(err)
	context.AfterFunc(e.Ctx, func() { _ = conn.Close() })
	d.controller = csi.NewControllerClient(conn)
	go d.serveAttachments()
	return d
}

// Socket is where the driver listens.
func (d *Driver) Socket() string { return Socket(d.Name) }

// Socket is where the driver with this name listens.
func Socket(driver string) string {
	return filepath.Join(cluster.RootDir, "plugins", driver, "csi.sock")
}

func (d *Driver) command() []string {
	return append([]string{
		"csidriver", "--name=" + d.Name, "--node=" + NodeID, "--socket=" + d.Socket(), "--dir=" + string(d.Dir),
		"--tools=" + filepath.Dir(cluster.Kubelet.Path()), "--attach=" + strconv.FormatBool(ptr.Deref(d.options.Spec.AttachRequired, true)),
	}, d.options.Flags...)
}

const registryDir = cluster.RootDir + "/plugins_registry"

func registrarCommand(driver string) []string {
	return []string{
		Registrar, "--csi-address=" + Socket(driver), "--kubelet-registration-path=" + Socket(driver),
		"--plugin-registration-path=" + registryDir, "--timeout=1m",
	}
}

// Start creates the DaemonSet, and waits until the driver is registered.
func (d *Driver) Start() {
	driver := v1.Container{Name: "driver", Image: Image.Name, Command: d.command()}
	_, err := d.env.Admin.AppsV1().DaemonSets(d.env.Namespace).Create(d.env.Ctx, DaemonSet(d.Name, driver, "/dev", string(d.Dir)), metav1.CreateOptions{})
	d.env.Must(err)
	WaitRegistered(d.env, d.Name)
}

// DaemonSet runs any driver beside the registrar. The driver has the agent's
// directory and the given ones at their own paths, and listens on plugins/NAME/csi.sock.
func DaemonSet(name string, driver v1.Container, dirs ...string) *appsv1.DaemonSet {
	registrar := v1.Container{Name: "registrar", Image: Image.Name, Command: registrarCommand(name)}
	spec := v1.PodSpec{HostNetwork: true, HostPID: true, PriorityClassName: "system-node-critical", TerminationGracePeriodSeconds: new(int64(5))}
	share := func(c *v1.Container, path string, kind v1.HostPathType, propagation v1.MountPropagationMode) {
		name := fmt.Sprintf("host-%d", len(spec.Volumes))
		spec.Volumes = append(spec.Volumes, v1.Volume{Name: name, VolumeSource: v1.VolumeSource{HostPath: &v1.HostPathVolumeSource{Path: path, Type: &kind}}})
		c.VolumeMounts = append(c.VolumeMounts, v1.VolumeMount{Name: name, MountPath: path, MountPropagation: &propagation})
	}
	share(&registrar, registryDir, v1.HostPathDirectory, v1.MountPropagationNone)
	share(&registrar, filepath.Dir(Socket(name)), v1.HostPathDirectoryOrCreate, v1.MountPropagationNone)
	share(&driver, cluster.RootDir, v1.HostPathDirectory, v1.MountPropagationBidirectional)
	for _, dir := range dirs {
		share(&driver, dir, v1.HostPathDirectory, v1.MountPropagationNone)
	}
	driver.SecurityContext = &v1.SecurityContext{Privileged: new(true)}
	spec.Containers = []v1.Container{driver, registrar}
	labels := map[string]string{"driver": name}
	return &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: appsv1.DaemonSetSpec{
		Selector: &metav1.LabelSelector{MatchLabels: labels},
		Template: v1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: spec},
	}}
}

// WaitRegistered waits until the CSINode lists a driver, and returns the entry.
func WaitRegistered(e *cluster.Env, name string) (entry *storagev1.CSINodeDriver) {
	e.Eventually("the CSINode to list "+name, func() (err error) {
		if entry, err = registration(e, name); err == nil && entry == nil {
			err = errors.New("it does not")
		}
		return err
	})
	return entry
}

func registration(e *cluster.Env, name string) (*storagev1.CSINodeDriver, error) {
	node, err := e.Admin.StorageV1().CSINodes().Get(e.Ctx, cluster.NodeName, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(node.Spec.Drivers, func(d storagev1.CSINodeDriver) bool { return d.Name == name }); i >= 0 {
		return &node.Spec.Drivers[i], nil
	}
	return nil, nil
}

// Pod is the driver's pod.
func (d *Driver) Pod() *v1.Pod {
	list, err := d.env.Pods.List(d.env.Ctx, metav1.ListOptions{LabelSelector: "driver=" + d.Name})
	if err == nil && len(list.Items) != 1 {
		err = fmt.Errorf("driver %s has %d pods", d.Name, len(list.Items))
	}
	d.env.Must(err)
	return &list.Items[0]
}

// Stop deletes the DaemonSet, and waits until its pod has gone and the CSINode no longer lists the driver.
func (d *Driver) Stop() {
	pod := d.Pod()
	d.env.Must(d.env.Admin.AppsV1().DaemonSets(d.env.Namespace).Delete(d.env.Ctx, d.Name, metav1.DeleteOptions{}))
	d.env.WaitGone(pod)
	d.env.Eventually("the CSINode to drop "+d.Name, func() error {
		entry, err := registration(d.env, d.Name)
		if entry != nil {
			err = errors.New("it has not")
		}
		return err
	})
}

// StartResizer runs the real external-resizer for the driver. It needs no pod, since it may run anywhere.
func (d *Driver) StartResizer() {
	d.spawn(Resizer, "--csi-address="+d.Socket(), "--kubeconfig="+cluster.AdminKubeconfig, "--timeout=1m")
}
