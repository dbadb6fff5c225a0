package takeover_test

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/test/cluster"
	"github.com/resizelet/resizelet/test/cluster/isolate"
)

const swapBytes = 1 << 30

func onNode(e *cluster.Env, script string) {
	if out, err := exec.CommandContext(e.Ctx, "sh", "-ec", script).CombinedOutput(); err != nil {
		e.Must(fmt.Errorf("%s: %w: %s", script, err, out))
	}
}

// controls are the files of a pod's cgroups, and of those above, that follow its memory request.
func controls(e *cluster.Env, pod *v1.Pod) map[string]string {
	files := map[string]string{}
	for name, g := range map[string]cluster.Cgroup{
		"kubepods": e.TierCgroup(v1.PodQOSGuaranteed), "burstable": e.TierCgroup(v1.PodQOSBurstable),
		"pod": e.PodCgroup(pod), "main": e.ContainerCgroup(pod, "main"),
	} {
		for _, file := range []string{"min", "low", "high", "swap.max"} {
			files[name+" "+file] = g.Read("memory." + file)
		}
	}
	return files
}

// wantControls works those out for the node's only pod, with a throttling factor of a half.
// protection names the file that has the request.
func wantControls(e *cluster.Env, pod *v1.Pod, protection string) map[string]string {
	size, node := pod.Spec.Containers[0].Resources, e.Node().Status
	request, limit := size.Requests.Memory().Value(), size.Limits.Memory().Value()
	files := map[string]string{}
	for _, name := range []string{"kubepods", "burstable", "pod", "main"} {
		files[name+" min"], files[name+" low"], files[name+" high"], files[name+" swap.max"] = "0", "0", "max", "max"
		files[name+" "+protection] = fmt.Sprint(request)
	}
	files["kubepods min"] = fmt.Sprint(request)
	files["main swap.max"] = "0"
	if request != limit {
		swap := int64(float64(request) / float64(node.Capacity.Memory().Value()) * float64(*node.NodeInfo.Swap.Capacity))
		files["main high"], files["main swap.max"] = fmt.Sprint((request+limit)/2), fmt.Sprint(swap/4096*4096)
	}
	return files
}

func TestSwapAndMemoryQoSFollowAResize(t *testing.T) {
	isolate.GuestOnly(t) // swap belongs to no namespace
	e := cluster.New(t)
	swap := filepath.Join(e.TempDir(), "swap")
	onNode(e, fmt.Sprintf("fallocate --length %d %s; chmod 600 %[2]s; mkswap %[2]s; swapon %[2]s", swapBytes, swap))
	t.Cleanup(func() { onNode(e, "swapoff "+swap) })
	config := cluster.Config{
		"featureGates": cluster.FeatureGates("MemoryQoS"), "memoryThrottlingFactor": 0.5, "memorySwap": cluster.Config{"swapBehavior": "LimitedSwap"},
	}
	var pod *v1.Pod
	protection := "min"
	check := func(when string) {
		t.Helper()
		want := wantControls(e, pod, protection)
		e.Eventually("the cgroups "+when, func() error { // those above the pod's follow in their own time
			if diff := cmp.Diff(want, controls(e, pod)); diff != "" {
				return fmt.Errorf("-want +got:\n%s", diff)
			}
			return nil
		})
	}
	checkOwn := func(when string) {
		t.Helper()
		want, got := wantControls(e, pod, protection), controls(e, pod)
		for file := range want {
			if own := strings.HasPrefix(file, "pod") || strings.HasPrefix(file, "main"); own && got[file] != want[file] {
				t.Errorf("%s, the %s is %s, want %s", when, file, got[file], want[file])
			}
		}
		check(when)
	}

	// The kubelet's values are the reference, and its container is the one that is resized.
	e.StartAgent(cluster.Settings{Agent: cluster.Kubelet, Config: config})
	spec := cluster.Pod("swaps", cluster.Container("main", cluster.Idle, "cpu=10m: memory=128Mi:256Mi"))
	pod = e.Run(spec)
	check("under the kubelet")
	e.RestartAgent(cluster.Settings{Agent: cluster.Resizelet, Config: config})
	for _, size := range []string{"memory=192Mi:384Mi", "memory=96Mi:", "cpu=20m:", "memory=128Mi", "memory=160Mi:192Mi"} {
		pod = e.WaitSettled(e.Resize(pod, cluster.Sizes{"main": size}))
		checkOwn("at " + size)
		// systemd writes all that it has of a unit when one of its values changes.
		onNode(e, fmt.Sprintf("systemctl daemon-reload; for unit in %s %s kubepods.slice kubepods-burstable.slice; do systemctl set-property --runtime $unit IOWeight=%d; done",
			filepath.Base(e.ContainerCgroup(pod, "main").Path), filepath.Base(e.PodCgroup(pod).Path), 100+pod.Generation))
		if diff := cmp.Diff(wantControls(e, pod, protection), controls(e, pod)); diff != "" {
			t.Errorf("a reload at %s has changed the cgroups:\n%s", size, diff)
		}
	}

	// What is in swap must fit the new size too.
	main := e.ContainerCgroup(pod, "main")
	e.Exec(pod, "main", "dd if=/dev/zero of=/dev/shm/held bs=1M count=48")
	e.Eventually("pages in swap", func() error {
		// The write fails once nothing is left. Go's own would then wait for ever.
		onNode(e, "echo 64M >"+main.File("memory.reclaim")+" || true")
		if usage := main.MemoryUsage(); usage > 24<<20 {
			return fmt.Errorf("it has %d bytes in memory, and %s in swap", usage, main.Read("memory.swap.current"))
		}
		return nil
	})
	before := controls(e, pod)
	pod = e.Wait(e.Resize(pod, cluster.Sizes{"main": "memory=40Mi"}), "an error", func(p *v1.Pod) bool {
		return strings.Contains(cluster.Condition(p, v1.PodResizeInProgress).Message, "swap limit (0) below current usage")
	})
	if diff := cmp.Diff(before, controls(e, pod)); diff != "" {
		t.Errorf("a shrink that waits has changed the cgroups:\n%s", diff)
	}
	e.Exec(pod, "main", "rm /dev/shm/held")
	pod = e.WaitSettled(pod)
	checkOwn("once the swap is free")
	if restarts := cluster.Status(pod, "main").RestartCount; restarts != 0 {
		t.Errorf("the container has restarted %d times", restarts)
	}

	e.Delete(pod)
	pod = e.Run(spec)
	check("of a pod that resizelet has started")

	// A later release's policy, with the runtime as the only writer of containers' limits.
	config["memoryReservationPolicy"], protection = "TieredReservation", "low"
	e.RestartAgent(cluster.Settings{Agent: cluster.Resizelet, Config: config, Flags: []string{"--direct-cgroup-writes=false"}})
	pod = e.WaitSettled(e.Resize(pod, cluster.Sizes{"main": "memory=64Mi:"}))
	checkOwn("under TieredReservation")
}
