package install_test

import (
	"fmt"
	"strings"

	v1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/resizelet/resizelet/test/cluster"
)

// configure restarts the daemon with a drop-in, and returns a function that takes it away again.
func (l *life) configure(settings string) (undo func()) {
	l.InGuest(`mkdir -p /etc/pool.d; cat >/etc/pool.d/10.conf <<'END'
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
` + settings + `
END
		echo RESIZELET_ARGS=--config-dir=/etc/pool.d >/etc/default/resizelet; systemctl restart resizelet`)
	return func() { l.InGuest("rm -r /etc/default/resizelet /etc/pool.d; systemctl restart resizelet") }
}

// waitOutput waits until a script prints some words.
func (l *life) waitOutput(script, words string) {
	l.t.Helper()
	l.Eventually(script+" to say "+words, func() error {
		if out := l.InGuest(script + " 2>&1 || true"); !strings.Contains(out, words) {
			return fmt.Errorf("it says %q", out)
		}
		return nil
	})
}

func (l *life) setUpMachine() {
	l.InGuest("systemd-run --slice=node-daemons.slice --unit=daemon sleep infinity")
	defer l.configure(`makeIPTablesUtilChains: true
enforceNodeAllocatable: [pods, system-reserved]
systemReservedCgroup: /node.slice/node-daemons.slice
systemReserved: {cpu: 250m, memory: 64Mi, pid: "500"}`)()
	l.waitOutput("iptables -S KUBE-FIREWALL", "-j DROP")
	l.waitOutput("systemctl show --property=MemoryMax node-daemons.slice", fmt.Sprint("=", 64<<20))
	l.waitOutput("cat /sys/fs/cgroup/node.slice/node-daemons.slice/memory.max", fmt.Sprint(64<<20))
	got := l.InGuest("systemctl daemon-reload; cd /sys/fs/cgroup/node.slice/node-daemons.slice; cat cpu.weight memory.max pids.max; systemctl stop daemon")
	if want := fmt.Sprintf("10\n%d\n500\n", 64<<20); got != want {
		l.t.Errorf("after a reload the slice has\n%swant\n%s", got, want)
	}
}

// noting is a pod that takes longer to stop than logind waits by default, and then adds its name to /opt/shutdown/log.
func noting(name string) *v1.Pod {
	c := cluster.Container("main", "trap 'sleep 6; echo "+name+" >>/data/log; exit 0' TERM; touch /tmp/up; sleep 2147483647 & wait", "")
	c.ReadinessProbe = &v1.Probe{ProbeHandler: v1.ProbeHandler{Exec: &v1.ExecAction{Command: []string{"cat", "/tmp/up"}}}, TimeoutSeconds: 60}
	c.VolumeMounts = []v1.VolumeMount{{Name: "data", MountPath: "/data"}}
	pod := cluster.Pod(name, c)
	pod.Spec.TerminationGracePeriodSeconds = new(int64(120))
	pod.Spec.Volumes = []v1.Volume{{Name: "data", VolumeSource: v1.VolumeSource{HostPath: &v1.HostPathVolumeSource{Path: "/opt/shutdown"}}}}
	return pod
}

func (l *life) rebootGracefully() {
	static := noting("static")
	static.APIVersion, static.Kind, static.Namespace, static.Spec.NodeName = "v1", "Pod", l.Namespace, ""
	static.Spec.PriorityClassName = "system-node-critical"
	manifest, err := yaml.Marshal(static)
	l.Must(err)
	l.InGuest("systemctl unmask systemd-logind; systemctl start systemd-logind; mkdir /opt/shutdown /opt/manifests\n" +
		"cat >/opt/manifests/static.yaml <<'END'\n" + string(manifest) + "END")
	undo := l.configure("shutdownGracePeriod: 4m\nshutdownGracePeriodCriticalPods: 2m\nstaticPodPath: /opt/manifests")
	hooked := noting("hooked")
	hooked.Spec.Containers[0].Lifecycle = &v1.Lifecycle{PreStop: &v1.LifecycleHandler{Exec: &v1.ExecAction{Command: []string{"sh", "-c", "echo hook >>/data/log"}}}}
	hooked, static = l.Run(hooked), l.WaitReady(cluster.Pod("static-"+cluster.NodeName))
	l.waitOutput("systemd-inhibit --list --no-pager", "resizelet")
	l.waitOutput("busctl get-property org.freedesktop.login1 /org/freedesktop/login1 org.freedesktop.login1.Manager InhibitDelayMaxUSec", "t 257000000")

	// The daemon cannot start after the boot, so all that the API has then was written before.
	l.InGuest("cp /etc/default/resizelet /opt/args; echo RESIZELET_ARGS=--node-ip=nonsense >/etc/default/resizelet")
	booted := make(chan error, 1)
	go func() { booted <- l.Guest.Reboot(l.Ctx) }()
	l.WaitNode("to be shutting down", func(n *v1.Node) bool {
		ready := cluster.NodeCondition(n, v1.NodeReady)
		return ready.Status == v1.ConditionFalse && ready.Message == "node is shutting down"
	})
	l.Must(<-booted)
	if log := l.InGuest("cat /opt/shutdown/log"); log != "hook\nhooked\nstatic\n" {
		l.t.Errorf("the pods have written %q", log)
	}
	for _, pod := range []*v1.Pod{l.Get(hooked), l.Get(l.pod)} {
		if pod.Status.Phase != v1.PodFailed || pod.Status.Reason != "Terminated" || cluster.Status(pod, "main").State.Terminated == nil {
			l.t.Errorf("%s has the status %+v", pod.Name, pod.Status)
		}
	}
	if status := cluster.Status(l.Get(static), "main"); status.State.Running != nil {
		l.t.Errorf("the static pod has the status %+v", status)
	}

	l.InGuest("cp /opt/args /etc/default/resizelet; systemctl restart resizelet")
	l.Wait(static, "a new container", func(p *v1.Pod) bool {
		status := cluster.Status(p, "main")
		return status.Ready && status.RestartCount == 1
	})
	l.WaitNode("to be Ready", func(n *v1.Node) bool { return cluster.NodeCondition(n, v1.NodeReady).Status == v1.ConditionTrue })
	undo()
	l.pod = l.Run(cluster.Pod("successor", cluster.Container("main", cluster.Idle, "cpu=10m:1 memory=16Mi:64Mi")))
	l.resize()
}

func (l *life) refuseToHandBack() {
	const file = "/var/lib/kubelet/allocated_pods_state"
	daemon := l.show("resizelet", "MainPID")
	l.InGuest("systemctl kill --signal=STOP resizelet; cp " + file + ` /opt/sound; echo '{"version": "v2"}' >` + file)
	l.wantFailure("resizectl handback", "the checkpoint's format is unknown", "drain the node first", "nothing was changed")
	l.InGuest("cp /opt/sound " + file + "; systemctl kill --signal=CONT resizelet")
	l.wantProcess(cluster.Resizelet, daemon)
}
