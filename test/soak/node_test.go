// Package soak runs the real router, pod actors, allocator, store, status actor
// and metrics at a scale that no real runtime would allow. Only the executor and
// the API are fakes.
package soak

import (
	"context"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/record"

	"github.com/resizelet/resizelet/actors/allocator"
	"github.com/resizelet/resizelet/actors/allocator/ledger"
	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/actors/health"
	"github.com/resizelet/resizelet/actors/pause"
	"github.com/resizelet/resizelet/actors/pod"
	"github.com/resizelet/resizelet/actors/pod/plan"
	"github.com/resizelet/resizelet/actors/podcache"
	"github.com/resizelet/resizelet/actors/router"
	"github.com/resizelet/resizelet/actors/server/admin"
	"github.com/resizelet/resizelet/actors/stats"
	"github.com/resizelet/resizelet/actors/status"
	"github.com/resizelet/resizelet/metrics"
	"github.com/resizelet/resizelet/store"
)

// node is a daemon's path of a resize, wired as the daemon wires it.
type node struct {
	*api
	tb        testing.TB
	executor  *executor
	podCache  podcache.Cache
	store     *store.Store
	storePath string
	metrics   *metrics.Metrics
	created   int
}

// nodeCPU is in millicores.
const nodeCPU = 200_000

// startNode lets adjust change the pod actors' options. The node stops with the test.
func startNode(tb testing.TB, server *api, adjust func(*pod.Options)) *node {
	n := &node{api: server, tb: tb, storePath: filepath.Join(tb.TempDir(), "store.db")}
	log := slog.New(slog.DiscardHandler)
	var err error
	if n.store, err = store.Open(n.storePath); err != nil {
		tb.Fatal(err)
	}
	n.executor = &executor{store: n.store, pods: map[types.UID]*runtimePod{}}
	n.metrics = metrics.New(log)
	observer := admin.New(admin.Options{Health: health.New(n.metrics), Pause: pause.Load(tb.TempDir()), PodCache: &n.podCache, Metrics: n.metrics, Level: &slog.LevelVar{}, Log: log})
	l := ledger.New(v1.ResourceList{
		v1.ResourceCPU: millicores(nodeCPU), v1.ResourceMemory: resource.MustParse("1Ti"), v1.ResourcePods: resource.MustParse("5000"),
	}, podutil.IsCritical)
	allocations := allocator.New(allocator.Options{Ledger: l, Store: n.store, Burstable: func(int64) {}, Log: log})
	writer := status.New(status.Options{Pods: server, Spare: server.spare, Log: log})
	pods := &pod.Options{
		Config:   plan.Config{Kernel: kernel, DirectWrites: true, MaxBackOff: time.Minute},
		Executor: n.executor, Allocator: allocations, Status: writer, Objects: absent{}, PodCache: &n.podCache, Recorder: &record.FakeRecorder{}, Observer: observer, Log: log,
	}
	if adjust != nil {
		adjust(pods)
	}
	server.watch = router.New(router.Options{
		Pods: pods, Allocator: allocations, Node: plan.Node{Runtime: "fake", NetworkReady: true}, Runtime: absent{}, Status: writer, Log: log,
	})
	observer.Attach(admin.Parts{
		Allocator: allocations, Router: server.watch, Usage: absent{}, Expiries: func() (_, _ time.Time) { return },
	})

	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	for _, run := range []func(context.Context){allocations.Run, writer.Run, server.watch.Run} {
		running.Go(func() { run(ctx) })
	}
	tb.Cleanup(func() {
		stop()
		running.Wait()
		if err := n.store.Close(); err != nil {
			tb.Error(err)
		}
	})
	server.watch.Listed() // and no static pods are ever given, so the runtime is never listed
	return n
}

// absent stands for the parts that these pods do not need.
type absent struct{ router.Runtime }

func (absent) Acquire(*v1.Pod, func()) {}
func (absent) Release(types.UID)       {}
func (absent) Counters(context.Context, *podcache.Pod) (stats.PodCounters, bool) {
	return stats.PodCounters{}, false
}

func millicores(n int64) resource.Quantity { return *resource.NewMilliQuantity(n, resource.DecimalSI) }

func withCPU(n int64) []v1.Container {
	size := v1.ResourceList{v1.ResourceCPU: millicores(n), v1.ResourceMemory: resource.MustParse("64Mi")}
	return []v1.Container{{Name: "main", Image: "image", Resources: v1.ResourceRequirements{Requests: size, Limits: size}}}
}

// run creates pods of 100m, and waits until they run.
func (n *node) run(count int) (names []string) {
	for range count {
		n.created++
		name := fmt.Sprintf("pod-%06d", n.created)
		names = append(names, name)
		n.edit(name, func(pod *v1.Pod) {
			pod.ObjectMeta = metav1.ObjectMeta{Namespace: "default", Name: name, UID: types.UID(name), Generation: 1, CreationTimestamp: metav1.Now()}
			pod.Spec = v1.PodSpec{Containers: withCPU(100), RestartPolicy: v1.RestartPolicyAlways}
			pod.Status = v1.PodStatus{Phase: v1.PodPending, QOSClass: v1.PodQOSGuaranteed}
		})
	}
	n.await(settled, names...)
	return names
}

func (n *node) resize(cpu int64, names ...string) {
	for _, name := range names {
		n.edit(name, func(pod *v1.Pod) {
			pod.Generation++
			pod.Spec.Containers = withCPU(cpu)
		})
	}
}

func (n *node) await(condition func(*v1.Pod) bool, names ...string) {
	n.tb.Helper()
	for _, name := range names {
		if last, ok := n.waitFor(name, condition); !ok {
			n.tb.Fatalf("gave up waiting for %s: %v", name, last)
		}
	}
}

func shows(pod *v1.Pod, kind v1.PodConditionType) bool {
	for _, c := range pod.Status.Conditions {
		if c.Type == kind {
			return true
		}
	}
	return false
}

func settled(pod *v1.Pod) bool {
	s := &pod.Status
	return s.Phase == v1.PodRunning && s.ObservedGeneration == pod.Generation && !shows(pod, v1.PodResizePending) && !shows(pod, v1.PodResizeInProgress) &&
		s.ContainerStatuses[0].Resources.Limits.Cpu().Equal(*pod.Spec.Containers[0].Resources.Limits.Cpu())
}

func pending(pod *v1.Pod) bool { return shows(pod, v1.PodResizePending) }

func gone(pod *v1.Pod) bool { return pod == nil }
