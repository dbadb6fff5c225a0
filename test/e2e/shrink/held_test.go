package shrink_test

import (
	"fmt"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/test/cluster"
)

func TestPageCacheDoesNotBlock(t *testing.T) {
	t.Parallel()
	cluster.Essential(t)
	r := newRig(t)
	pod := r.Run(idlePod("cache", "memory=32Mi:512Mi"))
	r.Exec(pod, "main", "dd if=/dev/zero of=/file bs=1M count=300")
	r.awaitCache(pod, 300*mi, "cat /file >/dev/null")
	history := r.Record(pod)
	pod = r.WaitSettled(r.Resize(pod, cluster.Sizes{"main": "memory=:64Mi"}))
	r.wantLimit(pod, "main", 64*mi)
	r.wantPodLimit(pod, 64*mi)
	r.wantNoError(history, pod)
	r.wantUnharmed(pod)
}

func TestHeldUntilTheMemoryIsFreed(t *testing.T) {
	t.Parallel()
	cluster.Essential(t)
	r := newRig(t)
	pod := idlePod("held", "cpu=10m:1 memory=32Mi:256Mi")
	pod.Spec.Containers = append(pod.Spec.Containers, cluster.Container("other", cluster.Idle, "cpu=10m:1 memory=32Mi:128Mi"))
	pod = r.Run(pod)
	// Neither the cache nor the neighbour belongs in the figure.
	r.Exec(pod, "main", "dd if=/dev/zero of=/file bs=1M count=40")
	r.allocate(pod, "other", 40*mi)
	free := r.allocate(pod, "main", 100*mi)

	pod, usage := r.held(r.Resize(pod, cluster.Sizes{"main": "cpu=20m:1500m memory=:64Mi"}), 64*mi)
	if usage < 98*mi || usage > 110*mi {
		t.Errorf("the condition names a usage of %d, want about 100Mi", usage)
	}
	r.WaitEvent(pod, "ResizeError")
	pod = r.Wait(pod, "the CPU change of the same patch", func(p *v1.Pod) bool {
		return cluster.Status(p, "main").Resources.Limits.Cpu().MilliValue() == 1500
	})
	if got := r.ContainerCgroup(pod, "main").Limits().MilliCPU; got != 1500 {
		t.Errorf("the kernel has a CPU limit of %dm, want 1500m", got)
	}
	r.wantLimit(pod, "main", 256*mi)
	r.wantPodLimit(pod, 384*mi)

	free()
	pod = r.WaitSettled(pod)
	r.wantLimit(pod, "main", 64*mi)
	r.wantPodLimit(pod, 192*mi)
	r.WaitEvent(pod, "ResizeCompleted")
	r.wantUnharmed(pod)
}

func TestHeldShrinkGivesWayToANewerPatch(t *testing.T) {
	t.Parallel()
	cluster.Essential(t)
	r := newRig(t)
	pod := r.Run(idlePod("newer", "memory=32Mi:256Mi"))
	r.allocate(pod, "main", 100*mi)
	for _, limit := range []int64{256 * mi, 128 * mi} { // a revert, and a shrink that fits
		pod, _ = r.held(r.Resize(pod, cluster.Sizes{"main": "memory=:64Mi"}), 64*mi)
		pod = r.WaitSettled(r.Resize(pod, cluster.Sizes{"main": fmt.Sprint("memory=:", limit)}))
		r.wantLimit(pod, "main", limit)
		r.wantPodLimit(pod, limit)
	}
	r.wantUnharmed(pod)
}

func TestAFirstLimitIsAShrink(t *testing.T) {
	t.Parallel()
	cluster.Essential(t)
	r := newRig(t)
	pod := r.Run(idlePod("first", "memory=32Mi:"))
	free := r.allocate(pod, "main", 100*mi)
	pod, _ = r.held(r.Resize(pod, cluster.Sizes{"main": "memory=:64Mi"}), 64*mi)
	r.wantPodLimit(pod, cluster.Unlimited)
	free()
	pod = r.WaitSettled(pod)
	r.wantLimit(pod, "main", 64*mi)
	r.wantPodLimit(pod, 64*mi)
	r.wantUnharmed(pod)
}

func TestOnlyAPastPeakCallsForAWatch(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	pod := idlePod("watch", "memory=32Mi:256Mi")
	pod.Annotations[watchAnnotation] = "1h"
	pod = r.Run(pod)
	history := r.Record(pod)
	r.allocate(pod, "main", 100*mi)()
	pod = r.WaitSettled(r.Resize(pod, cluster.Sizes{"main": "memory=:192Mi"}))
	r.wantNoError(history, pod)

	pod = r.Resize(pod, cluster.Sizes{"main": "memory=:64Mi"})
	r.wantStillWatching(pod, 192*mi)
}

// wantStillWatching checks that a shrink that would fit outlasts the default watch.
func (r rig) wantStillWatching(pod *v1.Pod, old int64) {
	r.t.Helper()
	pod = r.Wait(pod, "its shrink to begin", func(p *v1.Pod) bool { return p.Status.ObservedGeneration >= pod.Generation })
	time.Sleep(7 * time.Second) // nothing announces that nothing has happened
	pod = r.Get(pod)
	if c := cluster.Condition(pod, v1.PodResizeInProgress); c.Type == "" || c.Reason+c.Message != "" {
		r.t.Errorf("during the watch the condition is %+v, want a bare InProgress", c)
	}
	r.wantLimit(pod, "main", old)
}

func TestTheNodeSetsTheWatch(t *testing.T) {
	r := newRig(t)
	r.RestartAgent(cluster.Settings{Flags: []string{"--shrink-watch=1h"}})
	usual := r.Create(cluster.Pod("usual", cluster.Container("main", cluster.Idle, "memory=32Mi:256Mi")))
	own := r.Create(idlePod("own", "memory=32Mi:256Mi"))
	for _, pod := range []**v1.Pod{&usual, &own} {
		r.allocate(r.WaitReady(*pod), "main", 100*mi)()
		*pod = r.Resize(*pod, cluster.Sizes{"main": "memory=:64Mi"})
	}
	r.wantStillWatching(usual, 256*mi)
	r.wantLimit(r.WaitSettled(own), "main", 64*mi)
}

func TestPatienceKeepsTheErrorBack(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	start := func(name, patience string) (*v1.Pod, *cluster.History, func()) {
		pod := idlePod(name, "memory=32Mi:256Mi")
		pod.Annotations[patienceAnnotation] = patience
		pod = r.Run(pod)
		free, history := r.allocate(pod, "main", 100*mi), r.Record(pod)
		return r.Resize(pod, cluster.Sizes{"main": "memory=:64Mi"}), history, free
	}

	patient, history, free := start("patient", "1h")
	if event := r.WaitEvent(patient, "ResizeHeld"); !heldMessage.MatchString(event.Message) {
		t.Errorf("the event says %q, want the cause", event.Message)
	}

	began := time.Now()
	hasty, _, _ := start("hasty", "4s")
	r.held(hasty, 64*mi)
	if took := time.Since(began); took < 4*time.Second {
		t.Errorf("a patience of 4s ran out within %s", took)
	}

	if c := cluster.Condition(r.Get(patient), v1.PodResizeInProgress); c.Status != v1.ConditionTrue {
		t.Errorf("the held shrink does not show as in progress: %+v", c)
	}
	free()
	r.wantNoError(history, patient)
	r.wantLimit(r.Get(patient), "main", 64*mi)
}

func TestAMalformedAnnotationStopsNoShrink(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	pod := idlePod("malformed", "memory=32Mi:256Mi")
	pod.Annotations = map[string]string{watchAnnotation: "soon", patienceAnnotation: "-1h"}
	pod = r.Run(pod)
	free := r.allocate(pod, "main", 100*mi)
	pod, _ = r.held(r.Resize(pod, cluster.Sizes{"main": "memory=:64Mi"}), 64*mi)
	free()
	r.wantLimit(r.WaitSettled(pod), "main", 64*mi)
}

// The inodes of files in memory look as if they could be reclaimed, and cannot.
func TestAHeldShrinkLeavesThePageCacheAlone(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	pod := r.Run(idlePod("inodes", "memory=8Mi:256Mi"))
	r.Exec(pod, "main", "mkdir /dev/shm/many; cd /dev/shm/many; seq 30000 | xargs touch")
	pod, _ = r.held(r.Resize(pod, cluster.Sizes{"main": "memory=:16Mi"}), 16*mi)
	r.Eventually("page cache to outlast many watches", func() error {
		r.Exec(pod, "main", "dd if=/dev/zero of=/file bs=1M count=64 conv=fsync")
		time.Sleep(4 * time.Second) // nothing announces that nothing is reclaimed
		if usage := r.ContainerCgroup(pod, "main").MemoryUsage(); usage < 64*mi {
			return fmt.Errorf("the container uses %d", usage)
		}
		return nil
	})
	r.Exec(pod, "main", "rm -r /dev/shm/many /file")
	r.wantLimit(r.WaitSettled(pod), "main", 16*mi)
	r.wantUnharmed(pod)
}
