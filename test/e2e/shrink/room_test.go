package shrink_test

import (
	"fmt"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/test/cluster"
)

// It takes most of the node's memory, so it runs alone.
func TestHeldMemoryIsNotHandedOut(t *testing.T) {
	r := newRig(t)
	most := r.Node().Status.Allocatable.Memory().Value() * 2 / 3 / mi * mi
	large := cluster.Sizes{"main": fmt.Sprint("memory=", most)}
	giver, taker := r.Create(idlePod("giver", large["main"])), r.Create(idlePod("taker", "memory=64Mi"))
	giver, taker = r.WaitReady(giver), r.WaitReady(taker)
	free := r.allocate(giver, "main", 100*mi)
	giver, _ = r.held(r.Resize(giver, cluster.Sizes{"main": "memory=64Mi"}), 64*mi)
	r.WaitResizePending(r.Resize(taker, large), v1.PodReasonDeferred)

	r.KillAgent()
	// A new generation shows that the answer is the new daemon's.
	taker = r.Resize(taker, cluster.Sizes{"main": fmt.Sprint("memory=", most+mi)})
	giver = r.Resize(giver, cluster.Sizes{"main": "memory=65Mi"})
	r.StartAgent(cluster.Settings{})
	taker = r.WaitResizePending(taker, v1.PodReasonDeferred)
	giver, _ = r.held(giver, 65*mi)
	r.wantLimit(giver, "main", most)
	r.wantLimit(r.Get(taker), "main", 64*mi)

	// The shrink also resumes when no patch prompts it.
	r.KillAgent()
	r.StartAgent(cluster.Settings{})
	r.wantLimit(r.Get(taker), "main", 64*mi)
	free()
	taker = r.WaitSettled(taker)
	if got := r.ContainerCgroup(giver, "main").Limits().Memory; got != 65*mi {
		t.Errorf("the room was handed out while its owner's limit was %d", got)
	}
	r.wantLimit(taker, "main", most+mi)
	r.wantUnharmed(r.WaitSettled(giver))
}

func TestSiblingsRaiseWaitsForTheShrink(t *testing.T) {
	t.Parallel()
	cluster.Essential(t)
	r := newRig(t)
	pod := idlePod("swap", "memory=192Mi")
	pod.Spec.Containers = append(pod.Spec.Containers, cluster.Container("other", cluster.Idle, "memory=64Mi"))
	pod = r.Run(pod)
	free := r.allocate(pod, "main", 100*mi)
	pod, _ = r.held(r.Resize(pod, cluster.Sizes{"main": "memory=64Mi", "other": "memory=192Mi"}), 64*mi)
	r.wantLimit(pod, "main", 192*mi)
	r.wantLimit(pod, "other", 64*mi)
	r.wantPodLimit(pod, 256*mi)

	free()
	pod = r.WaitSettled(pod)
	r.wantLimit(pod, "main", 64*mi)
	r.wantLimit(pod, "other", 192*mi)
	r.wantPodLimit(pod, 256*mi)
	r.wantUnharmed(pod)
}

// Files in memory stay charged to the pod once their writer has gone, so only
// the pod's cgroup knows of them.
func TestThePodsOwnCgroupIsHeld(t *testing.T) {
	t.Parallel()
	cluster.Essential(t)
	r := newRig(t)
	pod := idlePod("own", "memory=32Mi:256Mi")
	pod.Spec.Volumes = []v1.Volume{{Name: "ram", VolumeSource: v1.VolumeSource{EmptyDir: &v1.EmptyDirVolumeSource{Medium: v1.StorageMediumMemory}}}}
	pod.Spec.InitContainers = []v1.Container{cluster.Container("fill", "dd if=/dev/zero of=/ram/file bs=1M count=100", "memory=16Mi:128Mi")}
	mounts := []v1.VolumeMount{{Name: "ram", MountPath: "/ram"}}
	pod.Spec.InitContainers[0].VolumeMounts, pod.Spec.Containers[0].VolumeMounts = mounts, mounts
	pod = r.Run(pod)
	r.allocate(pod, "main", 50*mi)

	// The init container's limit is the least that the pod's can be.
	pod, usage := r.held(r.Resize(pod, cluster.Sizes{"main": "memory=:96Mi"}), 128*mi)
	if usage <= 128*mi || usage > 165*mi {
		t.Errorf("the condition names a usage of %d, want about 150Mi", usage)
	}
	r.wantPodLimit(pod, 256*mi)

	r.Exec(pod, "main", "rm /ram/file")
	pod = r.WaitSettled(pod)
	r.wantLimit(pod, "main", 96*mi)
	r.wantPodLimit(pod, 128*mi)
	r.wantUnharmed(pod)
}

func TestOOMScoreFollowsTheRequest(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	const script = `sleep 2147483647 & echo $! >/tmp/child
		sleep 2147483647 & echo 1000 >/proc/$!/oom_score_adj; echo $! >/tmp/own
		echo started; ` + cluster.Idle
	pod := r.Run(cluster.Pod("score", cluster.Container("main", script, "memory=1Mi:")))
	r.WaitLog(pod, "main", "started")
	capacity := r.Node().Status.Capacity.Memory().Value()
	for _, request := range []int64{capacity / 9, capacity / 19} {
		pod = r.WaitSettled(r.Resize(pod, cluster.Sizes{"main": fmt.Sprintf("memory=%d:", request)}))
		want := fmt.Sprintf("%[1]d %[1]d 1000", 1000-1000*request/capacity)
		if got := r.Exec(pod, "main", "echo $(for pid in 1 $(cat /tmp/child /tmp/own); do cat /proc/$pid/oom_score_adj; done)"); got != want {
			t.Errorf("the main process, its child and one with a score of its own have %s, want %s", got, want)
		}
	}
}

func TestAStarvedSiblingGetsItsLimitBesideAHeldShrink(t *testing.T) {
	t.Parallel()
	// In the second, the sibling's request has to wait for room.
	for name, size := range map[string]string{"limits": "memory=16Mi:%s", "guaranteed": "cpu=500m memory=%s"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			pod := idlePod(name, fmt.Sprintf(size, "1Gi"))
			const hungry = "dd if=/dev/zero of=/dev/null bs=64M count=1 || exit 1; echo fed; " + cluster.Idle
			pod.Spec.Containers = append(pod.Spec.Containers, cluster.Container("other", hungry, fmt.Sprintf(size, "32Mi")))
			pod = r.Wait(r.Create(pod), "the sibling to run out of memory", func(p *v1.Pod) bool {
				return cluster.Status(p, "main").Ready && cluster.Status(p, "other").RestartCount > 0
			})
			free := r.allocate(pod, "main", 100*mi)
			pod, _ = r.held(r.Resize(pod, cluster.Sizes{"main": fmt.Sprintf(size, "64Mi"), "other": fmt.Sprintf(size, "128Mi")}), 64*mi)
			r.Eventually("the sibling to run", func() error {
				if logs, _ := r.TryKubectl("logs", pod.Name, "other"); !strings.Contains(logs, "fed") {
					return fmt.Errorf("the log is %q", logs)
				}
				return nil
			})
			pod = r.Wait(pod, "the sibling to be ready", func(p *v1.Pod) bool { return cluster.Status(p, "other").Ready })
			r.wantLimit(pod, "other", 128*mi)
			r.wantLimit(pod, "main", 1024*mi)
			r.wantPodLimit(pod, 1152*mi)

			free()
			r.wantPodLimit(r.WaitSettled(pod), 192*mi)
		})
	}
}
