// Package runtime_test holds the runtime client to two generations of the real
// containerd. No agent runs: the tests make their pods through the client.
package runtime_test

import (
	"context"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/resizelet/resizelet/cri"
	"github.com/resizelet/resizelet/test/cluster"
	"github.com/resizelet/resizelet/test/cluster/isolate"
	"github.com/resizelet/resizelet/test/cluster/tools"
)

// upgrade lists the programs of containerd 2.
var upgrade []string

func TestMain(m *testing.M) {
	if os.Geteuid() == 0 && !isolate.InGuest() {
		cache, err := tools.Open()
		if err != nil {
			log.Fatal(err)
		}
		for _, name := range []string{"containerd", "containerd-shim-runc-v2"} {
			path, err := cache.Find(name)
			if err != nil {
				log.Fatal(err)
			}
			upgrade = append(upgrade, path)
		}
	}
	cluster.Main(m, cluster.Options{NoAgent: true, DebianContainerd: true, Programs: []string{"crun"}})
}

// One client and one Watch last through both generations, as a daemon's would.
func TestContainerd(t *testing.T) {
	e := cluster.New(t)
	client, err := cri.New(cri.Options{Endpoint: cluster.RuntimeEndpoint})
	e.Must(err)
	r := rig{Env: e, t: t, client: client, heard: new(journal)}
	var watching sync.WaitGroup
	ctx, stop := context.WithCancel(t.Context())
	watching.Go(func() { client.Watch(ctx, func(event cri.Event) { r.heard.add(ctx, client, event) }) })
	t.Cleanup(func() {
		stop()
		watching.Wait()
		e.Must(client.Close())
	})
	r.await(0, cri.Event{Kind: cri.Resync})

	r.run("1.x", func(r rig) { r.generation("1.", "") })
	if missing, err := client.MissingTunings(t.Context()); slices.Contains(missing, cri.RareStats) || err != nil {
		t.Errorf("containerd 1 polls no shim, but lacks the tunings %v (%v)", missing, err)
	}
	if isolate.InGuest() {
		return // it has Debian's alone
	}
	r.restart(syscall.SIGTERM, func() {
		for _, program := range upgrade {
			link := filepath.Join(cluster.Dir, "bin", filepath.Base(program))
			e.Must(os.Remove(link))
			e.Must(os.Symlink(program, link))
		}
	})
	r.run("2.x", func(r rig) { r.generation("2.", "cgroupfs") })

	if cluster.NodeRuntime() == cluster.Stock {
		r.wantMissing(cri.Crun, cri.RareStats, cri.InternalLoopback)
	}
	r.restart(syscall.SIGTERM, func() { e.SetRuntime(cluster.Tuned) })
	r.wantMissing()
	r.run("tuned", func(r rig) {
		r.run("exits", rig.exits)
		r.run("update", rig.update)
	})
}

func (r rig) wantMissing(want ...cri.Tuning) {
	r.t.Helper()
	if got, err := r.client.MissingTunings(r.Ctx); !slices.Equal(got, want) || err != nil {
		r.t.Errorf("containerd lacks the tunings %v (%v), want %v", got, err, want)
	}
}

func (r rig) generation(version, driver string) {
	v, err := r.client.Version(r.Ctx)
	r.Must(err)
	if !strings.HasPrefix(strings.TrimPrefix(v.GetRuntimeVersion(), "v"), version) {
		r.t.Fatalf("containerd is at version %s", v.GetRuntimeVersion())
	}
	if got, err := r.client.CgroupDriver(r.Ctx); got != driver || err != nil {
		r.t.Errorf("the cgroup driver is %q (%v), want %q", got, err, driver)
	}
	r.run("exits", rig.exits)
	r.run("out of memory", rig.outOfMemory)
	r.run("killed runtime", rig.killedRuntime)
	r.run("hung runtime", rig.hungRuntime)
	r.run("update", rig.update)
	r.run("exec", rig.exec)
	r.run("absent things", rig.absentThings)
	r.run("stray task", rig.strayTask)
}

type rig struct {
	*cluster.Env
	t      *testing.T
	client *cri.Client
	heard  *journal
}

func (r rig) run(name string, test func(rig)) {
	r.t.Run(name, func(t *testing.T) { test(rig{Env: r.With(t), t: t, client: r.client, heard: r.heard}) })
}

// restart stops containerd, and returns once the client has subscribed to the next.
func (r rig) restart(signal syscall.Signal, meanwhile func()) {
	r.StopContainerd(signal)
	meanwhile()
	since := len(r.heard.since(0))
	r.StartContainerd()
	r.await(since, cri.Event{Kind: cri.Resync})
}

// journal keeps the events, each with whether its subject still ran when it came.
type journal struct {
	mu      sync.Mutex
	entries []entry
}

type entry struct {
	cri.Event
	running bool
}

func (j *journal) add(ctx context.Context, client *cri.Client, event cri.Event) {
	e := entry{Event: event}
	if event.Kind == cri.Exited {
		container, _ := client.ContainerStatus(ctx, event.ID)
		sandbox, _ := client.PodSandboxStatus(ctx, event.ID)
		e.running = container.GetState() == runtimeapi.ContainerState_CONTAINER_RUNNING ||
			sandbox != nil && sandbox.GetState() == runtimeapi.PodSandboxState_SANDBOX_READY
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	j.entries = append(j.entries, e)
}

func (j *journal) since(n int) []entry {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.entries[n:])
}

// await waits for an event, and fails if it came before the runtime's status showed it.
func (r rig) await(since int, want cri.Event) {
	r.t.Helper()
	r.Eventually(fmt.Sprint("the event ", want), func() error {
		for _, e := range r.heard.since(since) {
			if e.Event == want {
				if e.running {
					r.t.Errorf("%v came while the runtime still said running", want)
				}
				return nil
			}
		}
		return fmt.Errorf("there were only %v", r.heard.since(since))
	})
}

type sandbox struct {
	id     string
	config *runtimeapi.PodSandboxConfig
}

func (r rig) sandbox() sandbox {
	r.t.Helper()
	s := sandbox{config: &runtimeapi.PodSandboxConfig{
		Metadata: &runtimeapi.PodSandboxMetadata{Name: "pod", Namespace: r.Namespace, Uid: r.t.Name()},
		Hostname: "pod",
		Linux:    &runtimeapi.LinuxPodSandboxConfig{CgroupParent: "/"},
	}}
	if cluster.SystemdDriver() {
		s.config.Linux.CgroupParent = "/system.slice"
	}
	var err error
	s.id, err = r.client.RunPodSandbox(r.Ctx, s.config, "")
	r.Must(err)
	r.t.Cleanup(func() {
		r.Must(r.client.StopPodSandbox(r.Ctx, s.id))
		r.Must(r.client.RemovePodSandbox(r.Ctx, s.id))
	})
	return s
}

// start runs a script under a limit of 64Mi, and returns the container's ID.
func (r rig) start(s sandbox, name, script string) string {
	r.t.Helper()
	id := r.create(s, name, script)
	r.Must(r.client.StartContainer(r.Ctx, id))
	return id
}

func (r rig) create(s sandbox, name, script string) string {
	r.t.Helper()
	id, err := r.client.CreateContainer(r.Ctx, s.id, &runtimeapi.ContainerConfig{
		Metadata: &runtimeapi.ContainerMetadata{Name: name},
		Image:    &runtimeapi.ImageSpec{Image: cluster.Busybox},
		Command:  []string{"/bin/sh", "-c", script},
		Linux: &runtimeapi.LinuxContainerConfig{
			Resources: &runtimeapi.LinuxContainerResources{MemoryLimitInBytes: 64 << 20, MemorySwapLimitInBytes: 64 << 20},
			SecurityContext: &runtimeapi.LinuxContainerSecurityContext{
				NamespaceOptions: &runtimeapi.NamespaceOption{Pid: runtimeapi.NamespaceMode_CONTAINER},
			},
		},
	}, s.config)
	r.Must(err)
	return id
}

func (r rig) status(id string) *runtimeapi.ContainerStatus {
	r.t.Helper()
	status, err := r.client.ContainerStatus(r.Ctx, id)
	r.Must(err)
	return status
}

func (r rig) shell(id, script string) *runtimeapi.ExecSyncResponse {
	r.t.Helper()
	result, err := r.client.ExecSync(r.Ctx, &runtimeapi.ExecSyncRequest{ContainerId: id, Cmd: []string{"/bin/sh", "-c", script}}, 0)
	r.Must(err)
	return result
}
