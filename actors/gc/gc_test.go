package gc

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/record"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	kubelettypes "k8s.io/kubelet/pkg/types"

	"github.com/resizelet/resizelet/actors/core/paths"
	"github.com/resizelet/resizelet/actors/pod/volume"
	"github.com/resizelet/resizelet/actors/podcache"
	"github.com/resizelet/resizelet/actors/stats"
	"github.com/resizelet/resizelet/cri/cgroup"
)

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// host is a runtime, on a disk of 100 bytes of which each image takes 10.
type host struct {
	Options
	actor  *Actor
	synced chan struct{}

	mu         sync.Mutex
	images     []*runtimeapi.Image
	containers []*runtimeapi.Container
	sandboxes  []*runtimeapi.PodSandbox
	listErr    error
}

func start(t *testing.T, images ImagePolicy) *host {
	dir := t.TempDir()
	h := &host{synced: make(chan struct{})}
	l := paths.Layout{Root: dir, PodLogs: dir + "/logs", ContainerLogs: dir + "/links"}
	h.Options = Options{
		Layout: l, Images: images, Synced: h.synced, PodCache: &podcache.Cache{}, Runtime: h, Stats: h, Cgroups: h,
		Volumes: volume.New(volume.Options{Layout: l}), Recorder: &record.FakeRecorder{}, Log: slog.New(slog.DiscardHandler),
	}
	h.actor = New(h.Options)
	go h.actor.Run(t.Context())
	return h
}

func (h *host) with(f func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	f()
}

func (*host) Pods() ([]cgroup.PodCgroup, error)                { return nil, nil }
func (*host) ReopenContainerLog(context.Context, string) error { return nil }

func (*host) Status(context.Context, bool) (*runtimeapi.StatusResponse, error) {
	return &runtimeapi.StatusResponse{Info: map[string]string{"config": `{"sandboxImage": "pause"}`}}, nil
}

func (h *host) ListPodSandbox(context.Context, *runtimeapi.PodSandboxFilter) (list []*runtimeapi.PodSandbox, err error) {
	h.with(func() { list, err = h.sandboxes, h.listErr })
	return list, err
}

func (h *host) ListContainers(context.Context, *runtimeapi.ContainerFilter) (list []*runtimeapi.Container, err error) {
	h.with(func() { list, err = h.containers, h.listErr })
	return list, err
}

// ContainerStatus shows each container with a volume of the image "mounted".
func (*host) ContainerStatus(context.Context, string) (*runtimeapi.ContainerStatus, error) {
	return &runtimeapi.ContainerStatus{Mounts: []*runtimeapi.Mount{{}, {Image: &runtimeapi.ImageSpec{Image: "mounted"}}}}, nil
}

func (h *host) ListImages(context.Context) (list []*runtimeapi.Image, _ error) {
	h.with(func() { list = slices.Clone(h.images) })
	return list, nil
}

func (h *host) RemoveImage(_ context.Context, id string) error {
	h.with(func() {
		h.images = slices.DeleteFunc(h.images, func(i *runtimeapi.Image) bool { return i.GetId() == id })
	})
	return nil
}

func (h *host) ImageDisk(ctx context.Context) (stats.Availability, error) {
	images, err := h.ListImages(ctx)
	return stats.Availability{Available: 100 - 10*int64(len(images)), Capacity: 100}, err
}

func (h *host) pull(names string) {
	for name := range strings.FieldsSeq(names) {
		image := &runtimeapi.Image{Id: "id-" + name, RepoTags: []string{"docker.io/library/" + name + ":latest"}, Size: 10, Pinned: name == "pinned"}
		h.with(func() { h.images = append(h.images, image) })
	}
}

func (h *host) use(name string) {
	h.with(func() { h.containers = []*runtimeapi.Container{{ImageRef: "id-" + name}} })
}

func (h *host) imagesAfter(t *testing.T, d time.Duration, want string) {
	t.Helper()
	pass(d)
	images, _ := h.ListImages(t.Context())
	var names []string
	for _, image := range images {
		names = append(names, strings.TrimPrefix(image.GetId(), "id-"))
	}
	if got := strings.Join(names, " "); got != want {
		t.Fatalf("the node has %q, want %q", got, want)
	}
}

func pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func TestLongestUnusedImagesGoUntilTheLowThreshold(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := start(t, ImagePolicy{HighPercent: 60, LowPercent: 40, MinAge: time.Minute})
		h.pull("a b c d e")
		h.use("b")
		h.imagesAfter(t, imagePeriod, "a b c d e")
		h.use("a")
		h.imagesAfter(t, imagePeriod, "a b c d e")
		h.use("none")
		h.pull("new other")
		h.imagesAfter(t, imagePeriod, "a b new other")
		h.pull("x y z")
		h.imagesAfter(t, imagePeriod, "a x y z")
	})
}

func TestImagesExpire(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := start(t, ImagePolicy{HighPercent: 100, MaxAge: time.Hour})
		h.pull("idle used")
		h.use("used")
		h.imagesAfter(t, time.Hour, "idle used")
		h.imagesAfter(t, 2*imagePeriod, "used")
	})
}

func TestReclaimSparesWhatIsNeededAndRemovesNothingInDoubt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := start(t, ImagePolicy{HighPercent: 100})
		h.pull("idle used mounted pinned pause awaited")
		h.use("used")
		h.PodCache.Set(&podcache.Pod{Pod: &v1.Pod{Spec: v1.PodSpec{Containers: []v1.Container{{Image: "awaited"}}}}})
		h.with(func() { h.listErr = errors.New("down") })
		h.actor.ReclaimImages(t.Context())
		h.imagesAfter(t, 0, "idle used mounted pinned pause awaited")
		h.with(func() { h.listErr = nil })
		h.actor.ReclaimImages(t.Context())
		h.imagesAfter(t, 0, "used mounted pinned pause awaited")
	})
}

func TestOnlyCertainOrphansAreSwept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := start(t, ImagePolicy{})
		at := func(path string) string { return filepath.Join(h.Layout.Root, path) }
		dirs := []string{
			"pods/posted/x", "pods/running/x", "pods/lost+found", "logs/n_p_posted/main", "logs/n_p_running/main", "logs/other", "links",
			"pods/orphan/x", "logs/n_p_orphan/main",
		}
		for _, folder := range dirs {
			must(t, os.MkdirAll(at(folder), 0o700))
		}
		rotating := at("logs/n_p_posted/main/0.log")
		must(t,
			os.WriteFile(at("logs/n_p_orphan/main/0.log"), nil, 0o600), os.Symlink(at("logs/n_p_orphan/main/0.log"), at("links/orphan.log")),
			os.Symlink(rotating, at("links/rotating.log")), os.Symlink(at("absent"), at("links/foreign.log")),
		)
		h.PodCache.Set(&podcache.Pod{
			Pod:        &v1.Pod{ObjectMeta: metav1.ObjectMeta{UID: "posted"}},
			Containers: map[string]podcache.Container{"main": {Current: podcache.ContainerInstance{LogPath: rotating}}},
		})
		h.with(func() {
			h.sandboxes = []*runtimeapi.PodSandbox{{Labels: map[string]string{kubelettypes.KubernetesPodUIDLabel: "running"}}}
		})
		expect := func(when string, swept bool) {
			t.Helper()
			pass(2 * sweepPeriod)
			for _, path := range append(dirs, "pods/orphan", "logs/n_p_orphan", "links/orphan.log", "links/rotating.log", "links/foreign.log") {
				if _, err := os.Lstat(at(path)); (err != nil) != (swept && strings.Contains(path, "orphan")) {
					t.Errorf("%s, %s: %v", when, path, err)
				}
			}
		}
		expect("before the pods are known", false)
		h.with(func() { h.listErr = errors.New("down") })
		close(h.synced)
		expect("while the runtime is down", false)
		h.with(func() { h.listErr = nil })
		expect("afterwards", true)
	})
}

func TestAnOrphanThatWaitsDelaysNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, began := start(t, ImagePolicy{}), time.Now()
		away := errors.New("the driver is away")
		err := sweeper{h.Options}.remove(t.Context(), []leftover{
			{owner: "a", remove: func(context.Context) error { time.Sleep(10 * time.Second); return away }},
			{owner: "b", remove: func(context.Context) error {
				if waited := time.Since(began); waited > 0 {
					t.Errorf("the second pod has waited %s", waited)
				}
				return nil
			}},
		})
		if !errors.Is(err, away) {
			t.Errorf("got %v", err)
		}
	})
}
