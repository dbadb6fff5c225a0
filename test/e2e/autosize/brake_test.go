package autosize_test

import (
	"net/http"
	"net/http/httputil"
	"os/exec"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/api/autosizeapi"
	"github.com/resizelet/resizelet/test/bench/hog"
	"github.com/resizelet/resizelet/test/cluster"
	"github.com/resizelet/resizelet/test/cluster/isolate"
)

func brakeRig(t *testing.T) rig {
	if !isolate.CgroupV2() {
		t.Skip("cgroup v1 has no brake")
	}
	return newRig(t)
}

func TestTheBrakeGoesWithTheDaemon(t *testing.T) {
	r := brakeRig(t)
	r.StartAutosizer()
	pod := r.autosize(hog.Pod("braked", "cpu=10m:1 memory=128Mi"), "maxAllowed: {memory: 1Gi}")
	r.waitBrake(pod, true)
	r.StopAgent()
	r.waitBrake(pod, false)

	r.StartAgent(cluster.Settings{})
	r.waitBrake(pod, true)
	r.KillAgent()
	if output, err := exec.CommandContext(r.Ctx, cluster.Resizelet.Path(), "--thaw").CombinedOutput(); err != nil { // as the unit does
		t.Fatalf("--thaw: %v: %s", err, output)
	}
	r.waitBrake(pod, false)
}

// It is a measure as much as a test: a raise that takes another second on top of the
// controller's comes after the brake has gone.
func TestLongBurstsOutlastALateController(t *testing.T) {
	cluster.Long(t)
	r := brakeRig(t)
	r.StartAutosizerBehind(func(next *httputil.ReverseProxy) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
			if strings.HasSuffix(request.URL.Path, "/resize") {
				time.Sleep(time.Second)
			}
			next.ServeHTTP(w, request)
		})
	})
	const bursts, start = 20, "memory=256Mi"
	pod := hog.Pod("bursts", "cpu=10m:2 "+start)
	pod.Annotations = map[string]string{"resizelet.io/shrink-watch": "0s"}
	pod = r.autosize(pod, "maxAllowed: {memory: 2Gi}")
	kills := 0
	for i := range bursts {
		r.waitBrake(pod, true)
		began := time.Now()
		lived := hog.Hold(r.Env, pod, 512, hog.FullSpeed)
		t.Logf("burst %d took %s, and left a limit of %dMi; lived: %t", i+1, time.Since(began).Round(time.Millisecond), memoryLimit(r.Get(pod))/mi, lived)
		if !lived {
			kills++
			r.Wait(pod, "its restart", func(p *v1.Pod) bool { return cluster.Status(p, "main").RestartCount >= int32(kills) })
		}
		// The node would remember the peak, and reach it in one step.
		r.Kubectl("label", "pod", pod.Name, "app-")
		r.Wait(pod, "its condition to go", func(p *v1.Pod) bool { return cluster.Condition(p, autosizeapi.ConditionType).Type == "" })
		r.hold(pod, 0)
		r.WaitSettled(r.Resize(pod, cluster.Sizes{"main": start}))
		r.Kubectl("label", "pod", pod.Name, "app="+pod.Name)
		if pod = r.WaitAutosized(pod, "main"); memoryLimit(pod) != 256*mi {
			t.Fatalf("the next burst would start with %v", size(pod))
		}
	}
	if t.Logf("%d kills in %d bursts", kills, bursts); kills > 0 {
		t.Fail()
	}
}
