package lifecycle_test

import (
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/resizelet/resizelet/test/cluster"
)

func TestExecHooksHoldUpWhatFollows(t *testing.T) {
	s := parallelScene(t)
	mesh := container("mesh", "trap 'note mesh down; exit 0' TERM; touch /journal/trapped; sleep 2147483647 & wait")
	mesh.Lifecycle = &v1.Lifecycle{
		PostStart: hook("await trapped; note postStart; await started; note postStart done"),
		PreStop:   hook("note preStop; await drained; note preStop done"),
	}
	pod := s.Create(s.pod("hooked", v1.RestartPolicyAlways, mesh, container("app", "serve app")))
	s.awaitLine("postStart", 1)
	if got := cluster.Status(s.Get(pod), "mesh"); got.Ready {
		t.Errorf("during its postStart hook the container has the status %s", &got)
	}
	s.raise("started")
	s.WaitReady(pod)
	s.awaitLine("app up", 1)
	s.wantJournal("postStart", "postStart done", "app up")

	s.deleteWithin(pod, longGrace)
	s.awaitLine("preStop", 1)
	s.awaitLine("app down", 1) // containers stop side by side
	if s.count("mesh down") != 0 {
		t.Error("the container got SIGTERM during its preStop hook")
	}
	s.raise("drained")
	s.WaitGone(pod)
	if s.count("preStop") != 1 || s.count("preStop done") != 1 || s.count("mesh down") != 1 {
		t.Errorf("the journal has %q", s.journal())
	}
}

func TestHTTPAndSleepHooks(t *testing.T) {
	s := parallelScene(t)
	const pause = 3
	web := container("web", `mkdir -p /tmp/cgi-bin; printf '#!/bin/sh\necho $QUERY_STRING >>/journal/lines; echo\n' >/tmp/cgi-bin/quit
		chmod +x /tmp/cgi-bin/quit; httpd -p 8080 -h /tmp; serve web`)
	web.Ports = []v1.ContainerPort{{Name: "admin", ContainerPort: 8080}}
	web.Lifecycle = &v1.Lifecycle{PreStop: &v1.LifecycleHandler{HTTPGet: &v1.HTTPGetAction{Path: "/cgi-bin/quit?drain", Port: intstr.FromString("admin")}}}
	sleeper := container("sleeper", cluster.Idle)
	sleeper.Lifecycle = &v1.Lifecycle{PreStop: &v1.LifecycleHandler{Sleep: &v1.SleepAction{Seconds: pause}}}
	pod := s.Run(s.pod("hooked", v1.RestartPolicyAlways, web, sleeper))
	s.awaitLine("web up", 1)

	asked := time.Now()
	s.Delete(pod)
	if took := time.Since(asked); took < pause*time.Second {
		t.Errorf("the pod was gone after %s, before its sleep of %d s was over", took, pause)
	}
	s.wantJournal("web up", "drain", "web down")
}

func TestFailedPostStartHookRestartsTheContainer(t *testing.T) {
	s := parallelScene(t)
	main := container("main", "serve main")
	main.Lifecycle = &v1.Lifecycle{PostStart: hook("until grep 'main up' /journal/lines; do sleep 0.2; done; ! first hook")}
	pod := s.Create(s.pod("hooked", v1.RestartPolicyAlways, main))
	s.WaitEvent(pod, "FailedPostStartHook")
	s.waitRun(pod, "main", 1)
	s.WaitReady(pod)
	s.awaitLine("main up", 2)
	s.wantJournal("main up", "main down", "main up")
}

func TestPreStopHookCannotKeepAPod(t *testing.T) {
	s := parallelScene(t)
	failing, hanging := container("failing", "serve failing"), container("hanging", "serve hanging")
	failing.Lifecycle = &v1.Lifecycle{PreStop: hook("PASSWORD=hunter2; exit 1")}
	hanging.Lifecycle = &v1.Lifecycle{PreStop: hook("sleep 2147483647")}
	fails, hangs := s.Create(s.pod("fails", v1.RestartPolicyAlways, failing)), s.Create(s.pod("hangs", v1.RestartPolicyAlways, hanging))
	s.WaitReady(fails)
	s.WaitReady(hangs)
	s.awaitLine("failing up", 1)

	s.deleteWithin(hangs, 2)
	s.Delete(fails)
	s.WaitEvent(fails, "FailedPreStopHook")
	if s.count("failing down") != 1 {
		t.Errorf("no SIGTERM followed the failed hook: %q", s.journal())
	}
	s.WaitGone(hangs)
	if cluster.DefaultAgent() == cluster.Resizelet && strings.Contains(s.AgentLog(), "hunter2") {
		t.Error("the hook's command is in the node's log")
	}
}
