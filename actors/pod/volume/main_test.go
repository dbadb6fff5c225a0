package volume

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"sigs.k8s.io/yaml"

	"github.com/resizelet/resizelet/actors/core/paths"
	"github.com/resizelet/resizelet/actors/source/objects"
	"github.com/resizelet/resizelet/test/cluster/isolate"
)

func TestMain(m *testing.M) { isolate.Main(m) }

var errAway = errors.New("the apiserver is away")

// api serves each entry of data as a ConfigMap and as a Secret.
type api struct {
	data   map[string]map[string]string
	token  objects.Token
	claim  v1.PersistentVolumeClaim
	volume v1.PersistentVolume
	fault  func() error // runs before each answer

	mu    sync.Mutex
	inUse string // as last passed to Token
}

func (a *api) ConfigMap(_ context.Context, _, name string) (*v1.ConfigMap, error) {
	if err := a.fault(); err != nil {
		return nil, err
	}
	if data, found := a.data[name]; found {
		return &v1.ConfigMap{Data: data}, nil
	}
	return nil, apierrors.NewNotFound(v1.Resource("object"), name)
}

func (a *api) Secret(ctx context.Context, namespace, name string) (*v1.Secret, error) {
	object, err := a.ConfigMap(ctx, namespace, name)
	if err != nil {
		return nil, err
	}
	secret := &v1.Secret{Data: map[string][]byte{}}
	for key, text := range object.Data {
		secret.Data[key] = []byte(text)
	}
	return secret, nil
}

func (a *api) Token(_ context.Context, _ *v1.Pod, _ *v1.ServiceAccountTokenProjection, inUse string) (objects.Token, error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.inUse = inUse
	return a.token, a.fault()
}

func (a *api) PersistentVolumeClaim(context.Context, string, string) (*v1.PersistentVolumeClaim, error) {
	return &a.claim, a.fault()
}

func (a *api) PersistentVolume(context.Context, string) (*v1.PersistentVolume, error) {
	return &a.volume, a.fault()
}

// node is a Manager on the real kernel, in the test binary's own mount namespace.
type node struct {
	*Manager
	api *api
	t   *testing.T
	dir string // a file system of the test's own, shared like a host's root
}

func newNode(t *testing.T) *node {
	isolate.NeedRoot(t)
	n := &node{t: t, dir: t.TempDir(), api: &api{data: map[string]map[string]string{}, fault: func() error { return nil }}}
	n.must(unix.Mount("tmpfs", n.dir, "tmpfs", 0, ""))
	t.Cleanup(func() { n.must(detach(n.dir)) })
	n.must(unix.Mount("", n.dir, "", unix.MS_SHARED, ""))
	n.restart()
	n.must(n.Prepare())
	return n
}

// restart forgets all that is not on disk.
func (n *node) restart() {
	n.Manager = New(Options{
		Layout: paths.Layout{Root: n.dir + "/root"}, Objects: n.api,
		NodeName: "node", NodeLabels: func() map[string]string { return map[string]string{"zone": "a"} },
	})
}

func parse[T any](text string) (value T) {
	if err := yaml.UnmarshalStrict([]byte("{"+text+"}"), &value); err != nil {
		panic(err)
	}
	return value
}

// newPod has one container, "c", which mounts each volume at /NAME.
func newPod(uid types.UID, volumes ...string) *v1.Pod {
	pod := &v1.Pod{Spec: v1.PodSpec{Containers: []v1.Container{{Name: "c"}}}}
	pod.UID, pod.Name = uid, string(uid)
	for _, text := range volumes {
		vol := parse[v1.Volume](text)
		pod.Spec.Volumes = append(pod.Spec.Volumes, vol)
		addMount(pod, fmt.Sprintf("name: %q, mountPath: /%[1]s", vol.Name))
	}
	return pod
}

func addMount(pod *v1.Pod, text string) {
	c := &pod.Spec.Containers[0]
	c.VolumeMounts = append(c.VolumeMounts, parse[v1.VolumeMount](text))
}

func (n *node) must(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got the error %v, want one with %q", err, text)
	}
}

func (n *node) trySync(pod *v1.Pod) (Result, error) { return n.Sync(n.t.Context(), Input{Pod: pod}) }

// sync returns where the pod's first volume is.
func (n *node) sync(pod *v1.Pod) string { n.t.Helper(); return n.syncAt(Input{Pod: pod}) }

func (n *node) syncAt(in Input) string {
	n.t.Helper()
	if result, err := n.Sync(n.t.Context(), in); err != nil || !result.Ready {
		n.t.Fatalf("Sync gave %+v, %v", result, err)
	}
	return n.List(in.Pod)[0].Path
}

func (n *node) tryMounts(pod *v1.Pod) ([]*runtimeapi.Mount, error) {
	env := map[string]string{"POD": "web-0", "EMPTY": "", "UP": ".."}
	return n.Mounts(pod, &pod.Spec.Containers[0], func(name string) (string, bool) { v, ok := env[name]; return v, ok }, false)
}

func (n *node) mounts(pod *v1.Pod) []*runtimeapi.Mount {
	n.t.Helper()
	mounts, err := n.tryMounts(pod)
	n.must(err)
	return mounts
}

// mounted lists the mount points among the pods' directories.
func (n *node) mounted() (points []string) {
	n.t.Helper()
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(n.opts.Layout.Pods()))
	n.must(err)
	for _, m := range mounts {
		points = append(points, m.Mountpoint)
	}
	slices.Sort(points)
	return points
}

// remove checks that the pod, which must be the only one, leaves nothing.
func (n *node) remove(pod *v1.Pod) {
	n.t.Helper()
	n.must(n.RemovePodDir(n.t.Context(), pod.UID))
	if left := n.mounted(); len(left) > 0 || exists(n.opts.Layout.Pod(pod.UID)) {
		n.t.Errorf("the pod's directory is left, or the mounts %q", left)
	}
}

func (n *node) write(path, text string) {
	n.t.Helper()
	n.must(os.MkdirAll(filepath.Dir(path), 0o755))
	n.must(os.WriteFile(path, []byte(text), 0o644))
}

func (n *node) bind(source, target string) {
	n.t.Helper()
	n.must(os.MkdirAll(target, 0o755))
	n.must(bind(source, target))
}

func (n *node) wantFile(path, want string) {
	n.t.Helper()
	if got, err := os.ReadFile(path); err != nil || string(got) != want {
		n.t.Errorf("%s holds %q (%v), want %q", path, got, err, want)
	}
}

// wantStat takes "MODE UID:GID".
func (n *node) wantStat(path, want string) {
	n.t.Helper()
	var st unix.Stat_t
	n.must(unix.Stat(path, &st))
	if got := fmt.Sprintf("%o %d:%d", st.Mode&0o7777, st.Uid, st.Gid); got != want {
		n.t.Errorf("%s is %s, want %s", path, got, want)
	}
}

// meanwhile calls f over and over, until the returned function is called.
func meanwhile(f func()) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	wg.Go(func() {
		for ctx.Err() == nil {
			f()
		}
	})
	return func() { cancel(); wg.Wait() }
}
