package lifecycle_test

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httputil"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/resizelet/resizelet/test/cluster"
)

func TestGracePeriodStartsWhenTheRuntimeAnswers(t *testing.T) {
	s := newScene(t)
	const grace = 5
	run := func(name string) *v1.Pod {
		main := container("main", strings.ReplaceAll(deaf, "note ", "note "+name+" "))
		main.Lifecycle = &v1.Lifecycle{PreStop: hook("note " + name + " preStop")}
		main.Resources = cluster.Resources("memory=32Mi")
		main.ResizePolicy = []v1.ContainerResizePolicy{{ResourceName: v1.ResourceMemory, RestartPolicy: v1.RestartContainer}}
		pod := s.pod(name, v1.RestartPolicyAlways, main)
		pod.Spec.TerminationGracePeriodSeconds = new(int64(grace))
		pod = s.Run(pod)
		s.awaitLine(name+" up", 1)
		return pod
	}
	deleted, resized := run("deleted"), run("resized")
	histories := map[string]*cluster.History{"deleted": s.Record(deleted), "resized": s.Record(resized)}

	s.StopContainerd(syscall.SIGKILL)
	s.deleteWithin(deleted, grace)
	s.Resize(resized, cluster.Sizes{"main": "memory=48Mi"})
	time.Sleep((grace + 1) * time.Second) // the outage outlasts the grace period
	back := time.Now()
	s.StartContainerd()

	for name, history := range histories {
		killed := history.Wait("the exit of "+name, func(p *v1.Pod) bool {
			return cluster.Status(p, "main").State.Terminated != nil || cluster.Status(p, "main").RestartCount > 0
		})
		if had := killed.Seen.Sub(back); had < grace*time.Second {
			t.Errorf("pod %s had %s of its %d s once containerd was back", name, had, grace)
		}
		journal := s.journal()
		if hooked := slices.Index(journal, name+" preStop"); hooked < 0 || slices.Index(journal, name+" ignored") < hooked {
			t.Errorf("pod %s did not get its hook and then SIGTERM: %q", name, journal)
		}
	}
}

// hookOutlasts deletes a pod whose preStop hook takes so long.
func (s *scene) hookOutlasts(length time.Duration, beforeDelete func()) {
	s.t.Helper()
	main := container("main", "serve main")
	main.Lifecycle = &v1.Lifecycle{PreStop: hook(fmt.Sprintf("sleep %.0f; note drained", length.Seconds()))}
	pod := s.Run(s.pod("draining", v1.RestartPolicyAlways, main))
	s.awaitLine("main up", 1)
	beforeDelete()
	s.deleteWithin(pod, longGrace)
	time.Sleep(length) // which may be longer than any wait
	s.WaitGone(pod)
	s.wantJournal("main up", "drained", "main down")
}

func TestHookOutlastsTheRuntimeRequestTimeout(t *testing.T) {
	s := newScene(t)
	s.hookOutlasts(3*time.Second, func() { s.RestartAgent(cluster.Settings{Config: cluster.Config{"runtimeRequestTimeout": "2s"}}) })
}

func TestLongHookOutlastsTheDefaultRuntimeRequestTimeout(t *testing.T) {
	cluster.Long(t)
	parallelScene(t).hookOutlasts(135*time.Second, func() {})
}

func (s *scene) awaitState(pod *v1.Pod, name string, want runtimeapi.ContainerState) {
	s.t.Helper()
	s.Eventually(fmt.Sprintf("%s/%s to be in the state %s", pod.Name, name, want), func() error {
		if state := s.Container(pod, name).GetState(); state != want {
			return errors.New(state.String())
		}
		return nil
	})
}

// containerd cannot load a container whose log it cannot open.
func TestContainerInTheUnknownState(t *testing.T) {
	cluster.ResizeletOnly(t, "the kubelet runs such a container again whatever its policy")
	s := newScene(t)
	alive := s.Create(s.pod("alive", v1.RestartPolicyAlways, container("main", "serve alive")))
	crashed := s.Create(s.pod("crashed", v1.RestartPolicyOnFailure, container("main", "first crashed && await exit && exit 6; "+cluster.Idle)))
	done := s.Create(s.pod("done", v1.RestartPolicyOnFailure, container("main", "first done || note done again; await exit")))
	alive, crashed, done = s.WaitReady(alive), s.WaitReady(crashed), s.WaitReady(done)
	s.awaitLine("alive up", 1)

	const logs = "/var/log/pods"
	agent := s.AgentPID()
	s.Must(syscall.Kill(agent, syscall.SIGSTOP))
	defer func() { _ = syscall.Kill(agent, syscall.SIGCONT) }()
	s.StopContainerd(syscall.SIGKILL)
	s.Must(syscall.Mount(logs, logs, "", syscall.MS_BIND, ""))
	err := syscall.Mount("", logs, "", syscall.MS_BIND|syscall.MS_REMOUNT|syscall.MS_RDONLY, "")
	s.StartContainerd()
	s.Must(errors.Join(err, syscall.Unmount(logs, 0)))
	s.raise("exit")
	for _, pod := range []*v1.Pod{crashed, done} {
		stopped := regexp.MustCompile(s.Container(pod, "main").GetId() + `\s+\d+\s+STOPPED`)
		s.Eventually("the process of "+pod.Name+" to end", func() error {
			if tasks := s.Ctr("task", "list"); !stopped.MatchString(tasks) {
				return errors.New(tasks)
			}
			return nil
		})
		s.awaitState(pod, "main", runtimeapi.ContainerState_CONTAINER_UNKNOWN)
	}
	s.Must(syscall.Kill(agent, syscall.SIGCONT))

	s.wantExit(s.waitRun(crashed, "main", 1).LastTerminationState, 6, "Error")
	s.WaitPhase(done, v1.PodSucceeded)
	s.waitRun(alive, "main", 1)
	s.awaitLine("alive up", 2)
	s.wantJournal("alive up", "alive down", "alive up")
	s.wantEvent(alive, "Killing", "unknown state")
}

// holdStarts keeps runc from returning once it has started a container's program,
// until the flag "return" is raised.
func (s *scene) holdStarts() {
	s.t.Helper()
	runc := filepath.Join(filepath.Dir(cluster.Resizelet.Path()), cluster.NodeRuntime().Program())
	s.Must(os.Rename(runc, runc+".real"))
	s.t.Cleanup(func() { s.Must(os.Rename(runc+".real", runc)) })
	script := fmt.Sprintf(`#!/bin/sh
case " $* " in *" start "*) ;; *) exec %[1]s.real "$@";; esac
%[1]s.real "$@" || exit
until [ -e %[2]s/return ]; do sleep 0.1; done
`, runc, s.dir)
	s.Must(os.WriteFile(runc, []byte(script), 0o755))
	s.t.Cleanup(func() { s.raise("return") })
}

func TestAgentIsKilledDuringAStart(t *testing.T) {
	s := newScene(t)
	pod := s.pod("once", v1.RestartPolicyNever, container("main", "note ran; await end"))
	pod.Spec.InitContainers = []v1.Container{container("gate", "await go")}
	pod = s.Create(pod)
	s.waitRun(pod, "gate", 0)
	s.holdStarts()
	s.raise("go")
	s.awaitLine("ran", 1)

	s.KillAgent()
	s.Ctr("version") // by now containerd has all but surely seen its client go
	s.raise("return")
	s.raise("end")
	s.awaitState(pod, "main", runtimeapi.ContainerState_CONTAINER_EXITED)
	s.StartAgent(cluster.Settings{})

	pod = s.Wait(pod, "its end", func(p *v1.Pod) bool { return p.Status.Phase == v1.PodFailed || p.Status.Phase == v1.PodSucceeded })
	t.Logf("the container ended as %s", cluster.Status(pod, "main").State.Terminated.Reason)
	s.wantJournal("ran")
	if tasks := s.Ctr("task", "list"); strings.Contains(tasks, s.Container(pod, "main").GetId()) {
		t.Errorf("the program lives on:\n%s", tasks)
	}
}

func TestAgentRestartsWithoutTheAPIServer(t *testing.T) {
	cluster.ResizeletOnly(t, "the kubelet forgets its probes' verdicts and its hooks")
	s := newScene(t)
	started := container("started", "serve started")
	started.StartupProbe, started.LivenessProbe = execProbe("first startup || { note startup again; false; }"), execProbe("note probe liveness")
	hooked := container("hooked", cluster.Idle)
	hooked.Lifecycle = &v1.Lifecycle{PostStart: hook("note probe hook; await hooked; note probe hook done")}
	hooked.ReadinessProbe = execProbe("test -e /journal/hooked || note probed during its hook")
	steady := s.Run(s.pod("steady", v1.RestartPolicyAlways, started))
	starting := s.Create(s.pod("starting", v1.RestartPolicyAlways, hooked))
	s.awaitLine("probe hook", 1)
	s.awaitLine("probe liveness", 2)

	var reachable atomic.Bool
	proxy := s.ProxyAPI(func(next *httputil.ReverseProxy) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if !reachable.Load() {
				panic(http.ErrAbortHandler)
			}
			next.ServeHTTP(w, r)
		})
	})
	s.KillAgent()
	probes := s.count("probe liveness")
	s.LaunchAgent(cluster.Settings{Flags: []string{proxy}})
	s.awaitLine("probe liveness", probes+2)
	s.awaitLine("probe hook", 2)
	reachable.Store(true)

	if got := cluster.Status(s.Get(starting), "hooked"); got.Ready {
		t.Errorf("during its postStart hook the container has the status %s", &got)
	}
	s.raise("hooked")
	for _, pod := range []*v1.Pod{steady, starting} {
		if got := s.WaitReady(pod).Status.ContainerStatuses[0]; got.RestartCount != 0 {
			t.Errorf("pod %s has the status %s", pod.Name, &got)
		}
	}
	s.wantJournal("started up")
}
