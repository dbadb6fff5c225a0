package autosize_test

import (
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/api/autosizeapi"
	"github.com/resizelet/resizelet/test/bench/hog"
	"github.com/resizelet/resizelet/test/cluster"
)

func TestCPUFollowsThrottling(t *testing.T) {
	r := parallelRig(t)
	pod := r.autosize(hasty(hog.Pod("busy", "cpu=100m memory=64Mi")), "minAllowed: {cpu: 100m}, maxAllowed: {cpu: 150m}")
	history := r.Record(pod)
	r.Exec(pod, "main", "(while [ ! -e /tmp/stop ]; do :; done) </dev/null >/dev/null 2>&1 &")
	history.Wait("a need for throttling", func(p *v1.Pod) bool { return cluster.Reported(p, "main").CPU.Cause == autosizeapi.Throttled })
	r.settled(pod, "its ceiling", func(p *v1.Pod) bool { return cpuLimit(p) == 150 })
	r.Exec(pod, "main", "touch /tmp/stop")
	r.settled(pod, "its minimum", func(p *v1.Pod) bool { return cpuLimit(p) == 100 })
}

// slowStarter is ready once it has the file /tmp/ready.
func slowStarter(name string) *v1.Pod {
	pod := hog.Pod(name, "cpu=10m:200m memory=64Mi")
	pod.Spec.Containers[0].ReadinessProbe = &v1.Probe{
		ProbeHandler:  v1.ProbeHandler{Exec: &v1.ExecAction{Command: []string{"test", "-e", "/tmp/ready"}}},
		PeriodSeconds: 1, TimeoutSeconds: 30,
	}
	return pod
}

const boosting = "maxAllowed: {cpu: 300m}, startupCPU: 400m"

func (r rig) boosted(pod *v1.Pod, restarts int32) *v1.Pod {
	r.t.Helper()
	return r.settled(pod, "its boost", func(p *v1.Pod) bool {
		status := cluster.Status(p, "main")
		return cpuLimit(p) == 400 && status.RestartCount == restarts && status.State.Running != nil
	})
}

func (r rig) endStartup(pod *v1.Pod) {
	r.t.Helper()
	r.Exec(pod, "main", "touch /tmp/ready")
	r.settled(pod, "its boost to end", func(p *v1.Pod) bool { return cpuLimit(p) == 200 && size(p).Requests.Cpu().MilliValue() == 10 })
}

func TestStartupCPUAppliesToEachStart(t *testing.T) {
	r := parallelRig(t)
	pod := r.autosize(slowStarter("boost"), boosting)
	for restarts := range int32(2) {
		pod = r.boosted(pod, restarts)
		r.endStartup(pod)
		_, _ = r.TryExec(pod, "main", "kill 1") // the exec may die with the container
	}
	// A resize would otherwise end the back-off, and a crash loop would spin.
	r.Wait(pod, "its back-off", func(p *v1.Pod) bool {
		status := cluster.Status(p, "main")
		if status.RestartCount > 1 {
			t.Fatal("it has restarted again without a back-off")
		}
		return status.State.Waiting != nil && status.State.Waiting.Reason == "CrashLoopBackOff"
	})
}
