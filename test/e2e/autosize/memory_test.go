package autosize_test

import (
	"fmt"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/api/autosizeapi"
	"github.com/resizelet/resizelet/test/bench/hog"
	"github.com/resizelet/resizelet/test/cluster"
)

func TestMemoryGrowsToItsCeilingAndComesDown(t *testing.T) {
	r := parallelRig(t)
	pod := r.autosize(hasty(hog.Pod("climb", "cpu=200m memory=128Mi")), "minAllowed: {memory: 128Mi}, maxAllowed: {memory: 256Mi}")
	r.waitBrake(pod, true)
	for limit := memoryLimit(pod); limit < 256*mi; limit = memoryLimit(pod) {
		r.hold(pod, int(limit/mi)-30)
		pod = r.settled(pod, "a higher limit", func(p *v1.Pod) bool { return memoryLimit(p) > limit })
	}
	r.hold(pod, 230)
	pod = r.blocked(pod, autosizeapi.AtCeiling)
	r.waitBrake(pod, false)
	labels := fmt.Sprintf(`namespace="%s",pod="climb"`, r.Namespace)
	r.wantSeries(
		`resizelet_autosizer_blocked{container="main",`+labels+`,reason="AtCeiling",resource="memory"} 1`,
		`resizelet_autosizer_memory_bytes{container="main",figure="usage",`+labels+`} 2.4`,
		`resizelet_autosizer_needs_total{cause="MemoryGrowth",resource="memory"}`)

	r.hold(pod, 0)
	pod = r.settled(pod, "its minimum", func(p *v1.Pod) bool { return memoryLimit(p) == 128*mi })
	if pod.Status.QOSClass != v1.PodQOSGuaranteed || cpuLimit(pod) != 200 {
		t.Errorf("it is %s with %v, want it Guaranteed with its CPU unchanged", pod.Status.QOSClass, size(pod))
	}
	r.wantRestarts(pod, 0)

	r.waitBrake(pod, true)
	r.Kubectl("delete", "autosizer", "climb")
	r.Wait(pod, "its condition to go", func(p *v1.Pod) bool { return cluster.Condition(p, autosizeapi.ConditionType).Type == "" })
	r.waitBrake(pod, false)
}

func TestAHeldShrinkIsWithdrawn(t *testing.T) {
	r := parallelRig(t)
	pod := r.autosize(hog.Pod("held", "cpu=10m:500m memory=256Mi"), "maxAllowed: {memory: 256Mi}")
	r.hold(pod, 100)
	patched := r.Resize(pod, cluster.Sizes{"main": "memory=64Mi"})
	pod = r.settled(pod, "a size that fits", func(p *v1.Pod) bool { return p.Generation > patched.Generation })
	if memoryLimit(pod) < 140*mi {
		t.Errorf("it has %v, and uses 100Mi", size(pod))
	}
	r.wantRestarts(pod, 0)
}

func TestOnlyThrashingGrowsForPageCache(t *testing.T) {
	r := parallelRig(t)
	pod := hasty(hog.Pod("cache", "cpu=10m:500m memory=96Mi"))
	pod.Spec.Volumes = []v1.Volume{{Name: "data"}}
	pod.Spec.Containers[0].VolumeMounts = []v1.VolumeMount{{Name: "data", MountPath: "/data"}}
	pod = r.autosize(pod, "minAllowed: {memory: 96Mi}, maxAllowed: {memory: 128Mi}")
	// A file of holes fills the page cache, and costs the disk nothing.
	const read = "dd if=/data/file of=/dev/null bs=256k 2>/dev/null"
	r.Exec(pod, "main", "truncate -s 200M /data/file; "+read)
	r.hold(pod, 24)
	pod = r.Wait(pod, "a later report", func(p *v1.Pod) bool { return cluster.Reported(p, "main").Memory.Usage >= 24*mi })
	if report := cluster.Reported(pod, "main").Memory; pod.Generation != 1 || report.Cause != "" {
		t.Fatalf("page cache has led to %v, %+v", size(pod), report)
	}

	history := r.Record(pod)
	r.Exec(pod, "main", "truncate -s 90M /data/file; (while [ ! -e /tmp/stop ]; do "+read+"; sleep 0.3; done) </dev/null >/dev/null 2>&1 &")
	history.Wait("a need for thrashing", func(p *v1.Pod) bool { return cluster.Reported(p, "main").Memory.Cause == autosizeapi.Thrashing })
	r.settled(pod, "its ceiling", func(p *v1.Pod) bool { return memoryLimit(p) == 128*mi })
}

// A container that takes a new limit only by restarting is not grown ahead of the kill.
func TestAKilledContainerRestartsLarger(t *testing.T) {
	r := parallelRig(t)
	pod := hog.Pod("killed", "cpu=10m:500m memory=64Mi")
	pod.Spec.Containers[0].ResizePolicy = []v1.ContainerResizePolicy{{ResourceName: v1.ResourceMemory, RestartPolicy: v1.RestartContainer}}
	pod = r.autosize(pod, "maxAllowed: {memory: 1Gi}")
	r.hold(pod, 52)
	r.blocked(pod, autosizeapi.NeedsRestart)
	if hog.Hold(r.Env, pod, 80, hog.FullSpeed) {
		t.Fatal("the program has outlived its limit")
	}
	pod = r.settled(pod, "twice the limit", func(p *v1.Pod) bool {
		return memoryLimit(p) >= 128*mi && cluster.Status(p, "main").State.Running != nil
	})
	r.hold(pod, 80)
}

func TestAQuotaRefuses(t *testing.T) {
	r := parallelRig(t)
	r.Apply("{apiVersion: v1, kind: ResourceQuota, metadata: {name: memory}, spec: {hard: {limits.memory: 128Mi}}}")
	r.Kubectl("wait", "quota/memory", `--for=jsonpath={.status.hard.limits\.memory}=128Mi`, "--timeout="+cluster.Patience().String())
	pod := r.autosize(hog.Pod("quota", "cpu=10m:500m memory=128Mi"), "maxAllowed: {memory: 1Gi}")
	r.hold(pod, 100)
	r.blocked(pod, autosizeapi.Refused)
	r.waitBrake(pod, false)
	r.Kubectl("delete", "quota/memory")
	pod = r.settled(pod, "a higher limit", func(p *v1.Pod) bool { return memoryLimit(p) > 128*mi })
	r.waitBrake(pod, true)
}

func TestRecommendChangesNothing(t *testing.T) {
	r := parallelRig(t)
	r.Autosize("advice", `{selector: {matchLabels: {app: advice}}, mode: Recommend, containers: [{name: "*", maxAllowed: {memory: 1Gi}}]}`)
	pod := r.Run(hasty(hog.Pod("advice", "cpu=10m:500m memory=128Mi")))
	r.hold(pod, 110)
	pod = r.Wait(pod, "a higher target", func(p *v1.Pod) bool { return cluster.Reported(p, "main").Memory.Target > 128*mi })
	if report := cluster.Reported(pod, "main").Memory; pod.Generation != 1 || report.Cause != "" {
		t.Errorf("it has %v, and reports %+v", size(pod), report)
	}
	r.waitBrake(pod, false)
}
