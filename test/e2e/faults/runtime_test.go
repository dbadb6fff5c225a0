package faults_test

import (
	"encoding/json"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/prometheus/procfs"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/resizelet/resizelet/actors/server/admin/client"
	"github.com/resizelet/resizelet/test/cluster"
)

func TestContainerdIsKilled(t *testing.T) {
	r := newRig(t)
	crasher, grower := obedientPod("crasher", small, v1.RestartPolicyAlways), idlePod("grower", small)
	r.begin(crasher, grower)
	r.WaitLog(crasher, app, "up")
	pid, group := r.pid(crasher), r.ContainerCgroup(grower, app)

	r.StopContainerd(syscall.SIGKILL)
	r.Must(syscall.Kill(pid, syscall.SIGUSR1)) // no event will tell of this exit
	patched := r.Resize(grower, cluster.Sizes{app: "cpu=:900m"})
	r.Eventually("the kernel to have the size, with no runtime", func() error { return unless(group.Limits().MilliCPU == 900, "it has not") })
	r.Wait(grower, "an unfinished resize", func(p *v1.Pod) bool {
		return cluster.Condition(p, v1.PodResizeInProgress).ObservedGeneration == patched.Generation
	})
	r.linger()
	r.pause()
	r.StartContainerd()
	r.converged()
	r.unharmed(grower)
	r.waitRestarts(crasher, 1)
	r.waitNodeReady()
}

func (r *rig) waitNodeReady() *v1.Node {
	r.t.Helper()
	return r.WaitNode("it to be Ready", func(n *v1.Node) bool { return cluster.NodeCondition(n, v1.NodeReady).Status == v1.ConditionTrue })
}

// pid is the first process of the pod's container.
func (r *rig) pid(pod *v1.Pod) int {
	r.t.Helper()
	status, err := r.CRI.ContainerStatus(r.Ctx, &runtimeapi.ContainerStatusRequest{ContainerId: runID(pod), Verbose: true})
	r.Must(err)
	var info struct{ Pid int }
	r.Must(json.Unmarshal([]byte(status.GetInfo()["info"]), &info))
	if info.Pid <= 1 {
		r.t.Fatalf("%s has the process %d", pod.Name, info.Pid)
	}
	return info.Pid
}

// stopShim suspends the pod's shim, so that containerd hangs on any call that needs it.
func (r *rig) stopShim(pod *v1.Pod) (resume func()) {
	r.t.Helper()
	process, err := procfs.NewProc(r.pid(pod))
	r.Must(err)
	stat, err := process.Stat()
	r.Must(err)
	r.Must(syscall.Kill(stat.PPID, syscall.SIGSTOP))
	resume = sync.OnceFunc(func() { r.Must(syscall.Kill(stat.PPID, syscall.SIGCONT)) })
	r.t.Cleanup(resume)
	return resume
}

// containerd holds the container's lock through an update, so its lists hang too.
// The test's own helpers list containers, and cannot be used meanwhile.
func TestContainerdHangsOnOneUpdate(t *testing.T) {
	r := newRig(t)
	stuck, crasher, leaver := idlePod("stuck", small), obedientPod("crasher", small, v1.RestartPolicyAlways), idlePod("leaver", small)
	r.begin(stuck, crasher, leaver)
	r.WaitLog(crasher, app, "up")
	ready, pid := cluster.NodeCondition(r.waitNodeReady(), v1.NodeReady), r.pid(crasher)
	resume := r.stopShim(stuck)
	patched := r.Resize(stuck, cluster.Sizes{app: "cpu=:600m memory=:96Mi"})
	r.Wait(stuck, "its resize to hang", func(p *v1.Pod) bool {
		return cluster.Condition(p, v1.PodResizeInProgress).ObservedGeneration == patched.Generation
	})
	r.Resize(stuck, cluster.Sizes{app: "cpu=:700m memory=:128Mi"}) // the call that hangs must not undo this

	othersResize := func() {
		t.Helper()
		r.stream()
		r.flowing()
		r.pause()
		for _, pod := range r.streamed {
			r.WaitSettled(r.Get(pod))
		}
	}
	othersResize()
	r.Must(syscall.Kill(pid, syscall.SIGUSR1))
	r.waitRestarts(crasher, 1)
	r.Run(idlePod("newcomer", small))
	r.Delete(leaver)
	r.Wait(stuck, "it to say what is wrong", func(p *v1.Pod) bool {
		c := cluster.Condition(p, v1.PodResizeInProgress)
		return c.Reason == v1.PodReasonError && strings.Contains(c.Message, "UpdateContainerResources")
	})
	r.linger()
	r.relaunch(cluster.Settings{})
	othersResize()
	if now := cluster.NodeCondition(r.Node(), v1.NodeReady); now.Status != v1.ConditionTrue || !now.LastTransitionTime.Equal(&ready.LastTransitionTime) {
		t.Errorf("the node's readiness went from %+v to %+v", ready, now)
	}

	resume()
	r.converged()
	r.unharmed(stuck)
}

// Sandboxes of someone else's make a list of them all larger than the runtime will
// send. Every call about one pod still works.
func TestRuntimeCannotBeListed(t *testing.T) {
	r := newRig(t)
	pod := r.Run(idlePod("bystander", small))
	var ids []string
	remove := sync.OnceFunc(func() {
		for _, id := range ids {
			_, err := r.CRI.RemovePodSandbox(r.Ctx, &runtimeapi.RemovePodSandboxRequest{PodSandboxId: id})
			r.Must(err)
		}
	})
	t.Cleanup(remove)
	parent := "/"
	if cluster.SystemdDriver() {
		parent = "/system.slice"
	}
	for _, name := range []string{"first", "second"} {
		made, err := r.CRI.RunPodSandbox(r.Ctx, &runtimeapi.RunPodSandboxRequest{Config: &runtimeapi.PodSandboxConfig{
			Metadata:    &runtimeapi.PodSandboxMetadata{Name: name, Namespace: r.Namespace, Uid: name},
			Annotations: map[string]string{"ballast": strings.Repeat("x", 9*mi)},
			Linux:       &runtimeapi.LinuxPodSandboxConfig{CgroupParent: parent},
		}})
		r.Must(err)
		ids = append(ids, made.GetPodSandboxId())
	}
	waitHealth := func(ok bool, says string) {
		t.Helper()
		r.Eventually("the runtime's health", func() error {
			node, err := client.New(client.DefaultSocket).Node(r.Ctx)
			return unless(err == nil && node.Runtime.OK == ok && strings.Contains(node.Runtime.Error, says), "it is %+v (%v)", node.Runtime, err)
		})
	}

	r.relaunch(cluster.Settings{Config: cluster.Config{"staticPodPath": r.TempDir()}})
	r.waitAgentLog("Listing the runtime failed")
	r.WaitSettled(r.Resize(pod, cluster.Sizes{app: "cpu=:600m"}))
	waitHealth(false, "larger than max")
	r.Eventually("an event about the Node", func() error {
		events, err := r.Admin.CoreV1().Events("").List(r.Ctx, metav1.ListOptions{FieldSelector: "reason=RelistFailed,involvedObject.name=" + cluster.NodeName})
		return unless(err == nil && len(events.Items) > 0, "there is none (%v)", err)
	})
	remove()
	waitHealth(true, "")
	r.unharmed(pod)
}
