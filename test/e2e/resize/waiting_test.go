package resize_test

import (
	"fmt"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/resizelet/resizelet/test/cluster"
)

// These tests fill the node, so none of them is parallel.

// fill runs a pod that leaves so many millicores of an otherwise empty node.
func fill(e *cluster.Env, leave int64) *v1.Pod {
	spec := cluster.Pod("filler", idle("main", cpu(allocatableCPU(e)-leave)))
	spec.Spec.RestartPolicy = v1.RestartPolicyNever
	return e.Run(spec)
}

func deferred(e *cluster.Env, pod *v1.Pod, size string) *v1.Pod {
	return e.WaitResizePending(e.Resize(pod, cluster.Sizes{"main": size}), v1.PodReasonDeferred)
}

func TestDeferredAndInfeasible(t *testing.T) {
	cluster.Essential(t)
	e := cluster.New(t)
	all := allocatableCPU(e)
	pod := e.Run(cluster.Pod("p", idle("main", "cpu=100m: memory=16Mi:64Mi")))
	allocated, filler := pod.DeepCopy(), fill(e, 200)

	pod = e.WaitResizePending(e.Resize(pod, cluster.Sizes{"main": cpu(all + 1)}), v1.PodReasonInfeasible)
	want := fmt.Sprintf("Node didn't have enough capacity: cpu, requested: %d, capacity: %d", all+1, all)
	if got := cluster.Condition(pod, v1.PodResizePending).Message; got != want {
		t.Errorf("Infeasible says %q, want %q", got, want)
	}

	pod = deferred(e, pod, "cpu=500m: memory=:128Mi")
	want = fmt.Sprintf("Node didn't have enough resource: cpu, requested: 500, used: %d, capacity: %d", all-200, all)
	if got := cluster.Condition(pod, v1.PodResizePending).Message; got != want {
		t.Errorf("Deferred says %q, want %q", got, want)
	}
	if got := allocatedCPU(pod, "main"); got != 100 {
		t.Errorf("a deferred pod is allocated %dm, want 100m", got)
	}
	if cluster.DefaultAgent() == cluster.Resizelet { // the 1.34 kubelet cannot be counted on for these
		e.WaitEvent(pod, "ResizeInfeasible")
		e.WaitEvent(pod, "ResizeDeferred")
	}
	crash(t, e, pod, allocated)

	e.Resize(filler, cluster.Sizes{"main": cpu(all - 500)})
	waitRunning(t, e, pod)
	e.Eventually("the burstable tier has the sum of its pods", func() error {
		if got := e.TierCgroup(v1.PodQOSBurstable).Limits().Weight; got != cluster.Weight(all) {
			return fmt.Errorf("the weight is %d, want %d", got, cluster.Weight(all))
		}
		return nil
	})
}

func TestRoomFromAnySourceWakesTheQueue(t *testing.T) {
	for name, free := range map[string]func(*cluster.Env, *v1.Pod){
		"finishes": func(e *cluster.Env, filler *v1.Pod) { _, _ = e.TryExec(filler, "main", "kill 1") },
		"deleted": func(e *cluster.Env, filler *v1.Pod) {
			e.Must(e.Pods.Delete(e.Ctx, filler.Name, metav1.DeleteOptions{}))
		},
		"forced": func(e *cluster.Env, filler *v1.Pod) {
			e.Must(e.Pods.Delete(e.Ctx, filler.Name, *metav1.NewDeleteOptions(0)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			if name == "finishes" {
				cluster.ResizeletOnly(t, "the kubelet leaves the resize waiting")
			}
			e := cluster.New(t)
			pod := e.Run(cluster.Pod("p", idle("main", cpu(100))))
			filler := fill(e, 100)
			pod = deferred(e, pod, cpu(600))
			free(e, filler)
			checkKernel(t, e, e.WaitSettled(pod))
		})
	}
}

func TestMoreAllocatableJudgesAgain(t *testing.T) {
	e := cluster.New(t)
	all := allocatableCPU(e)
	pod := e.Run(cluster.Pod("p", idle("main", cpu(100))))
	e.RestartAgent(cluster.Settings{Config: cluster.Config{"systemReserved": map[string]string{"cpu": "500m"}}})
	pod = e.WaitResizePending(e.Resize(pod, cluster.Sizes{"main": cpu(all - 100)}), v1.PodReasonInfeasible)
	e.RestartAgent(cluster.Settings{})
	checkKernel(t, e, e.WaitSettled(pod))
}

func TestChainRunsToItsEnd(t *testing.T) {
	e := cluster.New(t)
	memory := e.Node().Status.Allocatable.Memory().Value()
	// a gives memory for CPU, b gives CPU for memory, and c needs b's CPU.
	a := e.Run(cluster.Pod("a", idle("main", fmt.Sprintf("cpu=100m: memory=%d:", memory-200<<20))))
	b := e.Run(cluster.Pod("b", idle("main", "cpu=400m: memory=100Mi:")))
	c := e.Run(cluster.Pod("c", idle("main", cpu(100))))
	filler := fill(e, 600)
	c = deferred(e, c, cpu(400))
	b = deferred(e, b, "cpu=100m: memory=1Gi:")
	a = deferred(e, a, "cpu=200m: memory=100Mi:")
	e.Resize(filler, cluster.Sizes{"main": cpu(allocatableCPU(e) - 700)})
	for _, pod := range []*v1.Pod{a, b, c} {
		checkKernel(t, e, e.WaitSettled(pod))
	}
}

func TestOrderSurvivesARestart(t *testing.T) {
	cluster.ResizeletOnly(t, "the kubelet forgets who has waited longest")
	e := cluster.New(t)
	important := cluster.Pod("important", idle("main", cpu(10)))
	important.Spec.PriorityClassName = e.PriorityClass(e.Namespace, 1000, false)
	withSidecar := cluster.Pod("m-older", idle("main", cpu(5)))
	withSidecar.Spec.InitContainers = []v1.Container{sidecar(idle("side", cpu(5)))}
	pods := map[string]*v1.Pod{}
	for _, spec := range []*v1.Pod{
		important, withSidecar, cluster.Pod("guaranteed", idle("main", "cpu=200m memory=32Mi")), cluster.Pod("huge", idle("main", cpu(10))),
		cluster.Pod("a-newest", idle("main", cpu(10))), cluster.Pod("z-oldest", idle("main", cpu(10))),
	} {
		pods[spec.Name] = e.Create(spec)
	}
	for name, pod := range pods {
		pods[name] = e.WaitReady(pod)
	}
	filler := fill(e, 250)

	// Each asks for 100m more, but for one that will never fit and blocks nobody.
	pods["huge"] = deferred(e, pods["huge"], cpu(allocatableCPU(e)))
	pods["z-oldest"] = deferred(e, pods["z-oldest"], cpu(110))
	pods["m-older"] = e.WaitResizePending(e.Resize(pods["m-older"], cluster.Sizes{"side": cpu(105)}), v1.PodReasonDeferred)
	pods["a-newest"] = deferred(e, pods["a-newest"], cpu(110))
	pods["guaranteed"] = deferred(e, pods["guaranteed"], "cpu=300m memory=32Mi")
	pods["important"] = deferred(e, pods["important"], cpu(110))

	order := []string{"important", "guaranteed", "z-oldest", "m-older", "a-newest"}
	for i, name := range order {
		shrunk := cluster.Sizes{"main": cpu(allocatableCPU(e) - 350 - 100*int64(i))}
		if i%2 == 0 { // the room comes while no daemon runs
			e.KillAgent()
			e.Resize(filler, shrunk)
			e.LaunchAgent(cluster.Settings{})
		} else {
			e.Resize(filler, shrunk)
		}
		e.WaitSettled(pods[name])
		for _, behind := range order[i+1:] {
			if cluster.Condition(e.Get(pods[behind]), v1.PodResizePending).Reason != v1.PodReasonDeferred {
				t.Fatalf("%s no longer waits, though it is behind %s", behind, name)
			}
		}
	}
}

func TestOneInProgressAndOneWaiting(t *testing.T) {
	cluster.ResizeletOnly(t, "the kubelet judges nothing while a container is stopping")
	e := cluster.New(t)
	spec := cluster.Pod("p", restartingOn(cluster.Container("main", heldOnTerm, cpu(100)), v1.ResourceCPU))
	spec.Spec.TerminationGracePeriodSeconds = new(int64(600))
	pod := e.Run(spec)
	e.WaitLog(pod, "main", "up")
	fill(e, 250)
	granted := e.Resize(pod, cluster.Sizes{"main": cpu(200)}).Generation
	e.WaitLog(pod, "main", "signalled")
	for _, size := range []int64{300, 400} {
		pod = deferred(e, pod, cpu(size))
		if got := cluster.Condition(pod, v1.PodResizeInProgress); got.ObservedGeneration != granted || got.Reason != "" {
			t.Errorf("with %dm waiting, InProgress is %+v, want a bare one of generation %d", size, got, granted)
		}
		if status := cluster.Status(pod, "main"); allocatedCPU(pod, "main") != 200 || status.Resources.Requests.Cpu().MilliValue() != 100 {
			t.Errorf("with %dm waiting, status has %v allocated and %v in force", size, status.AllocatedResources, status.Resources)
		}
	}
	pod = e.Resize(pod, cluster.Sizes{"main": cpu(200)})
	pod = e.Wait(pod, "judged", func(p *v1.Pod) bool { return p.Status.ObservedGeneration == pod.Generation })
	if cluster.Condition(pod, v1.PodResizePending).Type != "" || cluster.Condition(pod, v1.PodResizeInProgress).ObservedGeneration != granted {
		t.Errorf("after the revert the conditions are %+v", pod.Status.Conditions)
	}
	_, _ = e.TryExec(pod, "main", "touch /tmp/exit")
	pod = waitRunning(t, e, pod)
	checkRestarts(t, pod, map[string]int32{"main": 1})
	e.Exec(pod, "main", "touch /tmp/exit")
}

func TestNewPodWaitsForATermination(t *testing.T) {
	cluster.ResizeletOnly(t, "the kubelet fails the new pod")
	e := cluster.New(t)
	all := allocatableCPU(e)
	spec := cluster.Pod("leaving", cluster.Container("main", heldOnTerm, cpu(all-300)))
	spec.Spec.TerminationGracePeriodSeconds = new(int64(600))
	leaving := e.Run(spec)
	e.WaitLog(leaving, "main", "up")
	e.Must(e.Pods.Delete(e.Ctx, leaving.Name, metav1.DeleteOptions{}))
	e.WaitLog(leaving, "main", "signalled")

	// A terminating pod is granted no growth, though there is room for it.
	leaving = deferred(e, leaving, cpu(all-200))

	// The refusal of a later pod shows that the first has had its hearing.
	waiting := e.Create(cluster.Pod("waiting", idle("main", cpu(all))))
	if refused := e.WaitPhase(e.Create(cluster.Pod("refused", idle("main", cpu(all+1)))), v1.PodFailed); refused.Status.Reason != "OutOfcpu" {
		t.Errorf("a pod that can never fit failed with %q", refused.Status.Reason)
	}
	// It is judged at its newest spec.
	waiting = e.Resize(waiting, cluster.Sizes{"main": cpu(all - 100)})
	if len(e.Sandboxes(waiting)) > 0 {
		t.Error("the new pod began before there was room")
	}
	_, _ = e.TryExec(leaving, "main", "touch /tmp/exit")
	checkRestarts(t, waitRunning(t, e, waiting), map[string]int32{"main": 0})
}
