package resize_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/resizelet/resizelet/test/cluster"
)

func TestBurstableUpAndDown(t *testing.T) {
	t.Parallel()
	cluster.Essential(t)
	e := cluster.New(t)
	pod := e.Run(cluster.Pod("p", idle("main", "cpu=20m:500m memory=32Mi:64Mi")))
	checkKernel(t, e, pod)
	history := e.Record(pod)
	for _, size := range []string{
		"cpu=40m:", "cpu=:900m", "cpu=10m:400m", "memory=48Mi:", "memory=:256Mi", "memory=16Mi:48Mi",
		"cpu=50m:1 memory=24Mi:32Mi", "cpu=30m:600m memory=64Mi:128Mi",
	} {
		pod = resize(t, e, pod, cluster.Sizes{"main": size})
	}
	checkRestarts(t, pod, map[string]int32{"main": 0})
	checkForward(t, history.Versions())
	cluster.ResizeletOnly(t, "the 1.34 kubelet sends no ResizeStarted")
	for _, reason := range []string{"ResizeStarted", "ResizeCompleted"} {
		if event := e.WaitEvent(pod, reason); event.Type != v1.EventTypeNormal {
			t.Errorf("the event %s is of type %s", reason, event.Type)
		}
	}
}

func TestGuaranteedUpAndDown(t *testing.T) {
	t.Parallel()
	cluster.Essential(t)
	e := cluster.New(t)
	pod := e.Run(cluster.Pod("p", idle("main", "cpu=400m memory=64Mi")))
	for _, size := range []string{"cpu=450m memory=128Mi", "cpu=100m memory=48Mi"} {
		pod = resize(t, e, pod, cluster.Sizes{"main": size})
	}
	checkRestarts(t, pod, map[string]int32{"main": 0})
}

func TestContainersInOppositeDirections(t *testing.T) {
	t.Parallel()
	cluster.Essential(t)
	e := cluster.New(t)
	spec := cluster.Pod("p", idle("a", "cpu=10m:900m memory=16Mi:200Mi"), idle("b", "cpu=40m:400m memory=48Mi:50Mi"))
	spec.Spec.InitContainers = []v1.Container{
		cluster.Container("init", "true", "cpu=10m:500m memory=16Mi:64Mi"), sidecar(idle("side", "cpu=10m:400m memory=16Mi:32Mi")),
	}
	pod := e.Run(spec)
	pod = resize(t, e, pod, cluster.Sizes{"a": "cpu=40m:400m memory=48Mi:50Mi", "b": "cpu=10m:900m memory=16Mi:200Mi"})
	pod = resize(t, e, pod, cluster.Sizes{"a": "cpu=20m:200m memory=32Mi:300Mi", "b": "cpu=20m:1 memory=16Mi:40Mi", "side": "cpu=20m:100m memory=20Mi:64Mi"})
	checkRestarts(t, pod, map[string]int32{"a": 0, "b": 0, "side": 0, "init": 0})
}

func TestAddingRequestsAndLimits(t *testing.T) {
	t.Parallel()
	cluster.Essential(t)
	e := cluster.New(t)
	pod := e.Run(cluster.Pod("p", idle("main", "cpu=10m:")))
	if shown := cluster.Status(pod, "main").Resources; len(shown.Limits) != 0 || len(shown.Requests) != 1 {
		t.Errorf("status shows %v for a container with only a CPU request", shown)
	}
	for _, size := range []string{"memory=16Mi:", "cpu=:500m", "memory=:64Mi"} {
		pod = resize(t, e, pod, cluster.Sizes{"main": size})
	}
}

func TestQuantitiesSettleInAnySpelling(t *testing.T) {
	t.Parallel()
	cluster.ResizeletOnly(t, "the kubelet never settles on some of these")
	e := cluster.New(t)
	pod := e.Run(cluster.Pod("p", idle("main", "cpu=10m:500m memory=16Mi:64Mi")))
	for _, size := range []string{
		"memory=:0.3Gi", "memory=:200M", "memory=:100000001", "memory=17000001:", "cpu=1m:", "cpu=2m:", "cpu=:5m", "cpu=:6m", "cpu=0.013:0.505", "memory=:1e8",
	} {
		pod = resize(t, e, pod, cluster.Sizes{"main": size})
		written, shown := pod.Spec.Containers[0].Resources, cluster.Status(pod, "main").Resources
		for name, q := range written.Limits {
			if got := shown.Limits[name]; got.String() != q.String() {
				t.Errorf("after %s status spells the %s limit %s, not %s", size, name, got.String(), q.String())
			}
		}
	}
	checkRestarts(t, pod, map[string]int32{"main": 0})
}

func TestNewPodHasNoTraceOfAResize(t *testing.T) {
	t.Parallel()
	e := cluster.New(t)
	for _, size := range []string{"", "cpu=10m:500m memory=16Mi:64Mi"} {
		pod := e.Create(cluster.Pod("p"+strconv.Itoa(len(size)), idle("main", size)))
		history := e.Record(pod)
		pod = history.Wait("ready", func(p *v1.Pod) bool { return cluster.Status(p, "main").Ready }).Pod
		if cluster.Status(pod, "main").Resources == nil {
			t.Error("status.resources is nil, so the apiserver would refuse to resize the pod")
		}
		e.WaitEvent(pod, "Started")
		for _, event := range e.Events(pod) {
			if strings.HasPrefix(event.Reason, "Resize") {
				t.Errorf("a new pod has the event %s", event.Reason)
			}
		}
		for _, version := range history.Versions() {
			for _, c := range version.Status.Conditions {
				if strings.HasPrefix(string(c.Type), "PodResize") {
					t.Errorf("a new pod has the condition %s", c.Type)
				}
			}
		}
	}
}

func TestOverheadCounts(t *testing.T) {
	t.Parallel()
	cluster.Essential(t)
	e := cluster.New(t)
	class := &nodev1.RuntimeClass{
		ObjectMeta: metav1.ObjectMeta{Name: e.Namespace}, Handler: cluster.OtherHandler,
		Overhead: &nodev1.Overhead{PodFixed: cluster.Resources("cpu=30m memory=20Mi").Requests},
	}
	_, err := e.Admin.NodeV1().RuntimeClasses().Create(e.Ctx, class, metav1.CreateOptions{})
	e.Must(err)
	spec := cluster.Pod("p", idle("main", "cpu=10m:500m memory=16Mi:64Mi"))
	spec.Spec.RuntimeClassName = &class.Name
	pod := resize(t, e, e.Run(spec), cluster.Sizes{"main": "cpu=20m:700m memory=16Mi:100Mi"})
	if got := e.PodCgroup(pod).Limits(); got.MilliCPU != 730 || got.Memory != 120<<20 {
		t.Errorf("the pod's cgroup has %+v, want 730m and 120Mi", got)
	}
}

func TestOOMScoreFollowsTheRequest(t *testing.T) {
	t.Parallel()
	cluster.ResizeletOnly(t, "the kubelet leaves the score as it was")
	e := cluster.New(t)
	script := "(echo 1000 >/proc/self/oom_score_adj; touch /tmp/own; exec sleep 1000000) & " + cluster.Idle
	quarter := e.Node().Status.Capacity.Memory().Value() / 4
	pod := e.Run(cluster.Pod("p", cluster.Container("main", script, fmt.Sprintf("memory=%d:", quarter))))
	e.Exec(pod, "main", "until [ -e /tmp/own ]; do sleep 0.1; done")
	// Upwards, since lowering a score takes a capability that a build machine may lack.
	pod = resize(t, e, pod, cluster.Sizes{"main": fmt.Sprintf("memory=%d:", quarter/5+1)})
	scores := map[string]int{}
	procs, err := os.ReadFile(filepath.Join(filepath.Dir(e.ContainerCgroup(pod, "main").File("memory.stat")), "cgroup.procs"))
	e.Must(err)
	for pid := range strings.FieldsSeq(string(procs)) {
		if score, err := os.ReadFile("/proc/" + pid + "/oom_score_adj"); err == nil {
			scores[strings.TrimSpace(string(score))]++
		}
	}
	if scores["950"] != 2 || scores["1000"] != 1 || len(scores) != 2 {
		t.Errorf("processes by OOM score: %v; want two at 950, and the one that chose 1000 left alone", scores)
	}
}

func TestInitialisingPodStartsAtTheNewSize(t *testing.T) {
	t.Parallel()
	e := cluster.New(t)
	spec := cluster.Pod("p", restartingOn(idle("main", "cpu=10m:500m memory=16Mi:64Mi"), v1.ResourceMemory))
	spec.Spec.InitContainers = []v1.Container{cluster.Container("init", "until [ -e /tmp/go ]; do sleep 0.1; done", "cpu=10m:500m memory=16Mi:32Mi")}
	pod := e.Wait(e.Create(spec), "initialising", func(p *v1.Pod) bool { return cluster.Status(p, "init").State.Running != nil })
	cluster.ResizeletOnly(t, "the kubelet's status for a waiting container makes the apiserver refuse the patch")
	pod = e.WaitSettled(e.Resize(pod, cluster.Sizes{"main": "cpu=20m:700m memory=16Mi:128Mi"}))
	_, _ = e.TryExec(pod, "init", "touch /tmp/go") // the container may be gone before the answer comes
	pod = e.WaitReady(pod)
	checkKernel(t, e, pod)
	checkRestarts(t, pod, map[string]int32{"main": 0})
}

func TestDriftIsPutBack(t *testing.T) {
	t.Parallel()
	cluster.Essential(t)
	cluster.ResizeletOnly(t, "the kubelet leaves a changed value")
	e := cluster.New(t)
	pod := e.Run(cluster.Pod("p", idle("main", "cpu=10m:505m memory=16Mi:100000001")))
	steady := e.Run(cluster.Pod("steady", idle("main", "cpu=13m:505m memory=16Mi:100000001")))
	steady = resize(t, e, steady, cluster.Sizes{"main": "cpu=17m:303m memory=:0.3Gi"})
	own, pods := e.ContainerCgroup(pod, "main"), e.PodCgroup(pod)
	was, podWas := own.Limits(), pods.Limits()
	quota, weight, memory, value := "cpu.cfs_quota_us", "cpu.shares", "memory.limit_in_bytes", "20000"
	if isV2() {
		quota, weight, memory, value = "cpu.max", "cpu.weight", "memory.max", "20000 100000"
	}
	for file, value := range map[string]string{own.File(quota): value, own.File(weight): "77", own.File(memory): "50000000", pods.File(weight): "99"} {
		e.Must(os.WriteFile(file, []byte(value), 0))
	}
	e.WaitEvent(pod, "CgroupDrift")
	e.Eventually("the values are back", func() error {
		if own.Limits() != was || pods.Limits() != podWas {
			return fmt.Errorf("container %+v, pod %+v", own.Limits(), pods.Limits())
		}
		return nil
	})
	checkRestarts(t, e.Get(pod), map[string]int32{"main": 0})
	for _, event := range e.Events(steady) {
		if event.Reason == "CgroupDrift" {
			t.Errorf("rounding was taken for drift: %s", event.Message)
		}
	}
}
