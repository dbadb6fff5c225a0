package runtime_test

import (
	"errors"
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/resizelet/resizelet/cri"
	"github.com/resizelet/resizelet/test/cluster"
)

func exited(id string) cri.Event { return cri.Event{Kind: cri.Exited, ID: id} }

func (r rig) exits() {
	s := r.sandbox()
	idle := r.start(s, "idle", cluster.Idle)
	r.shell(idle, "true")
	for code := range int32(4) {
		id := r.start(s, fmt.Sprint("exit-", code), fmt.Sprint("exit ", code))
		r.await(0, exited(id))
		if got := r.status(id).GetExitCode(); got != code {
			r.t.Errorf("the exit code is %d, want %d", got, code)
		}
	}
	if slices.ContainsFunc(r.heard.since(0), func(e entry) bool { return e.ID == idle }) {
		r.t.Error("the end of an exec was taken for its container's")
	}

	r.Must(r.client.StopContainer(r.Ctx, idle, time.Minute))
	r.await(0, exited(idle))
	r.Must(r.client.StopPodSandbox(r.Ctx, s.id))
	r.await(0, exited(s.id))
}

// A child is killed and the container lives on, so no exit tells of it.
func (r rig) outOfMemory() {
	id := r.start(r.sandbox(), "main", cluster.Idle)
	if code := r.shell(id, "echo 1000 >/proc/self/oom_score_adj; exec dd if=/dev/zero of=/dev/null bs=128M count=1").GetExitCode(); code != 137 {
		r.t.Fatalf("dd ended with %d, want it killed", code)
	}
	r.await(0, cri.Event{Kind: cri.OOM, ID: id})
}

func (r rig) killedRuntime() {
	id := r.start(r.sandbox(), "main", cluster.Idle)
	r.restart(syscall.SIGKILL, func() {
		// The first call may still find the old connection.
		r.Eventually("a call to be refused unsent", func() error {
			if _, err := r.client.ContainerStatus(r.Ctx, id); !errors.Is(err, cri.ErrUnreachable) || errors.Is(err, cri.ErrUnknownOutcome) {
				return fmt.Errorf("got %w", err)
			}
			return nil
		})
	})
	r.Must(r.client.StopContainer(r.Ctx, id, time.Minute))
	r.await(0, exited(id))
}
