package volumes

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
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/resizelet/resizelet/test/cluster"
)

func TestMain(m *testing.M) {
	options := cluster.Options{BothAgents: true}
	if cluster.DefaultAgent() == cluster.Kubelet {
		options = cluster.Options{Agent: cluster.Settings{Config: quickKubelet}}
	}
	cluster.Main(m, options)
}

// quickKubelet refreshes volumes more often than once a minute.
var quickKubelet = cluster.Config{"syncFrequency": "2s"}

// env adds what the tests of volumes share.
type env struct {
	*cluster.Env
	t *testing.T
}

func newEnv(t *testing.T) env { return env{cluster.New(t), t} }

func parallel(t *testing.T) env {
	t.Parallel()
	return newEnv(t)
}

// newPod has one idle container, "main", which mounts each volume at /NAME.
func newPod(name string, volumes ...string) *v1.Pod {
	pod := cluster.Pod(name, cluster.Container("main", cluster.Idle, ""))
	for _, text := range volumes {
		vol := parse[v1.Volume](text)
		pod.Spec.Volumes = append(pod.Spec.Volumes, vol)
		mount(pod, fmt.Sprintf("name: %s, mountPath: /%[1]s", vol.Name))
	}
	return pod
}

// mount adds a mount to the first container.
func mount(pod *v1.Pod, text string) {
	c := &pod.Spec.Containers[0]
	c.VolumeMounts = append(c.VolumeMounts, parse[v1.VolumeMount](text))
}

// parse reads the inside of a YAML flow mapping.
func parse[T any](text string) (value T) {
	if err := yaml.UnmarshalStrict([]byte("{"+text+"}"), &value); err != nil {
		panic(err)
	}
	return value
}

func podDir(pod *v1.Pod, parts ...string) string {
	return filepath.Join(cluster.RootDir, "pods", string(pod.UID), filepath.Join(parts...))
}

// configure creates or replaces a ConfigMap and a Secret, both with this name and data.
func (e env) configure(name string, data map[string]string) {
	e.t.Helper()
	meta := metav1.ObjectMeta{Name: name}
	configMap, secret := &v1.ConfigMap{ObjectMeta: meta, Data: data}, &v1.Secret{ObjectMeta: meta, StringData: data}
	configMaps, secrets := e.Admin.CoreV1().ConfigMaps(e.Namespace), e.Admin.CoreV1().Secrets(e.Namespace)
	_, err1 := configMaps.Create(e.Ctx, configMap, metav1.CreateOptions{})
	_, err2 := secrets.Create(e.Ctx, secret, metav1.CreateOptions{})
	if err1 != nil {
		_, err1 = configMaps.Update(e.Ctx, configMap, metav1.UpdateOptions{})
		_, err2 = secrets.Update(e.Ctx, secret, metav1.UpdateOptions{})
	}
	e.Must(errors.Join(err1, err2))
}

// prints checks what a script prints in "main", with any white space as one blank.
func (e env) prints(pod *v1.Pod, script, want string) error {
	out, err := e.TryExec(pod, "main", script)
	if got := strings.Join(strings.Fields(out), " "); err == nil && got != want {
		err = fmt.Errorf("%q printed %q, want %q", script, got, want)
	}
	return err
}

func (e env) expect(pod *v1.Pod, script, want string) {
	e.t.Helper()
	if err := e.prints(pod, script, want); err != nil {
		e.t.Error(err)
	}
}

func (e env) await(pod *v1.Pod, script, want string) {
	e.t.Helper()
	e.Eventually("the volumes of "+pod.Name, func() error { return e.prints(pod, script, want) })
}

func (e env) expectReadOnly(pod *v1.Pod, dirs ...string) {
	e.t.Helper()
	for _, dir := range dirs {
		e.expect(pod, "touch "+dir+"/new 2>&1 | grep -o Read-only", "Read-only")
	}
}

func (e env) expectFile(path, want string) {
	e.t.Helper()
	if got, err := os.ReadFile(path); err != nil || strings.TrimSpace(string(got)) != want {
		e.t.Errorf("%s holds %q (%v), want %q", path, got, err, want)
	}
}

// awaitRefusal waits for a warning with the text, and checks that "main" has not started.
func (e env) awaitRefusal(pod *v1.Pod, text string) {
	e.t.Helper()
	e.Eventually("a warning with "+text, func() error {
		if !slices.ContainsFunc(e.Events(pod), func(event v1.Event) bool {
			return event.Type == v1.EventTypeWarning && strings.Contains(event.Message, text)
		}) {
			return errors.New("there is none")
		}
		return nil
	})
	if pod = e.Get(pod); pod.Status.Phase != v1.PodPending || cluster.Status(pod, "main").ContainerID != "" {
		e.t.Errorf("pod %s is %s, with container %q", pod.Name, pod.Status.Phase, cluster.Status(pod, "main").ContainerID)
	}
}

// mountsOf lists the node's mounts in a pod's directory, as "PATH TYPE".
func (e env) mountsOf(pod *v1.Pod) (found []string) {
	e.t.Helper()
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(podDir(pod)))
	e.Must(err)
	for _, m := range mounts {
		found = append(found, strings.TrimPrefix(m.Mountpoint, podDir(pod)+"/")+" "+m.FSType)
	}
	slices.Sort(found)
	return found
}

// remove deletes a pod, and checks that it leaves no mount and no directory.
func (e env) remove(pod *v1.Pod) {
	e.t.Helper()
	e.Delete(pod)
	e.awaitNoTrace(pod)
}

func (e env) awaitNoTrace(pod *v1.Pod) {
	e.t.Helper()
	e.Eventually("the folder of "+pod.Name+" to go", func() error {
		if _, err := os.Lstat(podDir(pod)); !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("the directory is there, with the mounts %q", e.mountsOf(pod))
		}
		return nil
	})
	if left := e.mountsOf(pod); len(left) > 0 {
		e.t.Errorf("mounts left: %q", left)
	}
}

// persistent binds a claim to a new volume. In source, %s is a new directory, which it returns.
func (e env) persistent(claim, source string) (dir string) {
	e.t.Helper()
	dir = e.TempDir()
	e.Apply(fmt.Sprintf(`
{apiVersion: v1, kind: PersistentVolume, metadata: {name: %[1]s-%[2]s}, spec: {%[3]s,
  capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], claimRef: {namespace: %[1]s, name: %[2]s},
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [%[4]s]}]}]}}}}
---
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: %[2]s}, spec: {
  volumeName: %[1]s-%[2]s, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}`,
		e.Namespace, claim, fmt.Sprintf(source, dir), cluster.NodeName))
	e.Kubectl("wait", "--for=jsonpath={.status.phase}=Bound", "--timeout="+cluster.Patience().String(), "pvc/"+claim)
	return dir
}
