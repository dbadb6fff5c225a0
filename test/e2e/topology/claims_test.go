package topology_test

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/dynamic-resource-allocation/kubeletplugin"

	"github.com/resizelet/resizelet/test/cluster"
)

const failedPrepare = "FailedPrepareDynamicResources"

// plainRig runs resizelet with no static policy.
func plainRig(t *testing.T) rig {
	r := rig{Env: cluster.New(t), t: t}
	r.forgetPolicies()
	r.start(cluster.Resizelet)
	return r
}

func (r rig) waitWarning(pod *v1.Pod, reason, text string) {
	r.t.Helper()
	r.Eventually(fmt.Sprintf("%s with %q", reason, text), func() error {
		if !slices.ContainsFunc(r.Events(pod), func(e v1.Event) bool { return e.Reason == reason && strings.Contains(e.Message, text) }) {
			return errors.New("there is no such event")
		}
		return nil
	})
}

func (r rig) deleteAll(pods ...*v1.Pod) {
	r.t.Helper()
	for _, p := range pods {
		r.Must(r.Pods.Delete(r.Ctx, p.Name, metav1.DeleteOptions{}))
	}
	for _, p := range pods {
		r.WaitGone(p)
	}
}

func TestClaims(t *testing.T) {
	r := plainRig(t)
	accel, nic := r.newDRADriver("gpu"), r.newDRADriver("nic", kubeletplugin.NodeV1(false))

	t.Log("a shared claim is prepared once, and a container gets only what it names")
	shared := r.claim("shared", accel.request("a"), accel.request("b"))
	spec := claimingPod("first", "cpu=10m:500m", shared, r.claimTemplate("own", accel.request("c"), nic.request("d")))
	part := cluster.Container("part", cluster.Idle, "")
	part.Resources.Claims = []v1.ResourceClaim{{Name: "shared", Request: "b"}}
	spec.Spec.Containers = append(spec.Spec.Containers, part, cluster.Container("none", cluster.Idle, "cpu=10m:500m"))
	first, second := r.Create(spec), r.Create(claimingPod("second", "", shared))
	first, second = r.WaitReady(first), r.WaitReady(second)
	r.wantClaimed(first, app, "a", "b", "c", "d")
	r.wantClaimed(first, "part", "b")
	r.wantClaimed(first, "none")
	r.wantClaimed(second, app, "a", "b")
	accel.wantPrepares("shared", 1)
	for _, container := range []string{app, "none"} {
		if _, err := r.TryResize(first, cluster.Sizes{container: "cpu=:600m"}); err == nil || !strings.Contains(err.Error(), "only cpu and memory resources are mutable") {
			t.Errorf("docs/dra.md says that the apiserver refuses to resize %s, and it answered %v", container, err)
		}
	}

	t.Log("a pod that has passed the scheduler by waits for an allocation")
	spec = claimingPod("unscheduled", "", r.claim("unallocated", accel.request("a")))
	spec.Spec.NodeName = cluster.NodeName
	unscheduled := r.Create(spec)
	r.waitWarning(unscheduled, failedPrepare, "ResourceClaim unallocated: it is not allocated")

	t.Log("a driver that hangs delays only its own pods, and a kill during its call loses nothing")
	release := nic.hold()
	hung := r.Create(claimingPod("hung", "", shared, r.claim("slow", nic.request("e"))))
	nic.waitPrepared("first-own", "slow")
	third := r.Run(claimingPod("third", "", shared))
	r.deleteAll(third, unscheduled)
	if n := len(r.Sandboxes(hung)); n > 0 {
		t.Errorf("a pod has %d sandboxes before its claim is prepared", n)
	}
	r.KillAgent()
	r.Must(r.Pods.Delete(r.Ctx, hung.Name, *metav1.NewDeleteOptions(0)))
	r.Must(os.Remove(cluster.RootDir + "/resizelet/store.db")) // only the checkpoint knows of that pod now
	release()
	accel.kill()
	r.start(cluster.Resizelet)
	nic.waitPrepared("first-own")

	t.Log("a container restarts without its driver")
	r.exit(first)
	first = r.waitRestarted(first)
	r.wantClaimed(first, app, "a", "b", "c", "d")
	accel.wantPrepares("shared", 1)

	t.Log("after a reboot the pods wait for their driver, which prepares again")
	r.CutPower(first, second)
	const bootID = "/proc/sys/kernel/random/boot_id" // covered in the cluster's mount namespace only
	r.Must(syscall.Mount(r.WriteFile("boot_id", []byte("00000000-0000-4000-8000-000000000002\n")), bootID, "", syscall.MS_BIND, ""))
	t.Cleanup(func() { r.Must(syscall.Unmount(bootID, syscall.MNT_DETACH)) })
	for _, d := range []*draDriver{accel, nic} {
		d.locked(func() {
			for uid := range d.prepared {
				r.Must(d.forget(uid))
			}
		})
	}
	r.StartContainerd()
	r.start(cluster.Resizelet)
	r.waitWarning(second, failedPrepare, "driver gpu.test: waiting for the driver")
	accel.locked(func() { accel.refusal = errors.New("the firmware is loading") })
	accel.start()
	r.waitWarning(second, failedPrepare, "the firmware is loading")
	accel.locked(func() { accel.refusal = nil })
	first, second = r.waitRestarted(first), r.waitRestarted(second)
	r.wantClaimed(first, app, "a", "b", "c", "d")
	r.wantClaimed(second, app, "a", "b")

	t.Log("a claim is unprepared after its last pod")
	r.deleteAll(first)
	accel.wantPrepared("shared")
	nic.wantPrepared()
	r.deleteAll(second)
	accel.wantPrepared()

	t.Log("a pod is not finished, which would free its devices, until its driver has unprepared them")
	spec = claimingPod("job", "", shared)
	spec.Spec.RestartPolicy = v1.RestartPolicyNever
	job := r.Run(spec)
	accel.helper.Stop()
	r.exit(job)
	r.waitWarning(job, "FailedCleanup", "driver gpu.test: waiting for the driver")
	if phase := r.Get(job).Status.Phase; phase != v1.PodRunning {
		t.Errorf("it is %s with its claim prepared", phase)
	}
	accel.start()
	r.WaitPhase(job, v1.PodSucceeded)
	accel.wantPrepared()
	r.deleteAll(job)
}

func TestLongSlicesOfAbsentDriversAreDeleted(t *testing.T) {
	cluster.Long(t)
	r := plainRig(t)
	earlier, killed, stopped, stays := r.newDRADriver("earlier"), r.newDRADriver("killed"), r.newDRADriver("stopped"), r.newDRADriver("stays")
	kept := stays.slices()[0].UID
	r.StopAgent()
	earlier.helper.Stop()
	r.start(cluster.Resizelet)
	earlier.waitSlices(0)
	killed.kill()
	stopped.helper.Stop()
	killed.waitSlices(0)
	stopped.waitSlices(0)
	if now := stays.slices(); len(now) != 1 || now[0].UID != kept {
		t.Errorf("the slice of a driver that runs was deleted: %v", now)
	}
	killed.start()
	r.deleteAll(r.Run(claimingPod("later", "", r.claim("later", killed.request("a")))))
}
