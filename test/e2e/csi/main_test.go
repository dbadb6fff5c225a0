// Package csi_test runs volumes through real drivers, and the other kinds that are
// mounted from a device. The driver is test/csidriver unless a test says otherwise.
// Every test ends by checking that it has left nothing on the node, and that the
// driver has seen no call out of order.
package csi_test

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/moby/sys/mountinfo"
	"google.golang.org/protobuf/proto"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/resizelet/resizelet/test/cluster"
	"github.com/resizelet/resizelet/test/cluster/loop"
	"github.com/resizelet/resizelet/test/cluster/loopcsi"
	"github.com/resizelet/resizelet/test/csidriver/control"
)

func TestMain(m *testing.M) {
	options := cluster.Options{
		BothAgents: true, Agent: settings(cluster.DefaultAgent()),
		Images: []cluster.Image{loopcsi.Image}, Programs: append(loopcsi.Programs(), "dbus-daemon"), Commands: []string{"./cmd/resizectl"},
	}
	if os.Getenv("LONG") != "" {
		options.Images = append(options.Images, cluster.Postgres, secretsStoreImage)
		options.Programs = append(options.Programs, loopcsi.Resizer, "csi-sanity")
		options.Commands = append(options.Commands, "./cmd/kubectl-resize")
	}
	cluster.Main(m, options)
}

// settings shorten the kubelet's timers. resizelet keeps its defaults, since it must not need them.
func settings(agent cluster.Agent) cluster.Settings {
	config := cluster.Config{"volumeStatsAggPeriod": "1s", "syncFrequency": nil, "nodeStatusUpdateFrequency": nil, "featureGates": cluster.FeatureGates("CSIVolumeHealth")}
	if agent == cluster.Kubelet {
		config["syncFrequency"], config["nodeStatusUpdateFrequency"] = "2s", "1s"
	}
	return cluster.Settings{Agent: agent, Config: config}
}

// env is a namespace for pods, and perhaps a driver of the test's own.
type env struct {
	*cluster.Env
	t      *testing.T
	driver *loopcsi.Driver
	pods   []*v1.Pod
}

// newEnv is for a test that stops the agent.
func newEnv(t *testing.T, options loopcsi.Options) *env {
	return withDriver(t, loopcsi.Deploy(cluster.New(t), options))
}

func parallel(t *testing.T, options loopcsi.Options) *env {
	t.Parallel()
	return newEnv(t, options)
}

func withDriver(t *testing.T, driver *loopcsi.Driver) *env {
	e := &env{t: t, driver: driver}
	after := cluster.New(t) // outlasts the namespace of the pods
	t.Cleanup(func() {
		if e.Env = after; !t.Failed() {
			e.awaitNothingLeft()
		}
	})
	e.Env = cluster.New(t)
	t.Cleanup(func() {
		if t.Failed() && driver != nil {
			t.Logf("--- the driver's calls\n%s", e.transcript())
		}
	})
	return e
}

// create also has the end of the test look for what the pod has left.
func (e *env) create(pod *v1.Pod) *v1.Pod {
	e.t.Helper()
	pod = e.Create(pod)
	e.pods = append(e.pods, pod)
	return pod
}

func (e *env) run(pod *v1.Pod) *v1.Pod {
	e.t.Helper()
	return e.WaitReady(e.create(pod))
}

// remove deletes a pod, and does not wait.
func (e *env) remove(pod *v1.Pod) {
	e.t.Helper()
	e.Must(e.Pods.Delete(e.Ctx, pod.Name, metav1.DeleteOptions{}))
}

// force takes a pod out of the API at once.
func (e *env) force(pod *v1.Pod) {
	e.t.Helper()
	e.Must(e.Pods.Delete(e.Ctx, pod.Name, *metav1.NewDeleteOptions(0)))
}

// newPod has one idle container, "main", which has each claim at /CLAIM.
func newPod(name string, volumes ...*loopcsi.Volume) *v1.Pod {
	pod := cluster.Pod(name, cluster.Container("main", cluster.Idle, "cpu=10m:500m"))
	pod.Spec.HostNetwork, pod.Spec.AutomountServiceAccountToken = true, new(false)
	for _, v := range volumes {
		if isRaw(v) {
			addDevice(pod, v.Claim, v.Source())
		} else {
			addMount(pod, v.Claim, v.Source())
		}
	}
	return pod
}

func isRaw(v *loopcsi.Volume) bool { return *v.PV.Spec.VolumeMode == v1.PersistentVolumeBlock }

func addMount(pod *v1.Pod, name string, source v1.VolumeSource) *v1.Pod {
	c := &pod.Spec.Containers[0]
	pod.Spec.Volumes = append(pod.Spec.Volumes, v1.Volume{Name: name, VolumeSource: source})
	c.VolumeMounts = append(c.VolumeMounts, v1.VolumeMount{Name: name, MountPath: "/" + name})
	return pod
}

func addDevice(pod *v1.Pod, name string, source v1.VolumeSource) {
	c := &pod.Spec.Containers[0]
	pod.Spec.Volumes = append(pod.Spec.Volumes, v1.Volume{Name: name, VolumeSource: source})
	c.VolumeDevices = append(c.VolumeDevices, v1.VolumeDevice{Name: name, DevicePath: "/" + name})
}

func addSubPath(pod *v1.Pod, volume, sub string) *v1.Pod {
	c := &pod.Spec.Containers[0]
	c.VolumeMounts = append(c.VolumeMounts, v1.VolumeMount{Name: volume, MountPath: "/" + sub, SubPath: sub})
	return pod
}

func withGroup(pod *v1.Pod, gid int64) *v1.Pod {
	pod.Spec.SecurityContext = &v1.PodSecurityContext{FSGroup: &gid}
	return pod
}

func podDir(pod *v1.Pod, parts ...string) string {
	return filepath.Join(cluster.RootDir, "pods", string(pod.UID), filepath.Join(parts...))
}

// expect checks what a script prints in "main", with any white space as one blank.
func (e *env) expect(pod *v1.Pod, script, want string) {
	e.t.Helper()
	if got := strings.Join(strings.Fields(e.Exec(pod, "main", script)), " "); got != want {
		e.t.Errorf("in pod %s, %q printed %q, want %q", pod.Name, script, got, want)
	}
}

// awaitWarning waits for a warning about the pod that has the text.
func (e *env) awaitWarning(pod *v1.Pod, text string) {
	e.t.Helper()
	e.Eventually("a warning with "+text, func() error {
		return want(slices.ContainsFunc(e.Events(pod), func(event v1.Event) bool {
			return event.Type == v1.EventTypeWarning && strings.Contains(event.Message, text)
		}), "there is none")
	})
}

// want is nil if ok, and else the complaint.
func want(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, args...)
}

func (e *env) check(errs ...error) {
	e.t.Helper()
	if err := errors.Join(errs...); err != nil {
		e.t.Error(err)
	}
}

// fault lasts until lift is called, or the test ends.
func (e *env) fault(method control.Method, handle string, fault control.Fault) (lift func()) {
	e.t.Helper()
	e.Must(e.driver.SetFault(method, handle, fault))
	lift = func() { e.Must(e.driver.SetFault(method, handle, control.None)) }
	e.t.Cleanup(lift)
	return lift
}

func (e *env) allCalls() []control.Call {
	e.t.Helper()
	calls, err := e.driver.Calls()
	e.Must(err)
	return calls
}

func (e *env) calls(method control.Method, handle string) []control.Call {
	e.t.Helper()
	return slices.DeleteFunc(e.allCalls(), func(c control.Call) bool { return c.Method != method || c.Volume != handle })
}

// awaitCalls waits until n of the volume's calls of one method have come as far as state.
func (e *env) awaitCalls(n int, method control.Method, handle string, state control.State) {
	e.t.Helper()
	e.Eventually(fmt.Sprintf("%d of %s for %s to be %s", n, method, handle, state), func() error {
		calls := slices.DeleteFunc(e.calls(method, handle), func(c control.Call) bool { return c.State != state })
		return want(len(calls) >= n, "%d are", len(calls))
	})
}

// last reads the request of the volume's last call of one method.
func last[R proto.Message](e *env, method control.Method, handle string, request R) R {
	e.t.Helper()
	calls := e.calls(method, handle)
	if len(calls) == 0 {
		e.t.Fatalf("volume %s has had no %s", handle, method)
	}
	e.Must(proto.Unmarshal(calls[len(calls)-1].Request, request))
	return request
}

func (e *env) transcript() string {
	var text strings.Builder
	for _, c := range e.allCalls() {
		if c.Method != control.Stats && c.Method != control.Health {
			fmt.Fprintln(&text, c.Method, c.Volume, c.State, c.Code, c.Error)
		}
	}
	return text.String()
}

func inUse(node *v1.Node, v *loopcsi.Volume) bool {
	return slices.Contains(node.Status.VolumesInUse, v1.UniqueVolumeName("kubernetes.io/csi/"+v.Driver.Name+"^"+v.Handle))
}

// mounts lists the node's mounts beneath the agent's directory whose path has one of the texts.
func (e *env) mounts(texts ...string) []*mountinfo.Info {
	e.t.Helper()
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(cluster.RootDir))
	e.Must(err)
	return slices.DeleteFunc(mounts, func(m *mountinfo.Info) bool {
		return !slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(m.Mountpoint, text) })
	})
}

// awaitDetached waits until the volume has no device, which the driver takes away only if nothing uses it.
func (e *env) awaitDetached(v *loopcsi.Volume) {
	e.t.Helper()
	e.Eventually("volume "+v.Handle+" to be detached", func() error {
		device, attached := loop.Find(v.Driver.Image(v.Handle))
		return errors.Join(want(!attached, "it is %s", device), want(!inUse(e.Node(), v), "it is in volumesInUse"))
	})
}

func (e *env) awaitNothingLeft() {
	e.t.Helper()
	e.Eventually("the test's volumes to go without a trace", func() (err error) {
		for _, pod := range e.pods {
			_, absent := os.Lstat(podDir(pod))
			err = errors.Join(err, want(errors.Is(absent, fs.ErrNotExist), "pod %s has its directory", pod.Name))
			for _, m := range e.mounts(string(pod.UID)) {
				err = errors.Join(err, fmt.Errorf("%s is mounted", m.Mountpoint))
			}
			for device, file := range loop.Attached() {
				err = errors.Join(err, want(!strings.Contains(file, string(pod.UID)), "%s holds %s", device, file))
			}
		}
		if e.driver != nil {
			err = errors.Join(err, e.driverLeftovers(), e.violations())
		}
		return err
	})
}

func (e *env) driverLeftovers() (err error) {
	images, _ := filepath.Glob(filepath.Join(string(e.driver.Dir), "*.img"))
	for _, image := range images {
		device, attached := loop.Find(image)
		err = errors.Join(err, want(!attached, "%s is attached as %s", image, device))
	}
	for _, name := range e.Node().Status.VolumesInUse {
		err = errors.Join(err, want(!strings.Contains(string(name), e.driver.Name), "%s is in volumesInUse", name))
	}
	staged, _ := filepath.Glob(filepath.Join(csiDir, e.driver.Name, "*"))
	// The kubelet makes them for a driver that does not stage too, and then never removes them.
	err = errors.Join(err, want(len(staged) == 0 || cluster.DefaultAgent() == cluster.Kubelet, "staging directories are left: %q", staged))
	for _, c := range e.allCalls() {
		// A raw block volume's directories have its PersistentVolume's name.
		pv := strings.TrimPrefix(c.Volume, "vol-")
		for _, dir := range []string{pv, "staging/" + pv, "publish/" + pv} {
			if _, absent := os.Lstat(filepath.Join(csiDir, "volumeDevices", dir)); absent == nil {
				return errors.Join(err, fmt.Errorf("volumeDevices/%s is left", dir))
			}
		}
	}
	return err
}

const csiDir = cluster.RootDir + "/plugins/kubernetes.io/csi"

func (e *env) violations() (err error) {
	for _, c := range e.allCalls() {
		// The kubelet publishes one volume to several pods at once.
		if c.Violation != "" && (c.Violation != control.ErrOverlap || cluster.DefaultAgent() != cluster.Kubelet) {
			err = errors.Join(err, fmt.Errorf("%s of %s: %w: %s", c.Method, c.Volume, c.Violation, c.Error))
		}
	}
	return err
}

// undisturbed checks that a pod has the container that it had.
func (e *env) undisturbed(pod *v1.Pod) {
	e.t.Helper()
	before, now := cluster.Status(pod, "main"), e.Container(pod, "main")
	if !strings.HasSuffix(before.ContainerID, now.GetId()) || now.GetFinishedAt() != 0 {
		e.t.Errorf("pod %s had container %s, and has %s, which is %s", pod.Name, before.ContainerID, now.GetId(), now.GetState())
	}
}
