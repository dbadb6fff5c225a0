package lifecycle_test

import (
	"net"
	"net/http"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	healthapi "google.golang.org/grpc/health/grpc_health_v1"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"github.com/resizelet/resizelet/test/cluster"
)

// listen takes a port of the node, whose namespace the test runs in.
func (s *scene) listen() (net.Listener, int32) {
	s.t.Helper()
	l, err := net.Listen("tcp", net.JoinHostPort(s.NodeIP, "0"))
	s.Must(err)
	s.t.Cleanup(func() { _ = l.Close() })
	return l, int32(l.Addr().(*net.TCPAddr).Port)
}

// wantReadinessToFollow turns a probe's answer off and on again.
func (s *scene) wantReadinessToFollow(pod *v1.Pod, failure string, set func(healthy bool)) {
	s.t.Helper()
	pod = s.Create(pod)
	s.waitRun(pod, "main", 0)
	s.wantEvent(pod, "Unhealthy", "Readiness probe failed: "+failure)
	s.wantCondition(s.Get(pod), v1.PodReady, v1.ConditionFalse, "ContainersNotReady")
	set(true)
	s.WaitReady(pod)
	set(false)
	pod = s.Wait(pod, "not Ready", func(p *v1.Pod) bool { return !ready(p) })
	if got := cluster.Status(pod, "main"); got.Ready || got.RestartCount != 0 || got.State.Running == nil {
		s.t.Errorf("a container that is not ready has the status %s", &got)
	}
}

func (s *scene) probedPod(script string, readiness *v1.Probe) *v1.Pod {
	main := container("main", script+"\n"+cluster.Idle)
	main.Ports = []v1.ContainerPort{{Name: "web", ContainerPort: 8080}}
	main.ReadinessProbe = readiness
	return s.pod("probed", v1.RestartPolicyAlways, main)
}

func (s *scene) setFlag(healthy bool) {
	s.t.Helper()
	if healthy {
		s.raise("healthy")
	} else {
		s.lower("healthy")
	}
}

func TestExecProbe(t *testing.T) {
	s := parallelScene(t)
	// Quoted, $(FLAG) can only be expanded by the node.
	pod := s.probedPod("", execProbe(`test -e '/journal/$(FLAG)' || { echo still warming; exit 1; }`))
	pod.Spec.Containers[0].Env = []v1.EnvVar{{Name: "FLAG", Value: "healthy"}}
	s.wantReadinessToFollow(pod, "still warming", s.setFlag)
}

func TestHTTPProbe(t *testing.T) {
	s := parallelScene(t)
	probe := everySecond(v1.ProbeHandler{HTTPGet: &v1.HTTPGetAction{Path: "/healthy", Port: intstr.FromString("web")}})
	s.wantReadinessToFollow(s.probedPod("httpd -p 8080 -h /journal", probe), "HTTP probe failed with statuscode: 404", s.setFlag)
}

func TestTCPProbe(t *testing.T) {
	s := parallelScene(t)
	probe := everySecond(v1.ProbeHandler{TCPSocket: &v1.TCPSocketAction{Port: intstr.FromString("web")}})
	const script = "(await healthy; httpd -f -p 8080 & while [ -e /journal/healthy ]; do sleep 0.2; done; kill $!) &"
	s.wantReadinessToFollow(s.probedPod(script, probe), "dial tcp", s.setFlag)
}

func TestGRPCProbe(t *testing.T) {
	s := parallelScene(t)
	l, port := s.listen()
	server, answers := grpc.NewServer(), health.NewServer()
	set := func(healthy bool) {
		answer := healthapi.HealthCheckResponse_NOT_SERVING
		if healthy {
			answer = healthapi.HealthCheckResponse_SERVING
		}
		answers.SetServingStatus("orders", answer)
	}
	set(false)
	healthapi.RegisterHealthServer(server, answers)
	go func() { _ = server.Serve(l) }()
	t.Cleanup(server.Stop)

	pod := s.probedPod("", everySecond(v1.ProbeHandler{GRPC: &v1.GRPCAction{Port: port, Service: new("orders")}}))
	pod.Spec.HostNetwork = true // which makes the test's server the pod's
	s.wantReadinessToFollow(pod, `service unhealthy (responded with "NOT_SERVING")`, set)
}

func TestHTTPProbeHostAndHeaders(t *testing.T) {
	s := parallelScene(t)
	l, port := s.listen()
	requests := make(chan *http.Request, 1)
	go func() {
		_ = http.Serve(l, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			select {
			case requests <- r:
			default:
			}
		}))
	}()
	s.Run(s.probedPod("", everySecond(v1.ProbeHandler{HTTPGet: &v1.HTTPGetAction{
		Host: s.NodeIP, Port: intstr.FromInt32(port), Path: "/ready?deep=1",
		HTTPHeaders: []v1.HTTPHeader{{Name: "Host", Value: "shop.example"}, {Name: "X-Check", Value: "all"}},
	}})))
	r := <-requests
	if r.RequestURI != "/ready?deep=1" || r.Host != "shop.example" || r.Header.Get("X-Check") != "all" || !strings.HasPrefix(r.UserAgent(), "kube-probe/1.") {
		t.Errorf("the probe asked host %s for %s with %v", r.Host, r.RequestURI, r.Header)
	}
}

func TestSlowExecProbeFails(t *testing.T) {
	s := parallelScene(t)
	probe := execProbe("exec sleep 2147483647")
	probe.TimeoutSeconds, probe.PeriodSeconds = 1, 3
	pod := s.Create(s.probedPod("", probe))
	s.wantEvent(pod, "Unhealthy", "Readiness probe failed: command timed out")
}

func TestLivenessProbeRestartsOnlyItsContainer(t *testing.T) {
	s := parallelScene(t)
	main := container("main", "rm -f /journal/stuck; serve main")
	main.LivenessProbe = execProbe("test ! -e /journal/stuck")
	main.Lifecycle = &v1.Lifecycle{PreStop: hook("note preStop")}
	// It exits with 0 on SIGTERM, which must not pass for a success.
	pod := s.Run(s.pod("probed", v1.RestartPolicyOnFailure, main, container("other", cluster.Idle)))
	s.awaitLine("main up", 1)
	s.raise("stuck")
	s.wantExit(s.waitRun(pod, "main", 1).LastTerminationState, 0, "Completed")
	s.awaitLine("main up", 2)
	s.wantJournal("main up", "preStop", "main down", "main up")
	s.wantEvent(pod, "Killing", "Container main failed liveness probe, will be restarted")
	if got, was := cluster.Status(s.WaitReady(pod), "other"), cluster.Status(pod, "other"); got.ContainerID != was.ContainerID {
		t.Errorf("the other container was replaced: %s", &got)
	}
}

func TestLivenessProbeHasItsOwnGracePeriod(t *testing.T) {
	s := parallelScene(t)
	main := container("main", "sleep 2147483647 & wait") // as process 1 it ignores SIGTERM
	main.LivenessProbe = execProbe("false")
	main.LivenessProbe.TerminationGracePeriodSeconds = new(int64(1))
	restarted := s.Create(s.pod("restarted", v1.RestartPolicyAlways, main))
	s.wantExit(s.waitRun(restarted, "main", 1).LastTerminationState, 137, "Error")

	cluster.ResizeletOnly(t, "the kubelet gives a pod's last container the pod's grace period")
	pod := s.WaitPhase(s.Create(s.pod("once", v1.RestartPolicyNever, main)), v1.PodFailed)
	s.wantExit(cluster.Status(pod, "main").State, 137, "Error")
}

func TestStartupProbeHoldsBackTheOthers(t *testing.T) {
	s := parallelScene(t)
	main := container("main", cluster.Idle)
	main.StartupProbe = patientProbe("note probe startup; test -e /journal/started")
	main.LivenessProbe, main.ReadinessProbe = execProbe("note probe liveness"), execProbe("note probe readiness")
	pod := s.Create(s.pod("probed", v1.RestartPolicyAlways, main))
	s.awaitLine("probe startup", 3)
	if got := s.waitRun(pod, "main", 0); got.Ready || ptr.Deref(got.Started, true) || s.count("probe liveness")+s.count("probe readiness") > 0 {
		t.Errorf("before it has started, the container has the status %s and was asked %q", &got, s.journal())
	}
	s.raise("started")
	if got := cluster.Status(s.WaitReady(pod), "main"); !ptr.Deref(got.Started, false) {
		t.Errorf("a ready container has the status %s", &got)
	}
	tries := s.count("probe startup")
	s.awaitLine("probe liveness", s.count("probe liveness")+2)
	if s.count("probe startup") != tries {
		t.Errorf("the startup probe went on after it had passed: %q", s.journal())
	}
}

func TestFailedStartupProbeRestartsTheContainer(t *testing.T) {
	s := parallelScene(t)
	main := container("main", "first main || touch /journal/started; trap 'exit 1' TERM; sleep 2147483647 & wait")
	main.StartupProbe = execProbe("test -e /journal/started")
	main.StartupProbe.FailureThreshold, main.StartupProbe.TerminationGracePeriodSeconds = 3, new(int64(1))
	pod := s.Run(s.pod("probed", v1.RestartPolicyOnFailure, main))
	if got := cluster.Status(pod, "main"); got.RestartCount == 0 {
		t.Errorf("the first run became ready: %s", &got)
	}
	s.wantEvent(pod, "Killing", "Container main failed startup probe, will be restarted")
}

func TestReadinessGate(t *testing.T) {
	s := parallelScene(t)
	const gate = "example.com/registered"
	pod := s.pod("gated", v1.RestartPolicyAlways, container("main", cluster.Idle))
	pod.Spec.ReadinessGates = []v1.PodReadinessGate{{ConditionType: gate}}
	pod = s.Wait(s.Create(pod), "ContainersReady", func(p *v1.Pod) bool {
		return cluster.Condition(p, v1.ContainersReady).Status == v1.ConditionTrue
	})
	s.wantCondition(pod, v1.PodReady, v1.ConditionFalse, "ReadinessGatesNotReady")

	s.patch(pod, `{"status": {"conditions": [{"type": "`+gate+`", "status": "True", "reason": "InPool"}]}}`, "status")
	s.wantCondition(s.WaitReady(pod), gate, v1.ConditionTrue, "InPool")
	s.patch(pod, `{"status": {"conditions": [{"type": "`+gate+`", "status": "False"}]}}`, "status")
	s.wantCondition(s.Wait(pod, "not Ready", func(p *v1.Pod) bool { return !ready(p) }), v1.PodReady, v1.ConditionFalse, "ReadinessGatesNotReady")
}
