package podspec_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/test/cluster"
)

func TestTerminationMessages(t *testing.T) {
	e := parallel(t)
	flood := e.Create(e.pod("flood", `
restartPolicy: Never
containers:
- {name: file, command: [sh, -c, "(yes | head -c 100000; printf end) >/dev/termination-log"]}
- {name: log, command: [sh, -c, "yes | head -c 100000 | tr -d '\\n'; echo end; exit 1"], terminationMessagePolicy: FallbackToLogsOnError}`))
	pod := e.Create(e.pod("brief", `
restartPolicy: Never
containers:
- {name: file, command: [sh, -c, "echo noise; printf bye >/last/words; exit 3"], terminationMessagePath: /last/words,
   terminationMessagePolicy: FallbackToLogsOnError, securityContext: {runAsUser: 1000}}
- {name: log, command: [sh, -c, "seq 100; exit 1"], terminationMessagePolicy: FallbackToLogsOnError}
- {name: success, command: [echo, noise], terminationMessagePolicy: FallbackToLogsOnError}
- {name: silent, command: [sh, -c, "echo noise; exit 1"]}
- {name: unstartable, command: [/absent]}`))
	var last80 strings.Builder
	for n := 21; n <= 100; n++ {
		fmt.Fprintln(&last80, n)
	}
	flood, pod = e.WaitPhase(flood, v1.PodFailed), e.WaitPhase(pod, v1.PodFailed)
	for _, c := range []struct {
		pod        *v1.Pod
		name, want string
	}{
		{pod, "file", "bye"}, {pod, "log", last80.String()}, {pod, "success", ""}, {pod, "silent", ""},
		{flood, "file", "\n" + strings.Repeat("y\n", 2046) + "end"}, {flood, "log", strings.Repeat("y", 2044) + "end\n"},
	} {
		if got := cluster.Status(c.pod, c.name).State.Terminated; got == nil || got.Message != c.want {
			t.Errorf("%s/%s ended with %v, want the message %q", c.pod.Name, c.name, got, c.want)
		}
	}
	if got := cluster.Status(pod, "unstartable").State.Terminated; got == nil || got.Reason != "StartError" || got.ExitCode != 128 || strings.Count(got.Message, "no such file") != 1 {
		t.Errorf("a missing program ended with %v", got)
	}
}

func TestLogLinksAndEvents(t *testing.T) {
	e := parallel(t)
	pod := e.Run(e.pod("chatty", `containers: [{command: [sh, -c, "echo hello; until [ -e /tmp/stop ]; do sleep 0.2; done; printf done >/dev/termination-log"]}]`))
	logs := fmt.Sprintf("/var/log/pods/%s_chatty_%s", e.Namespace, pod.UID)
	for run := range int32(2) {
		pod = e.Wait(pod, "the next run", func(p *v1.Pod) bool {
			s := cluster.Status(p, "main")
			return s.RestartCount == run && s.State.Running != nil
		})
		_, id, _ := strings.Cut(cluster.Status(pod, "main").ContainerID, "://")
		link := fmt.Sprintf("/var/log/containers/chatty_%s_main-%s.log", e.Namespace, id)
		e.Eventually("the log behind "+link, func() error {
			target, _ := os.Readlink(link)
			if text, _ := os.ReadFile(link); target != fmt.Sprintf("%s/main/%d.log", logs, run) || !strings.HasSuffix(string(text), " stdout F hello\n") {
				return fmt.Errorf("the link leads to %q, which holds %q", target, text)
			}
			return nil
		})
		if run == 0 {
			_, _ = e.TryExec(pod, "main", "touch /tmp/stop") // the container may go before the command returns
		}
	}
	if got := cluster.Status(pod, "main").LastTerminationState.Terminated; got == nil || got.Message != "done" {
		t.Errorf("the last state is %v, want the message of the first run", got)
	}
	e.Delete(pod)
	for reason, text := range map[string]string{"Pulled": "already present on machine", "Created": "Created container", "Started": "Started container", "Killing": "Stopping container main"} {
		e.told(pod, reason, text)
	}

	if cluster.DefaultAgent() == cluster.Kubelet {
		return // it leaves the rest to a sweep, up to a minute later
	}
	e.Eventually("the logs to go", func() error {
		links, _ := filepath.Glob("/var/log/containers/chatty_" + e.Namespace + "_*")
		if _, err := os.Stat(logs); err == nil || len(links) > 0 {
			return fmt.Errorf("the folder is there: %t; the links are %q", err == nil, links)
		}
		return nil
	})
}
