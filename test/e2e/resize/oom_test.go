package resize_test

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/actors/core/api/report"
	"github.com/resizelet/resizelet/actors/server/admin/client"
	"github.com/resizelet/resizelet/test/cluster"
	"github.com/resizelet/resizelet/test/cluster/isolate"
)

// systemd removes a container's cgroup as it empties, often before containerd 1.7 has looked.
func TestEveryOOMKillIsNamed(t *testing.T) {
	isolate.GuestOnly(t)
	cluster.ResizeletOnly(t, "the kubelet has only the runtime's word")
	e := cluster.New(t)
	gate := e.TempDir()
	waiting := func(name, flag, script string) v1.Container {
		c := cluster.Container(name, fmt.Sprintf("until [ -e /gate/%s ]; do sleep 5; done; %s", flag, script), "memory=24Mi")
		c.VolumeMounts = []v1.VolumeMount{{Name: "gate", MountPath: "/gate"}}
		return c
	}
	var pods []*v1.Pod
	for i := range 3 {
		pod := cluster.Pod(fmt.Sprint("hungry", i), waiting("killed", "kill", "exit 137"))
		for j := range 4 {
			pod.Spec.Containers = append(pod.Spec.Containers, waiting(fmt.Sprint("c", j), "eat", "exec dd if=/dev/zero of=/dev/null bs=64M count=1"))
		}
		pod.Spec.RestartPolicy = v1.RestartPolicyNever
		pod.Spec.Volumes = []v1.Volume{{Name: "gate", VolumeSource: v1.VolumeSource{HostPath: &v1.HostPathVolumeSource{Path: gate}}}}
		pods = append(pods, e.Run(pod))
	}

	exits := func(flag, want string, names ...string) {
		e.Must(os.WriteFile(gate+"/"+flag, nil, 0o644))
		for _, pod := range pods {
			for _, name := range names {
				ended := e.Wait(pod, name+" to end", func(p *v1.Pod) bool { return cluster.Status(p, name).State.Terminated != nil })
				if exit := cluster.Status(ended, name).State.Terminated; exit.ExitCode != 137 || exit.Reason != want {
					t.Errorf("%s/%s ended as %s %d, want %s 137", pod.Name, name, exit.Reason, exit.ExitCode, want)
				}
			}
		}
	}
	exits("eat", "OOMKilled", "c0", "c1", "c2", "c3")
	exits("kill", "Error", "killed") // its siblings' kills are not its own
}

func TestOOMKillsAreExplained(t *testing.T) {
	cluster.ResizeletOnly(t, "the kubelet says nothing of a child process")
	e := cluster.New(t)
	var settings cluster.Settings
	if isV2() { // which would kill a container's processes together
		settings.Config = cluster.Config{"singleProcessOOMKill": true}
		e.RestartAgent(settings)
	}
	const eat = "dd if=/dev/zero of=/dev/null bs=200M count=1"
	const size = "cpu=10m: memory=16Mi:128Mi"
	pod := e.Run(cluster.Pod("p", idle("parent", size), cluster.Container("victim", "trap 'exec "+eat+"' USR1; echo up; "+cluster.Idle, size)))
	pod = resize(t, e, pod, cluster.Sizes{"parent": "memory=:48Mi"})
	admin := client.New(client.DefaultSocket)
	explains := func(container string, kills int, text string) {
		t.Helper()
		series := fmt.Sprintf(`resizelet_container_oom_kills_total{container=%q,namespace=%q,pod="p"} %d`+"\n", container, pod.Namespace, kills)
		e.Eventually("explain and the metrics to have the kill", func() error {
			dump, err := admin.Dump(e.Ctx)
			if err != nil {
				return err
			}
			at := slices.IndexFunc(dump.Pods, func(p report.Explanation) bool { return p.UID == string(pod.UID) })
			if at < 0 || !slices.ContainsFunc(dump.Pods[at].Sentences, regexp.MustCompile(text).MatchString) || !strings.Contains(dump.Metrics, series) {
				return fmt.Errorf("want %s and %s; the pods are %+v", text, series, dump.Pods)
			}
			return nil
		})
	}
	killChild := func() { e.Exec(pod, "parent", "(echo 1000 >/proc/self/oom_score_adj; exec "+eat+"); true") }

	killChild()
	const shrunk = `Its limit was 48Mi, and its peak usage 4\d[.\d]*Mi\. A resize had lowered the limit from 128Mi, \S+ before\.$`
	explains("parent", 1, `^Container "parent" has had an OOM kill\. It was \S+ ago, and was of a child process\. `+shrunk)
	if message := waitEventOf(e, pod, "parent", "OOMKilled"); !regexp.MustCompile(shrunk).MatchString(message) {
		t.Errorf("the event says %q", message)
	}

	e.WaitLog(pod, "victim", "up")
	_, _ = e.TryExec(pod, "victim", "kill -USR1 1") // the container may be gone before the answer comes
	pod = e.Wait(pod, "victim to run again", func(p *v1.Pod) bool { s := cluster.Status(p, "victim"); return s.RestartCount == 1 && s.Ready })
	const fatal = `^Container "victim" has had an OOM kill\. It was \S+ ago, and ended the container\. Its limit was 128Mi, and (its|the pod's) peak usage 1\d\d[.\d]*Mi\.$`
	explains("victim", 1, fatal)
	waitEventOf(e, pod, "victim", "OOMKilled")

	e.StopAgent()
	killChild()
	e.StartAgent(settings)
	explains("parent", 2, `^Container "parent" has had 2 OOM kills\. .*`+shrunk)
	explains("victim", 1, fatal)
	checkRestarts(t, e.Get(pod), map[string]int32{"parent": 0})
}
