// Package faults_test breaks what the daemon depends on, during a stream of
// resizes. After each fault no container has restarted and every size converges.
package faults_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/resizelet/resizelet/actors/core/backoff"
	"github.com/resizelet/resizelet/test/cluster"
)

// faultLength is how long a lasting fault goes on, beyond the checks made during it.
var faultLength = 2 * time.Second

func TestMain(m *testing.M) {
	if text := os.Getenv("RESIZELET_FAULT_LENGTH"); text != "" {
		var err error
		if faultLength, err = time.ParseDuration(text); err != nil {
			log.Fatalf("RESIZELET_FAULT_LENGTH: %v", err)
		}
	}
	var options cluster.Options
	if cluster.DefaultAgent() == cluster.Resizelet {
		// With no periodic relist, nothing heals by luck.
		options.Agent.Flags = []string{"--relist-period=0", "--shrink-watch=100ms"}
	}
	cluster.Main(m, options)
}

const (
	app   = "app"
	small = "cpu=10m:500m memory=16Mi:64Mi"
	mi    = 1 << 20
)

func idlePod(name, size string) *v1.Pod {
	return cluster.Pod(name, cluster.Container(app, cluster.Idle, size))
}

// obedientPod has a container that rig.exit can end.
func obedientPod(name, size string, policy v1.RestartPolicy) *v1.Pod {
	pod := cluster.Pod(name, cluster.Container(app, "trap 'exit 0' TERM; trap 'exit 1' USR1; sleep 2147483647 & echo up; wait", size))
	pod.Spec.RestartPolicy = policy
	return pod
}

// rig is a test's cluster, with pods that are resized over and over.
type rig struct {
	*cluster.Env
	t *testing.T

	streamed  []*v1.Pod // as they were once Ready
	histories []*cluster.History
	random    *rand.Rand
	pause     func() // ends the stream
}

func newRig(t *testing.T) *rig {
	cluster.ResizeletOnly(t, "these are resizelet's promises")
	return &rig{Env: cluster.New(t), t: t, random: rand.New(rand.NewPCG(1, 1)), pause: func() {}}
}

// begin runs the streamed pods and the test's own, which it updates, and starts the stream.
func (r *rig) begin(own ...*v1.Pod) {
	r.t.Helper()
	r.streamed = []*v1.Pod{idlePod("stream-0", small), idlePod("stream-1", small)}
	all := slices.Concat(r.streamed, own)
	for _, pod := range all {
		r.Create(pod)
	}
	for _, pod := range all {
		*pod = *r.WaitReady(pod)
	}
	for _, pod := range r.streamed {
		r.histories = append(r.histories, r.Record(pod))
	}
	r.t.Cleanup(func() { r.pause() })
	r.stream()
	r.flowing()
}

// stream patches the streamed pods until pause. A patch may fail, as the apiserver may be down.
func (r *rig) stream() {
	r.pause()
	ctx, stop := context.WithCancel(r.Ctx)
	var patcher sync.WaitGroup
	r.pause = func() { stop(); patcher.Wait() }
	patcher.Go(func() {
		for i := 0; ctx.Err() == nil; i++ {
			size := fmt.Sprintf("cpu=%dm:%d0m memory=%dMi:%dMi", 5+r.random.IntN(20), 30+r.random.IntN(70), 8+r.random.IntN(24), 32+r.random.IntN(200))
			_, _ = r.TryResize(r.streamed[i%len(r.streamed)], cluster.Sizes{app: size})
			backoff.Sleep(ctx, 150*time.Millisecond)
		}
	})
}

// flowing waits until the node has judged a patch that is yet to be made, for each streamed pod.
func (r *rig) flowing() {
	r.t.Helper()
	for _, pod := range r.streamed {
		from := r.Get(pod).Generation
		r.Wait(pod, "a new resize to be answered", func(p *v1.Pod) bool { return p.Status.ObservedGeneration > from })
	}
}

// linger lets a fault last.
func (*rig) linger() { time.Sleep(faultLength) }

// converged ends the stream, and checks that its last sizes came into force unharmed.
func (r *rig) converged() {
	r.t.Helper()
	r.pause()
	r.unharmed(r.streamed...)
	for _, history := range r.histories {
		var observed int64
		for _, version := range history.Versions() {
			if version.Status.ObservedGeneration < observed {
				r.t.Errorf("%s went back from generation %d to %d", version.Name, observed, version.Status.ObservedGeneration)
			}
			observed = version.Status.ObservedGeneration
		}
	}
}

// unharmed waits until the pods have settled, each still in the run that it is given with.
func (r *rig) unharmed(pods ...*v1.Pod) {
	r.t.Helper()
	for _, was := range pods {
		r.WaitReady(was)
		pod := r.WaitSettled(r.Get(was))
		r.sameRun(was)
		if is := cluster.Status(pod, app); is.RestartCount != cluster.Status(was, app).RestartCount {
			r.t.Errorf("%s shows %d restarts", pod.Name, is.RestartCount)
		}
		limits := pod.Spec.Containers[0].Resources.Limits
		r.Must(r.hasLimits(pod, limits.Cpu().MilliValue(), limits.Memory().Value()))
	}
}

// sameRun asks the runtime, so it needs no apiserver.
func (r *rig) sameRun(pods ...*v1.Pod) {
	r.t.Helper()
	for _, pod := range pods {
		if run := r.Container(pod, app); run.GetState() != runtimeapi.ContainerState_CONTAINER_RUNNING || run.GetId() != runID(pod) {
			r.t.Fatalf("%s has stopped or restarted: %v", pod.Name, run)
		}
	}
}

func runID(pod *v1.Pod) string {
	_, id, _ := strings.Cut(cluster.Status(pod, app).ContainerID, "://")
	return id
}

// hasLimits compares both cgroups and the runtime's record with the given limits.
func (r *rig) hasLimits(pod *v1.Pod, milliCPU, memory int64) (err error) {
	record := r.Container(pod, app).GetResources().GetLinux()
	for place, got := range map[string]cluster.Limits{
		"container's cgroup": r.ContainerCgroup(pod, app).Limits(),
		"pod's cgroup":       r.PodCgroup(pod).Limits(),
		"runtime's record":   {MilliCPU: record.GetCpuQuota() / 100, Memory: record.GetMemoryLimitInBytes()},
	} {
		if got.MilliCPU != milliCPU || got.Memory != memory {
			err = errors.Join(err, fmt.Errorf("%s: the %s has %dm and %d bytes, want %dm and %d", pod.Name, place, got.MilliCPU, got.Memory, milliCPU, memory))
		}
	}
	return err
}

func (r *rig) waitLimits(pod *v1.Pod, milliCPU, memory int64) {
	r.t.Helper()
	r.Eventually("the new limits", func() error { return r.hasLimits(pod, milliCPU, memory) })
}

// exit ends an obedientPod's container, with success or not.
func (r *rig) exit(pod *v1.Pod, success bool) {
	r.t.Helper()
	r.WaitLog(pod, app, "up")
	signal := map[bool]string{true: "SIGTERM", false: "SIGUSR1"}[success]
	r.Ctr("tasks", "kill", "--signal", signal, r.Container(pod, app).GetId())
}

// crash ends an obedientPod's container, and waits until the runtime has the next run.
func (r *rig) crash(pod *v1.Pod) {
	r.t.Helper()
	before := r.Container(pod, app).GetId()
	r.exit(pod, false)
	r.Eventually(pod.Name+" to run again", func() error {
		run := r.Container(pod, app)
		return unless(run.GetId() != before && run.GetState() == runtimeapi.ContainerState_CONTAINER_RUNNING, "its newest run is %s", run.GetState())
	})
}

func (r *rig) forceDelete(pod *v1.Pod) {
	r.t.Helper()
	r.Must(r.Pods.Delete(r.Ctx, pod.Name, *metav1.NewDeleteOptions(0)))
}

// waitRemoved waits until nothing of a pod is left on the node.
func (r *rig) waitRemoved(pod *v1.Pod) {
	r.t.Helper()
	r.Eventually(pod.Name+" to leave the node", func() error {
		return unless(len(r.Sandboxes(pod)) == 0 && !r.PodCgroup(pod).Exists(), "it has a sandbox or a cgroup")
	})
}

func (r *rig) waitAgentLog(text string) {
	r.t.Helper()
	r.Eventually("the daemon to log "+text, func() error { return unless(strings.Contains(r.AgentLog(), text), "it has not") })
}

func (r *rig) relaunch(settings cluster.Settings) {
	r.t.Helper()
	r.KillAgent()
	r.LaunchAgent(settings)
	r.waitAgentLog("Started")
}

// cpuShare is a CPU request of so many hundredths of the node.
func (r *rig) cpuShare(percent int64) int64 {
	return r.Node().Status.Allocatable.Cpu().MilliValue() * percent / 1000 * 10
}

func cpu(millicores int64) string { return fmt.Sprintf("cpu=%dm memory=16Mi:64Mi", millicores) }

func unless(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, args...)
}
