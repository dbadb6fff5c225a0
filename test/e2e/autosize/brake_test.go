package autosize_test

import (
	"fmt"
	"net/http"
	"net/http/httputil"
	"os/exec"
	"strings"
	"testing"
	"time"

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
	const bursts = 20
	r.Autosize("bursts", `{selector: {}, containers: [{name: "*", maxAllowed: {memory: 2Gi}}]}`)
	kills := 0
	for i := range bursts { // each in a new pod, since the node remembers a peak
		pod := r.WaitAutosized(r.Run(hog.Pod(fmt.Sprint("burst-", i+1), "cpu=10m:2 memory=256Mi")), "main")
		r.waitBrake(pod, true)
		history, began := r.Record(pod), time.Now()
		if !hog.Hold(r.Env, pod, 512, hog.FullSpeed) {
			kills++
			for _, version := range history.Versions() {
				t.Logf("after %s the limit was %dMi, with %+v", version.Seen.Sub(began), memoryLimit(version.Pod)/mi, cluster.Reported(version.Pod, "main").Memory)
			}
		}
		t.Logf("%s took %s, and left a limit of %dMi", pod.Name, time.Since(began).Round(time.Millisecond), memoryLimit(r.Get(pod))/mi)
		r.Delete(pod)
	}
	if t.Logf("%d kills in %d bursts", kills, bursts); kills > 0 {
		t.Fail()
	}
}
