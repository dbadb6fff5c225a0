package resize_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/api/report"
	"github.com/resizelet/resizelet/actors/server/admin/client"
	"github.com/resizelet/resizelet/test/cluster"
)

func hooked(c v1.Container, hook string) v1.Container {
	c.Env = append(c.Env, v1.EnvVar{Name: "RESIZELET_ON_RESIZE", Value: hook})
	return c
}

// noteSizes writes down what it is told, in Mi and millicores, and the memory limit in force.
const noteSizes = `
exec:
  command:
  - sh
  - -c
  - |
    has=$(cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes 2>/dev/null)
    echo $(( $(RESIZE_MEMORY_REQUEST) >> 20 )):$(( $(RESIZE_MEMORY_LIMIT) >> 20 )) $(RESIZE_CPU_REQUEST):$(RESIZE_CPU_LIMIT) at $((has >> 20)) >>/tmp/told
    if [ -e /tmp/obey ]; then rm -f /dev/shm/held; fi
timeoutSeconds: 600`

func TestTheHookTellsOfEachSize(t *testing.T) {
	cluster.ResizeletOnly(t, "the kubelet has no resize hook")
	e := cluster.New(t)
	pod := e.Run(cluster.Pod("p", hooked(idle("main", "cpu=10m:1 memory=16Mi:64Mi"), noteSizes)))
	var want []string
	told := func(run string) {
		t.Helper()
		want = append(want, run)
		// A run that a daemon's death cuts off is repeated.
		if got := slices.Compact(strings.Split(strings.TrimSpace(e.Exec(pod, "main", "cat /tmp/told")), "\n")); !slices.Equal(got, want) {
			t.Fatalf("the hook's runs were %q, want %q", got, want)
		}
	}
	pod = resize(t, e, pod, cluster.Sizes{"main": "memory=32Mi:128Mi"})
	told("32:128 10:1000 at 128")

	e.Exec(pod, "main", "dd if=/dev/zero of=/dev/shm/held bs=1M count=56")
	pod = e.Wait(e.Resize(pod, cluster.Sizes{"main": "memory=:48Mi"}), "its shrink to be held", hasResizeError)
	told("32:48 10:1000 at 128")

	e.KillAgent()
	pod = e.Resize(pod, cluster.Sizes{"main": "memory=:128Mi"})
	e.StartAgent(cluster.Settings{})
	pod = e.WaitSettled(pod)
	told("32:128 10:1000 at 128")

	e.Exec(pod, "main", "touch /tmp/obey")
	pod = resize(t, e, pod, cluster.Sizes{"main": "cpu=:900m memory=:40Mi"})
	told("32:40 10:900 at 128")
	checkRestarts(t, pod, map[string]int32{"main": 0})
}

func hasResizeError(p *v1.Pod) bool {
	return cluster.Condition(p, v1.PodResizeInProgress).Reason == v1.PodReasonError
}

// waitEventOf waits for an event about one container, and returns its message.
func waitEventOf(e *cluster.Env, pod *v1.Pod, container, reason string) (message string) {
	e.Eventually(fmt.Sprintf("the event %s about %s", reason, container), func() error {
		for _, event := range e.Events(pod) {
			if event.Reason == reason && strings.HasSuffix(event.InvolvedObject.FieldPath, "{"+container+"}") {
				message = event.Message
				return nil
			}
		}
		return fmt.Errorf("%s has none", pod.Name)
	})
	return message
}

// A kubelet runs the same pod, and takes the hooks for plain variables.
func TestNoHookHoldsUpAResize(t *testing.T) {
	t.Parallel()
	e := cluster.New(t)
	const size = "cpu=10m:1 memory=16Mi:64Mi"
	serve := func(name, port string) v1.Container {
		return cluster.Container(name, "mkdir /tmp/www; touch /tmp/www/900; httpd -f -p "+port+" -h /tmp/www -vv & "+cluster.Idle, size)
	}
	pod := e.Run(cluster.Pod("p",
		hooked(idle("fails", size), `{exec: {command: [sh, -c, 'echo hunter2; exit 3']}, timeoutSeconds: 600}`),
		hooked(idle("hangs", size), `{"exec": {"command": ["sleep", "100000"]}, "timeoutSeconds": 1}`),
		hooked(idle("invalid", size), `{exec: {comand: [true]}}`),
		hooked(serve("web", "80"), `{httpGet: {port: 80, path: /$(RESIZE_CPU_LIMIT)}}`),
		hooked(serve("missing", "81"), `{httpGet: {port: 81, path: '/nowhere?token=hunter2'}}`),
	))
	sizes := cluster.Sizes{}
	for _, c := range pod.Spec.Containers {
		sizes[c.Name] = "cpu=:900m"
	}
	for _, port := range []string{"80", "81"} {
		e.Exec(pod, "web", "until wget -q -O- http://127.0.0.1:"+port+"/900; do sleep 0.1; done")
	}
	pod = resize(t, e, pod, sizes)
	if cluster.DefaultAgent() != cluster.Resizelet {
		return
	}
	for _, c := range []struct{ container, reason, text string }{
		{"fails", "FailedResizeHook", "the command exited with 3"},
		{"hangs", "FailedResizeHook", "it timed out after 1s"},
		{"invalid", "InvalidResizeHook", `unknown field "comand"`},
		{"missing", "FailedResizeHook", "the status 404"},
	} {
		if message := waitEventOf(e, pod, c.container, c.reason); !strings.Contains(message, c.text) || strings.Contains(message, "hunter2") {
			t.Errorf("the event about %s says %q, want %q and no secret", c.container, message, c.text)
		}
	}
	e.Eventually("the hook's request", func() error {
		if logs := e.Logs(pod, "web"); strings.Count(logs, "url:/900") < 2 { // the first was the test's own
			return fmt.Errorf("the log is %s", logs)
		}
		return nil
	})
	explained, err := client.New(client.DefaultSocket).Explain(e.Ctx, report.Name{Namespace: pod.Namespace, Pod: pod.Name})
	e.Must(err)
	if text := strings.Join(explained.Sentences, " "); !strings.Contains(text, `failed in running the resize hook of container "fails"`) {
		t.Errorf("explain does not name the hook that fails: %s", text)
	}
	if strings.Contains(e.AgentLog(), "hunter2") {
		t.Error("the agent's log quotes a hook")
	}
}
