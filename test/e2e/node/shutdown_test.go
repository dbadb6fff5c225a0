package node_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/test/cluster"
	"github.com/resizelet/resizelet/test/cluster/logind"
)

// noting is a container's script that writes a line to /data/log when it is signalled, and exits after a pause.
func noting(name, pause string) string {
	return "trap 'sleep " + pause + "; echo " + name + " >>/data/log; exit 0' TERM; echo up; sleep 2147483647 & wait"
}

func TestShutdown(t *testing.T) {
	e := cluster.New(t)
	m := newManifest(t, e)
	resizelet := cluster.DefaultAgent() == cluster.Resizelet
	delay := 5 * time.Second
	if !resizelet { // it would write to the host's /etc
		delay = time.Hour
	}
	l := logind.New(t, e, delay)
	if !resizelet { // it gives up on a bus that is late
		l.Start()
	}
	e.RestartAgent(cluster.Settings{Env: l.Env(), Config: cluster.Config{"shutdownGracePeriodByPodPriority": []cluster.Config{
		{"priority": 2_000_000_000, "shutdownGracePeriodSeconds": 600},
		{"priority": 0, "shutdownGracePeriodSeconds": 1},
		{"priority": 1000, "shutdownGracePeriodSeconds": 600},
	}}})
	if resizelet {
		l.Start()
	}
	l.Await(1201 * time.Second)

	create := func(name, class, script string, edit func(*v1.Container)) *v1.Pod {
		pod := hostPod(name, "")
		pod.Spec.PriorityClassName, pod.Spec.TerminationGracePeriodSeconds = class, new(int64(3600))
		pod.Spec.Containers[0].Command[2] = script
		mountHost(&pod.Spec, m.data, "/data")
		edit(&pod.Spec.Containers[0])
		return e.Create(pod)
	}
	deaf := create("deaf", "", "echo up; exec sleep 2147483647", func(*v1.Container) {})
	hooked := create("hooked", e.PriorityClass("middle", 1500, false), noting("hooked", "0.5"), func(c *v1.Container) {
		hook := []string{"sh", "-c", "echo hook >>/data/log; until [ -e /data/go ]; do sleep 0.1; done"}
		c.Lifecycle = &v1.Lifecycle{PreStop: &v1.LifecycleHandler{Exec: &v1.ExecAction{Command: hook}}}
	})
	m.write(noting("static", "0"), func(spec *v1.PodSpec) {
		spec.PriorityClassName, spec.Priority = "system-node-critical", new(int32(2_000_001_000))
	})
	static := m.awaitMirror("")
	for _, pod := range []*v1.Pod{e.WaitReady(deaf), e.WaitReady(hooked), shown(static)} {
		e.WaitLog(pod, "main", "up")
	}
	log := func() string {
		text, _ := os.ReadFile(filepath.Join(m.data, "log"))
		return strings.Join(strings.Fields(string(text)), " ")
	}
	shuttingDown := func(n *v1.Node) bool {
		return strings.Contains(cluster.NodeCondition(n, v1.NodeReady).Message, "node is shutting down")
	}

	l.Prepare(true)
	e.WaitNode("to be shutting down", shuttingDown)
	refused(t, e, hostPod("late", ""), "NodeShutdown")
	e.Eventually("the hook to run", func() error { return unless(log() == "hook", "the pods have written %q", log()) })
	e.Must(os.WriteFile(filepath.Join(m.data, "go"), nil, 0o644))
	l.AwaitRelease()
	equal(t, "the order", log(), "hook hooked static")

	cluster.ResizeletOnly(t, "the kubelet releases the lock before it has written status, and leaves static pods failed after a cancellation")
	for pod, code := range map[*v1.Pod]int32{deaf: 137, hooked: 0} {
		pod = e.Get(pod)
		equal(t, pod.Name, []string{string(pod.Status.Phase), pod.Status.Reason, cluster.Condition(pod, v1.DisruptionTarget).Reason},
			[]string{"Failed", "Terminated", v1.PodReasonTerminationByKubelet})
		if exit := cluster.Status(pod, "main").State.Terminated; exit == nil || exit.ExitCode != code {
			t.Errorf("%s has ended as %+v, want the code %d", pod.Name, exit, code)
		}
	}
	equal(t, "the static pod's readiness", cluster.Condition(e.Get(static), v1.PodReady).Status, v1.ConditionFalse)

	l.Prepare(false)
	e.WaitNode("to be back", func(n *v1.Node) bool { return !shuttingDown(n) })
	static = m.awaitRestart(static)
	e.Delete(e.Run(hostPod("welcome", "")))
	l.Await(time.Second)

	// The second shutdown comes after a restart of the bus, and is not cancelled.
	l.Stop()
	l.Start()
	e.WaitLog(shown(static), "main", "up")
	l.Prepare(true)
	l.AwaitRelease()
	equal(t, "the order", log(), "hook hooked static static")
	e.KillAgent()
	e.StartAgent(cluster.Settings{})
	m.awaitRestart(static)
	equal(t, "a terminated pod's phase", e.Get(hooked).Status.Phase, v1.PodFailed)
}

func (m manifest) awaitRestart(before *v1.Pod) *v1.Pod {
	return m.e.Wait(before, "a new container", func(p *v1.Pod) bool {
		return p.UID == before.UID && cluster.Status(p, "main").Ready && containerID(p) != containerID(before)
	})
}
