package install_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/resizelet/resizelet/test/cluster"
)

const (
	firstVersion, nextVersion = "0.0.1", "0.0.2"
	apiServer                 = "10.96.0.1"
	agentLabel                = "resizelet.io/agent"
	// The emulator is slow, and so is a busy machine beneath it.
	takeover = "resizectl takeover --timeout=4m"
)

// life is what one step leaves for the next.
type life struct {
	node
	pod    *v1.Pod
	memory int64 // its limit, in MiB
}

// The steps share one guest and build on each other, since a boot is costly.
func TestANodesLife(t *testing.T) {
	e := cluster.New(t)
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(e.InGuest("journalctl --no-pager --lines=60 --unit=resizelet; journalctl --no-pager --lines=15 --unit=kubelet"))
		}
	})
	joinLikeKubeadm(e)
	copyPackage(e, "deb", firstVersion)
	// The controller manager deletes a pod whose node is slow to appear.
	e.WaitNode("to be registered", func(*v1.Node) bool { return true })
	l := &life{pod: e.Run(cluster.Pod("steady", cluster.Container("main", cluster.Idle, "cpu=10m:1 memory=16Mi:64Mi"))), memory: 64}

	for _, step := range []struct {
		name string
		run  func()
		long bool
	}{
		{name: "installing starts nothing", run: l.install},
		{name: "a dry run changes nothing", run: l.dryRun, long: true},
		{name: "a flag in the kubelet's drop-in needs force", run: l.kubeletDropIn, long: true},
		{name: "takeover", run: l.takeOver},
		{name: "restarting the kubelet undoes nothing", run: l.restartKubelet},
		{name: "the confined daemon sets up volumes", run: l.runPod},
		{name: "sizes outlast a reload", run: l.reload},
		{name: "the watchdog is fed", run: l.feed},
		{name: "a reload reads the settings", run: l.reloadSettings, long: true},
		{name: "the watchdog ends a hung daemon", run: l.hang, long: true},
		{name: "an upgrade needs no apiserver", run: l.upgrade, long: true},
		{name: "handback after kill -9", run: l.killAndHandBack},
		{name: "a takeover that fails goes back", run: l.failToTakeOver, long: true},
		{name: "a takeover that is not Ready in time goes back", run: l.takeOverWithoutNetwork, long: true},
		{name: "a handback by hand removes the label once it can", run: l.handBackByHand, long: true},
		{name: "an unsupported pod needs force", run: l.takeOverByForce, long: true},
		{name: "the takeover outlasts a reboot", run: func() { l.reboot(cluster.Resizelet) }, long: true},
		{name: "the confined daemon sets up the machine", run: l.setUpMachine, long: true},
		{name: "a reboot stops pods first", run: l.rebootGracefully, long: true},
		{name: "a handback that would lose sizes needs force", run: l.refuseToHandBack, long: true},
		{name: "removal hands back", run: l.remove, long: true},
		{name: "the handback outlasts a reboot", run: func() { l.reboot(cluster.Kubelet) }, long: true},
		{name: "the rpm is installed, upgraded and removed", run: l.useRPM, long: true},
		{name: "the archive is installed, upgraded and removed", run: l.useArchive, long: true},
	} {
		if step.long && testing.Short() {
			continue
		}
		if !t.Run(step.name, func(t *testing.T) { l.node = node{e.With(t), t}; step.run() }) {
			return
		}
	}
}

// resize has the agent that runs resize the pod, whose container must be the same as before.
func (l *life) resize() {
	l.t.Helper()
	l.memory += 8
	was := cluster.Status(l.pod, "main")
	l.pod = l.WaitReady(l.WaitSettled(l.Resize(l.pod, cluster.Sizes{"main": fmt.Sprintf("cpu=:%dm memory=:%dMi", 10*l.memory, l.memory)})))
	if is := cluster.Status(l.pod, "main"); is.ContainerID != was.ContainerID || is.RestartCount != was.RestartCount {
		l.t.Fatalf("the container has been replaced: it was %+v, and is %+v", was, is)
	}
	l.wantSize()
}

// units names the pod's slice and its container's scope.
func (l *life) units() (slice, scope string) {
	return "kubepods-burstable-pod" + strings.ReplaceAll(string(l.pod.UID), "-", "_") + ".slice",
		"cri-containerd-" + strings.TrimPrefix(cluster.Status(l.pod, "main").ContainerID, "containerd://") + ".scope"
}

func (l *life) wantSize() {
	l.t.Helper()
	slice, scope := l.units()
	got := l.InGuest(fmt.Sprintf("cd /sys/fs/cgroup/kubepods.slice/kubepods-burstable.slice/%s; cat {.,%s}/{memory,cpu}.max", slice, scope))
	if want := strings.Repeat(fmt.Sprintf("%d\n%d 100000\n", l.memory<<20, l.memory*1000), 2); got != want {
		l.t.Errorf("the cgroups of the pod and its container have\n%swant\n%s", got, want)
	}
}

func (l *life) install() { l.installWith("dpkg --install /opt/" + deb(firstVersion)) }

func (l *life) installWith(script string) {
	kubelet := l.show("kubelet", "MainPID")
	l.InGuest(script + "; [ /usr/bin/kubectl_complete-resize -ef /usr/bin/kubectl-resize ]; [ -s /usr/share/bash-completion/completions/resizectl ]")
	l.wantProcess(cluster.Kubelet, kubelet)
	if out := l.InGuest("systemd-analyze verify resizelet.service resizelet-unlabel.service"); out != "" {
		l.t.Errorf("systemd-analyze says:\n%s", out)
	}
}

func (l *life) dryRun() {
	kubelet := l.show("kubelet", "MainPID")
	l.InGuest("resizectl takeover --dry-run; [ ! -e /var/lib/kubelet/resizelet ]")
	l.wantProcess(cluster.Kubelet, kubelet)
}

func (l *life) kubeletDropIn() {
	const dropIn = "/etc/systemd/system/kubelet.service.d/20-pool.conf"
	const restart = "systemctl daemon-reload; systemctl restart kubelet"
	reserves := func(want int64) {
		l.WaitNode("the kubelet's reservation", func(n *v1.Node) bool {
			return n.Status.Capacity.Cpu().MilliValue()-n.Status.Allocatable.Cpu().MilliValue() == want
		})
	}
	l.InGuest(`mkdir -p /etc/systemd/system/kubelet.service.d
		{ echo '[Service]'; echo ExecStart=; sed -n '/^ExecStart=/s/$/ --kube-reserved=cpu=100m/p' /usr/lib/systemd/system/kubelet.service; } >` + dropIn + "\n" + restart)
	reserves(100)
	l.wantFailure(takeover, "kubeReserved.cpu would change from 100m to none", "nothing was changed")
	l.InGuest("rm " + dropIn + "; " + restart)
	reserves(0)
}

func (l *life) handBackByHand() {
	l.takeOver()
	l.InGuest("ip route add prohibit " + apiServer + "; systemctl disable --now resizelet && systemctl start kubelet")
	l.Eventually("a try that fails", func() error {
		if l.show("resizelet-unlabel", "NRestarts") == "0" {
			return errors.New("there has been none")
		}
		return nil
	})
	l.InGuest("ip route delete prohibit " + apiServer)
	l.WaitNode("to lose the label", func(n *v1.Node) bool { return n.Labels[agentLabel] == "" })
	l.wantAgent(cluster.Kubelet)
	l.resize()
}

func (l *life) takeOverWithoutNetwork() {
	l.InGuest("mkdir /opt/cni-aside; mv " + cluster.CNIConfigDir + "/* /opt/cni-aside")
	l.wantFailure("resizectl takeover --timeout=1m", "the node is not Ready after 1m0s", "network", "the kubelet has the node again")
	l.InGuest("cp /opt/cni-aside/* " + cluster.CNIConfigDir) // containerd does not notice a file that is moved in
	l.wantAgent(cluster.Kubelet)
	l.resize()
}

func (l *life) failToTakeOver() {
	// The check cannot know that this is no address of the node's.
	l.InGuest("echo RESIZELET_ARGS=--healthz-bind-address=10.244.254.9 >/etc/default/resizelet")
	l.wantFailure(takeover, "resizelet keeps exiting", "the kubelet has the node again")
	l.InGuest("rm /etc/default/resizelet")
	l.wantAgent(cluster.Kubelet)
	l.resize()
}

func (l *life) takeOverByForce() {
	odd := cluster.Pod("odd", cluster.Container("main", cluster.Idle, ""))
	odd.Spec.Volumes = []v1.Volume{{Name: "data", VolumeSource: v1.VolumeSource{FlexVolume: &v1.FlexVolumeSource{Driver: "example.com"}}}}
	odd.Spec.Containers[0].VolumeMounts = []v1.VolumeMount{{Name: "data", MountPath: "/data"}}
	l.Create(odd)
	l.wantFailure(takeover, l.Namespace+"/odd uses spec.volumes[data].flexVolume", "nothing was changed")
	l.wantAgent(cluster.Kubelet)
	l.InGuest(takeover + " --force")
	l.Must(l.Pods.Delete(l.Ctx, odd.Name, *metav1.NewDeleteOptions(0)))
	l.wantTakenOver()
}

func (l *life) takeOver() {
	l.InGuest(takeover)
	l.wantTakenOver()
}

func (l *life) wantTakenOver() {
	l.t.Helper()
	l.wantAgent(cluster.Resizelet)
	if status := l.Node().Status; !strings.Contains(status.NodeInfo.KubeletVersion, "resizelet") || status.Capacity.Pods().Value() != 77 {
		l.t.Errorf("the Node shows %s and %s pods, want resizelet with the kubelet's 77", status.NodeInfo.KubeletVersion, status.Capacity.Pods())
	}
	l.resize()
}

func (l *life) restartKubelet() {
	daemon := l.show("resizelet", "MainPID")
	l.InGuest("systemctl restart kubelet")
	l.wantProcess(cluster.Resizelet, daemon)
}

// runPod needs the daemon to mount, to change owners and modes, and to set OOM
// scores, and the runtime to see its mounts.
func (l *life) runPod() {
	c := cluster.Container("main", "stat -c '%g %A' /memory; stat -f -c %T /memory; cat /name; echo; "+cluster.Idle, "memory=16Mi:")
	c.VolumeMounts = []v1.VolumeMount{{Name: "memory", MountPath: "/memory"}, {Name: "about", MountPath: "/name", SubPath: "name"}}
	pod := cluster.Pod("mounts", c)
	pod.Spec.SecurityContext = &v1.PodSecurityContext{RunAsUser: new(int64(1000)), FSGroup: new(int64(2000))}
	pod.Spec.Volumes = []v1.Volume{
		{Name: "memory", VolumeSource: v1.VolumeSource{EmptyDir: &v1.EmptyDirVolumeSource{Medium: v1.StorageMediumMemory}}},
		{Name: "about", VolumeSource: v1.VolumeSource{DownwardAPI: &v1.DownwardAPIVolumeSource{
			Items: []v1.DownwardAPIVolumeFile{{Path: "name", FieldRef: &v1.ObjectFieldSelector{FieldPath: "metadata.name"}}},
		}}},
	}
	pod = l.Run(pod)
	l.Eventually("the pod's log", func() error {
		got, err := l.TryKubectl("logs", pod.Name)
		if err == nil && (!strings.HasPrefix(got, "2000 drwxrws") || !strings.HasSuffix(got, "\ntmpfs\nmounts\n")) {
			err = fmt.Errorf("the log is %q", got)
		}
		return err
	})
	half := l.Node().Status.Capacity.Memory().Value()/2 + 1
	pod = l.WaitSettled(l.Resize(pod, cluster.Sizes{"main": fmt.Sprintf("memory=%d:", half)}))
	if got := l.Kubectl("exec", pod.Name, "--", "cat", "/proc/1/oom_score_adj"); got != "500\n" {
		l.t.Errorf("with half of the node's memory the OOM score is %q", got)
	}
	l.Delete(pod)
}

func (l *life) reload() {
	slice, scope := l.units()
	// Some releases of systemd write their values only at the next change to a unit.
	l.InGuest(fmt.Sprintf(`systemctl daemon-reload
		for unit in %s %s; do systemctl set-property --runtime $unit MemoryLow=1M StartupCPUWeight=1; done`, slice, scope))
	l.wantSize()
	for _, unit := range []string{slice, scope} {
		if got := l.show(unit, "MemoryMax"); got != fmt.Sprint(l.memory<<20) {
			l.t.Errorf("systemd's copy of the limit of %s is %s", unit, got)
		}
	}
}

func (l *life) feed() {
	before := l.show("resizelet", "WatchdogTimestampMonotonic")
	l.Eventually("the watchdog to be fed", func() error {
		if l.show("resizelet", "WatchdogTimestampMonotonic") == before {
			return errors.New("the timestamp is unchanged")
		}
		return nil
	})
	if restarts := l.show("resizelet", "NRestarts"); restarts != "0" {
		l.t.Errorf("the daemon has been restarted %s times", restarts)
	}
}

func (l *life) reloadSettings() {
	daemon := l.show("resizelet", "MainPID")
	// The daemon's watch on the directory does not see a write through a link elsewhere.
	l.InGuest("ln /var/lib/kubelet/config.yaml /var/lib/alias; cp /var/lib/alias /opt/sound; echo '{' >/var/lib/alias; systemctl reload resizelet")
	l.waitJournal("The settings on disk are wrong")
	l.InGuest("cat /opt/sound >/var/lib/alias; systemctl reload resizelet")
	l.waitJournal("Reloaded the settings")
	l.wantProcess(cluster.Resizelet, daemon)
}

func (l *life) hang() {
	l.InGuest("systemctl kill --signal=STOP resizelet")
	l.waitJournal("Watchdog timeout")
	l.resize()
	if restarts := l.show("resizelet", "NRestarts"); restarts != "1" {
		l.t.Errorf("the daemon has been restarted %s times", restarts)
	}
}

func (l *life) upgrade() {
	daemon := l.show("resizelet", "MainPID")
	copyPackage(l.Env, "deb", nextVersion)
	l.InGuest("ip route add prohibit " + apiServer + "; dpkg --install /opt/" + deb(nextVersion))
	l.wantAgent(cluster.Resizelet)
	if l.show("resizelet", "MainPID") == daemon {
		l.t.Error("the old daemon is still running")
	}
	l.Eventually("the unit's status line", func() error {
		if status := l.show("resizelet", "StatusText"); status != "Not Ready: waiting for the apiserver" {
			return fmt.Errorf("the status is %q", status)
		}
		return nil
	})
	l.InGuest("ip route delete prohibit " + apiServer)
	l.resize()
}

func (l *life) killAndHandBack() {
	// The files go, so that only the unit's stop step can be what writes them.
	l.InGuest(`echo RESIZELET_ARGS=--node-ip=nonsense >/etc/default/resizelet
		systemctl kill --signal=STOP resizelet
		rm /var/lib/kubelet/{allocated,actuated}_pods_state
		systemctl kill --signal=KILL resizelet
		until [ "$(systemctl show --value --property=NRestarts resizelet)" -gt 0 ]; do sleep 0.5; done`)
	if text := l.InGuest("cat /var/lib/kubelet/actuated_pods_state"); !strings.Contains(text, fmt.Sprintf(`\"%dMi\"`, l.memory)) {
		l.t.Errorf("the kubelet's checkpoint lacks the limit of %dMi: %s", l.memory, text)
	}
	l.InGuest("resizectl handback; rm /etc/default/resizelet")
	l.wantAgent(cluster.Kubelet)
	l.resize()
}

func (l *life) reboot(agent cluster.Agent) {
	before := cluster.Status(l.pod, "main")
	l.Reboot()
	l.pod = l.Wait(l.pod, "a new container", func(p *v1.Pod) bool {
		status := cluster.Status(p, "main")
		return status.Ready && status.ContainerID != before.ContainerID
	})
	l.wantAgent(agent)
	l.wantSize()
}

func (l *life) remove() { l.removeWith("dpkg --remove resizelet") }

func (l *life) removeWith(script string) {
	l.InGuest(script)
	if left := l.InGuest(`find /usr/bin /usr/lib/systemd /usr/share/{bash-completion,doc,fish,zsh} /etc/systemd ! -type d -path '*resize[lc][et]*' -print -o -name 'kubectl*-resize' -print 2>/dev/null || true`); left != "" {
		l.t.Errorf("these files are left:\n%s", left)
	}
	l.wantAgent(cluster.Kubelet)
	l.resize()
}
