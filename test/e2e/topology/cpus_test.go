package topology_test

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/cpuset"

	"github.com/resizelet/resizelet/test/cluster"
	"github.com/resizelet/resizelet/test/cluster/isolate"
)

// All CPUs but the last are reserved, so that any machine will do.
func TestOneExclusiveCPU(t *testing.T) {
	text, err := os.ReadFile("/sys/devices/system/cpu/online")
	all, parseErr := cpuset.Parse(strings.TrimSpace(string(text)))
	if err != nil || parseErr != nil || all.Size() < 2 {
		t.Fatalf("the test needs two CPUs, and has %q: %v", text, err)
	}
	last := cpuset.New(all.List()[all.Size()-1])
	exclusive, rest := last.String(), all.Difference(last).String()
	r := newRig(t, all.Difference(last), nil)

	t.Log("the kubelet's pods stay where they are")
	r.start(cluster.Kubelet)
	shared, db := r.Run(pod("shared", "")), r.Run(pod("db", "cpu=1 memory=64Mi"))
	r.waitCPUs(shared, rest)
	limits, podLimits, mems := r.ContainerCgroup(db, app).Limits(), r.PodCgroup(db).Limits(), r.cpuset(db, "mems")
	r.swap(cluster.Resizelet)
	r.undisturbed(shared, db)
	r.wantCPUs(db, exclusive)
	r.wantCPUs(shared, rest)
	if now, podNow := r.ContainerCgroup(db, app).Limits(), r.PodCgroup(db).Limits(); now != limits || podNow != podLimits {
		t.Errorf("the limits were %+v in %+v, and are %+v in %+v", limits, podLimits, now, podNow)
	}
	r.wantSays("node", "Shared CPUs: "+rest+".", fmt.Sprintf("%s/db app %s %s -", r.Namespace, exclusive, mems))

	t.Log("a resize moves a container between the shared CPUs and its own")
	r.WaitSettled(r.resize(db, "cpu=500m"))
	r.waitCPUs(db, all.String())
	r.waitCPUs(shared, all.String())
	if got := r.ContainerCgroup(db, app).Limits().MilliCPU; got != 500 {
		t.Errorf("on the shared CPUs it is limited to %dm", got)
	}
	r.Kubectl("debug", "shared", "--container=debug", "--image="+cluster.Busybox, "--profile=general", "--", "sh", "-c", cluster.Idle)
	r.Wait(shared, "its debug container", func(p *v1.Pod) bool {
		return len(p.Status.EphemeralContainerStatuses) > 0 && p.Status.EphemeralContainerStatuses[0].State.Running != nil
	})
	r.WaitSettled(r.resize(db, "cpu=1 memory=96Mi"))
	r.wantCPUs(db, exclusive)
	r.wantCPUs(shared, rest)
	if got := r.Exec(shared, "debug", "grep Cpus_allowed_list /proc/self/status"); strings.Fields(got)[1] != rest {
		t.Errorf("the debug container has %s", got)
	}
	if got := r.ContainerCgroup(db, app).Limits(); got.MilliCPU != limits.MilliCPU || got.Memory != 96<<20 {
		t.Errorf("on its own CPU it has %+v", got)
	}

	t.Log("the kubelet takes the resized pod back")
	r.swap(cluster.Kubelet)
	r.undisturbed(shared, db)
	r.wantCPUs(db, exclusive)
	r.wantCPUs(shared, rest)

	t.Log("a new pod starts on its own CPU, which the others have left")
	r.swap(cluster.Resizelet)
	r.Delete(db)
	r.WaitGone(db)
	r.waitCPUs(shared, all.String())
	next := r.Run(cluster.Pod("next", cluster.Container(app, "grep Cpus_allowed_list /proc/self/status; "+cluster.Idle, "cpu=1 memory=64Mi")))
	r.wantCPUs(shared, rest)
	if got := r.WaitLog(next, app, "Cpus_allowed_list"); strings.Fields(got)[1] != exclusive {
		t.Errorf("it started with %s", got)
	}
	r.KillAgent()
	r.Must(os.Remove(cluster.RootDir + "/resizelet/store.db"))
	r.start(cluster.Resizelet)
	r.undisturbed(shared, next)
	r.wantCPUs(next, exclusive)
	r.wantCPUs(shared, rest)

	t.Log("a container that has moved without the runtime's record is moved back")
	r.KillAgent()
	r.Must(os.WriteFile(r.ContainerCgroup(shared, app).File("cpuset.cpus"), []byte(all.String()), 0))
	r.wantCPUs(shared, all.String())
	r.start(cluster.Resizelet)
	r.waitCPUs(shared, rest)

	t.Log("for an Autosizer the least that it can have is a whole CPU")
	r.Kubectl("annotate", "pod", next.Name, "resizelet.io/autosize-window=10s",
		`resizelet.io/autosizer={"mode": "Recommend", "containers": {"app": {"cpu": {"min": 100, "max": 2500}}}}`)
	next = r.Wait(next, "a target", func(p *v1.Pod) bool { return cluster.Reported(p, app).CPU.Target > 0 })
	if report := cluster.Reported(next, app); report.CPUStep != 1000 || report.CPU.Target != 1000 {
		t.Errorf("the node reports %+v", report)
	}
}

// Of the guest's CPUs, 1-3 on node 0 and 4-7 on node 1 can be exclusive.
func TestExclusiveCPUsResizeOnTwoNUMANodes(t *testing.T) {
	isolate.GuestOnly(t)
	r := newRig(t, cpuset.New(0), cluster.Config{"topologyManagerPolicy": "single-numa-node"})
	r.start(cluster.Resizelet)
	shared, db := r.Run(pod("shared", "")), r.Run(pod("db", "cpu=1 memory=64Mi"))
	r.wantCPUs(db, "1")
	r.wantCPUs(shared, "0,2-7")

	r.WaitSettled(r.resize(db, "cpu=2"))
	r.wantCPUs(db, "1-2")
	r.wantCPUs(shared, "0,3-7")
	r.WaitSettled(r.resize(db, "cpu=1"))
	r.wantCPUs(db, "1")
	r.waitCPUs(shared, "0,2-7")

	t.Log("growth waits for CPUs on its own node, though the other has some")
	near, far := r.Run(pod("near", "cpu=2 memory=64Mi")), r.Run(pod("far", "cpu=2 memory=64Mi"))
	r.wantCPUs(near, "2-3")
	r.wantCPUs(far, "4-5")
	if own, other := r.cpuset(db, "mems"), r.cpuset(far, "mems"); own != "0" || other != "1" {
		t.Errorf("the memory nodes are %s and %s", own, other)
	}
	asked := r.WaitResizePending(r.resize(db, "cpu=2"), v1.PodReasonDeferred)
	r.wantSays("explain db", "is Deferred, though its requests fit the node", "single-numa-node")
	r.WaitSettled(r.resize(near, "cpu=1"))
	r.WaitSettled(asked)
	r.wantCPUs(db, "1,3")
	r.wantCPUs(near, "2")
	r.wantCPUs(shared, "0,6-7")

	t.Log("so does memory, and a pod that fits no node is refused")
	r.WaitResizePending(r.resize(far, "memory=2500Mi"), v1.PodReasonDeferred)
	r.WaitSettled(r.resize(far, "memory=1Gi"))
	if got := r.WaitPhase(r.Create(pod("wide", "cpu=1 memory=2200Mi")), v1.PodFailed).Status.Reason; got != "TopologyAffinityError" {
		t.Errorf("it was refused for %s", got)
	}

	t.Log("nothing moves at a reload of systemd, a handback or a takeover")
	r.Must(exec.CommandContext(r.Ctx, "systemctl", "daemon-reload").Run())
	for _, agent := range []cluster.Agent{cluster.Kubelet, cluster.Resizelet} {
		for p, cpus := range map[*v1.Pod]string{db: "1,3", near: "2", far: "4-5", shared: "0,6-7"} {
			r.wantCPUs(p, cpus)
		}
		r.swap(agent)
		r.undisturbed(shared, db, near, far)
	}
	r.WaitSettled(r.resize(db, "cpu=1"))
	r.wantCPUs(db, "1")
}

func TestFullCoresAndStrictReservation(t *testing.T) {
	isolate.GuestOnly(t)
	r := newRig(t, cpuset.New(0), cluster.Config{"cpuManagerPolicyOptions": cluster.Config{"full-pcpus-only": "true", "strict-cpu-reservation": "true"}})
	r.start(cluster.Resizelet)
	shared, db := r.Run(pod("shared", "")), r.Run(pod("db", "cpu=2 memory=64Mi"))
	r.wantCPUs(db, "2-3")
	r.wantCPUs(shared, "1,4-7")
	r.WaitResizePending(r.resize(db, "cpu=3"), v1.PodReasonInfeasible)
	r.WaitSettled(r.resize(db, "cpu=4"))
	r.wantCPUs(db, "2-5")
	// A kubelet that starts kills every container with more CPUs than there are in free cores, its own too.
	objects := func(want bool) {
		t.Helper()
		r.Eventually(fmt.Sprint("the check before a handback to object: ", want), func() error {
			out, err := exec.CommandContext(r.Ctx, cluster.Resizelet.Path(), "--check-handback", "--config", cluster.AgentConfigFile, "--kubeconfig", cluster.NodeKubeconfig).CombinedOutput()
			if err != nil != want || strings.Contains(string(out), "the kubelet would kill it") != want {
				return fmt.Errorf("it says %q", out)
			}
			return nil
		})
	}
	objects(true)
	r.WaitSettled(r.resize(db, "cpu=2"))
	objects(false)
	for _, agent := range []cluster.Agent{cluster.Resizelet, cluster.Kubelet} {
		if agent == cluster.Kubelet {
			r.swap(agent)
		}
		if got := r.WaitPhase(r.Create(pod("odd-"+string(agent), "cpu=1 memory=64Mi")), v1.PodFailed).Status.Reason; got != "SMTAlignmentError" {
			t.Errorf("%s refuses half a core for %s", agent, got)
		}
	}
	r.undisturbed(shared, db)
	r.wantCPUs(db, "2-3")
	r.wantCPUs(shared, "1,4-7")
}
