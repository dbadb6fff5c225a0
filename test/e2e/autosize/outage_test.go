package autosize_test

import (
	"fmt"
	"syscall"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/api/autosizeapi"
	"github.com/resizelet/resizelet/test/bench/hog"
	"github.com/resizelet/resizelet/test/cluster"
)

func TestWithoutTheControllerOrRoom(t *testing.T) {
	r := newRig(t)
	controller := r.StartAutosizer()
	full := r.autosize(hog.Pod("full", "cpu=10m:500m memory=32Mi:128Mi"), "maxAllowed: {memory: 1Gi}")
	killed := r.autosize(hog.Pod("killed", "cpu=10m:500m memory=64Mi"), "maxAllowed: {memory: 1Gi}")
	starter := r.boosted(r.autosize(slowStarter("starter"), boosting), 0)
	started := r.boosted(r.autosize(slowStarter("started"), boosting), 0)
	r.endStartup(started)
	left := r.Node().Status.Allocatable.Memory().Value() - (32+3*64)*mi
	r.Run(cluster.Pod("neighbour", cluster.Container("main", cluster.Idle, fmt.Sprintf("memory=%d:", left))))
	r.waitBrake(full, true)
	controller.Stop(syscall.SIGKILL)

	// The brake comes off in time, and the need stands.
	r.hold(full, 115)
	r.waitBrake(full, false)
	full = r.Wait(full, "its need", func(p *v1.Pod) bool { return cluster.Reported(p, "main").Memory.Cause == autosizeapi.MemoryGrowth })
	if full.Generation != 1 {
		t.Errorf("it has been resized to %v with no controller", size(full))
	}

	// A restart waits for the raise, but not for long.
	dying := r.Container(killed, "main")
	hog.Hold(r.Env, killed, 80, hog.FullSpeed)
	killed = r.Wait(killed, "its restart", func(p *v1.Pod) bool { return cluster.Status(p, "main").RestartCount == 1 })
	exit := cluster.Status(killed, "main").LastTerminationState.Terminated
	if next := r.Container(killed, "main"); next.Id == dying.Id || time.Unix(0, next.CreatedAt).Sub(exit.FinishedAt.Time) < 2*time.Second {
		t.Errorf("it was killed at %s and restarted at %s, want a wait of 2 s", exit.FinishedAt, time.Unix(0, next.CreatedAt))
	}

	// Needs and the boost outlast both programs.
	history := r.Record(started)
	r.KillAgent()
	r.StartAgent(cluster.Settings{})
	r.StartAutosizer()
	r.endStartup(starter)
	for _, pod := range []*v1.Pod{full, killed} {
		grown := r.settled(pod, "a higher limit", func(p *v1.Pod) bool { return memoryLimit(p) > memoryLimit(pod) })
		if got, want := size(grown).Requests.Memory(), size(pod).Requests.Memory(); !got.Equal(*want) {
			t.Errorf("%s requests %s on a full node, want %s", pod.Name, got, want)
		}
	}
	r.wantRestarts(full, 0)
	for _, version := range history.Versions() {
		if cluster.Reported(version.Pod, "main").CPU.Cause == autosizeapi.Startup {
			t.Fatal("the new daemon has boosted a container that was ready")
		}
	}
}
