package resize_test

import (
	"fmt"
	"os"
	"testing"

	v1 "k8s.io/api/core/v1"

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
