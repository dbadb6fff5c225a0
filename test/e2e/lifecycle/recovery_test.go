package lifecycle_test

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	v1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/resizelet/resizelet/test/cluster"
)

func TestSandboxDies(t *testing.T) {
	s := parallelScene(t)
	pod := s.pod("lasting", v1.RestartPolicyAlways, container("main", "serve main"))
	pod.Spec.InitContainers = []v1.Container{container("prepare", "note prepare"), sidecar("proxy", "serve proxy")}
	pod.Spec.InitContainers[1].StartupProbe = patientProbe("test $(grep -c 'proxy up' /journal/lines) = $(grep -c prepare /journal/lines)")
	pod.Spec.Containers[0].Lifecycle = &v1.Lifecycle{PreStop: hook("sleep 1")} // which a sidecar that does not wait overtakes
	pod = s.Create(pod)
	once := s.Run(s.pod("once", v1.RestartPolicyNever, container("main", "trap 'exit 5' TERM; touch /journal/trapped; sleep 2147483647 & wait")))
	s.WaitReady(pod)
	s.awaitLine("main up", 1)
	s.Exec(once, "main", prelude+"await trapped")
	s.Must(syscall.Kill(s.SandboxPID(pod), syscall.SIGKILL))
	s.Must(syscall.Kill(s.SandboxPID(once), syscall.SIGKILL))

	s.waitRun(pod, "main", 1)
	pod = s.WaitReady(pod)
	s.awaitLine("main up", 2)
	s.wantJournal("prepare", "proxy up", "main up", "main down", "proxy down", "prepare", "proxy up", "main up")
	if got := s.Exec(pod, "main", "ip -o -4 addr show eth0"); !strings.Contains(got, " "+pod.Status.PodIP+"/") {
		t.Errorf("the status has the address %s, and the pod has %s", pod.Status.PodIP, got)
	}
	s.WaitEvent(pod, "SandboxChanged")
	s.wantExit(cluster.Status(s.WaitPhase(once, v1.PodFailed), "main").State, 5, "Error")
}

// The apiserver takes an exit with 0 in such a pod for the container's last.
func TestSandboxDiesUnderAJob(t *testing.T) {
	s := parallelScene(t)
	pod := s.pod("job", v1.RestartPolicyOnFailure, container("main", "serve main"))
	pod.Spec.InitContainers = []v1.Container{container("prepare", "note prepare; first prepare || await prepared")}
	pod = s.Run(pod)
	s.awaitLine("main up", 1)
	cluster.ResizeletOnly(t, "the kubelet may take the exit that it has caused for the job's success")
	s.Must(syscall.Kill(s.SandboxPID(pod), syscall.SIGKILL))
	s.Wait(pod, "the second run of its init container", func(p *v1.Pod) bool { return cluster.Status(p, "prepare").RestartCount == 1 && !ready(p) })
	s.raise("prepared")
	s.wantExit(s.waitRun(pod, "main", 1).LastTerminationState, 0, "Completed")
	s.wantExit(cluster.Status(s.WaitReady(pod), "prepare").State, 0, "Completed")
}

func TestNodeReboots(t *testing.T) {
	s := newScene(t)
	pod := s.furnished("lasting", container("main", "note main found $(cat /part/file) $(ls /memory); echo data | tee /part/file >/memory/file; serve main"))
	pod.Spec.InitContainers = []v1.Container{container("prepare", "note prepare")}
	pod = s.Create(pod)
	once := s.Create(s.pod("once", v1.RestartPolicyNever, container("main", cluster.Idle)))
	done := s.WaitPhase(s.Create(s.pod("done", v1.RestartPolicyOnFailure, container("main", "first done || note done again"))), v1.PodSucceeded)
	pod, once = s.WaitReady(pod), s.WaitReady(once)
	s.awaitLine("main up", 1)
	s.Eventually("the finished pod's cgroup to go", func() error { return s.cgroupGone(done) })
	limits := s.PodCgroup(pod).Limits()

	s.CutPower(pod, once)
	s.StartContainerd()
	s.StartAgent(cluster.Settings{})

	if got := s.waitRun(pod, "main", 1); got.LastTerminationState.Terminated == nil {
		t.Errorf("the status has forgotten the run that the reboot ended: %s", &got)
	}
	pod = s.WaitReady(pod)
	s.awaitLine("main up", 2)
	s.WaitPhase(once, v1.PodFailed)
	s.wantJournal("prepare", "main found", "main up", "prepare", "main found data", "main up")
	s.Exec(pod, "main", "grep ' /memory tmpfs' /proc/mounts && test -s /var/run/secrets/kubernetes.io/serviceaccount/token")
	if got := s.PodCgroup(pod).Limits(); got != limits {
		t.Errorf("the pod's cgroup has %+v, and had %+v", got, limits)
	}
	if got := s.Get(done); got.Status.Phase != v1.PodSucceeded {
		t.Errorf("a pod that had succeeded is %s", got.Status.Phase)
	}
}

func TestKilledAgentDisturbsNothing(t *testing.T) {
	s := newScene(t)
	healthy := container("healthy", "first healthy && exit 1; "+cluster.Idle)
	healthy.StartupProbe, healthy.ReadinessProbe = patientProbe("note probe startup"), execProbe("note probe healthy")
	healthy.Lifecycle = &v1.Lifecycle{PreStop: hook("note preStop")}
	plain := container("plain", cluster.Idle)
	plain.Lifecycle = &v1.Lifecycle{PostStart: hook("note postStart")}
	sick := container("sick", cluster.Idle)
	sick.ReadinessProbe = execProbe("note probe sick; false")
	steady := s.pod("steady", v1.RestartPolicyAlways, healthy, plain)
	steady.Spec.InitContainers = []v1.Container{container("prepare", "note prepare"), sidecar("proxy", cluster.Idle)}
	steady = s.Create(steady)
	unready := s.Create(s.pod("unready", v1.RestartPolicyAlways, sick))
	exits := s.Create(s.pod("exits", v1.RestartPolicyAlways, container("main", "first exits && await exit && exit 6; "+cluster.Idle)))
	deleted, forced := s.Create(s.furnished("deleted", container("main", cluster.Idle))), s.Create(s.furnished("forced", container("main", cluster.Idle)))
	s.waitRun(steady, "healthy", 1)
	s.waitRun(unready, "sick", 0)
	steady, exits, deleted, forced = s.WaitReady(steady), s.WaitReady(exits), s.WaitReady(deleted), s.WaitReady(forced)
	histories := []*cluster.History{s.Record(steady), s.Record(unready)}

	s.KillAgent()
	s.raise("exit")
	s.deleteWithin(deleted, longGrace)
	s.deleteWithin(forced, 0)
	s.awaitState(exits, "main", runtimeapi.ContainerState_CONTAINER_EXITED)
	startups := s.count("probe startup")
	s.StartAgent(cluster.Settings{})

	s.wantExit(s.waitRun(exits, "main", 1).LastTerminationState, 6, "Error")
	s.WaitGone(deleted)
	s.wantNoTrace(deleted)
	s.wantNoTrace(forced)
	for _, line := range []string{"probe healthy", "probe sick"} {
		s.awaitLine(line, s.count(line)+3)
	}
	s.wantJournal("prepare", "postStart")
	for _, history := range histories {
		first := history.Versions()[0].Pod
		s.patch(first, `{"metadata": {"labels": {"seen": "all"}}}`)
		history.Wait("the label", func(p *v1.Pod) bool { return p.Labels["seen"] != "" })
		for _, version := range history.Versions() {
			if got, want := runsOf(version.Pod), runsOf(first); got != want {
				t.Errorf("pod %s went from %s to %s", first.Name, want, got)
			}
		}
	}

	cluster.ResizeletOnly(t, "the kubelet forgets its probes' verdicts")
	if s.count("probe startup") != startups {
		t.Error("a container that had started was asked again")
	}
	for _, history := range histories {
		versions := history.Versions()
		for _, version := range versions {
			if got, want := version.Status.String(), versions[0].Status.String(); got != want {
				t.Fatalf("the status of pod %s went from\n%s\nto\n%s", version.Name, want, got)
			}
		}
	}
}

func runsOf(pod *v1.Pod) string {
	runs := fmt.Sprint(pod.Status.PodIP, " since ", pod.Status.StartTime)
	for _, c := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		runs += fmt.Sprintf(", %s run %d %s", c.Name, c.RestartCount, c.ContainerID)
	}
	return runs
}
