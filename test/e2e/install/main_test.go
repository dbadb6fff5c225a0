// Package install_test takes the package through a node's life in the guest, under
// real systemd and beside the real kubelet.
package install_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/resizelet/resizelet/test/cluster"
	"github.com/resizelet/resizelet/test/cluster/tools"
	"github.com/resizelet/resizelet/test/guest"
)

func TestMain(m *testing.M) {
	options := cluster.Options{Guest: true, BothAgents: true, Programs: []string{"nfpm"}}
	if !guest.Shared() {
		options.Registry, options.Programs = true, append(options.Programs, cluster.ECRProvider, rpmRoot)
	}
	cluster.Main(m, options)
}

// copyPackage packs the programs under test, into the guest's /opt. Every megabyte
// costs the emulator time, so the kubectl plugin is left empty.
func copyPackage(e *cluster.Env, format, version string) (path string) {
	cache, err := tools.Open()
	e.Must(err)
	root, err := tools.ModuleRoot()
	e.Must(err)
	dir := filepath.Dir(e.WriteFile("kubectl-resize", nil))
	e.Must(cache.Build("./cmd/resizectl", dir+"/resizectl"))
	pack := exec.CommandContext(e.Ctx, "sh", "-ec", `cp "$1" .; "$2" . out "$3"`,
		"sh", cluster.Resizelet.Path(), root+"/systemd/package/pack.sh", format)
	pack.Dir, pack.Env = dir, append(os.Environ(), "ARCH="+runtime.GOARCH, "VERSION="+version, "NFPM=nfpm")
	e.Must(tools.Run(pack))
	packed, err := os.ReadDir(dir + "/out")
	e.Must(err)
	e.Must(e.Guest.Copy(e.Ctx, dir+"/out", "/opt", packed[0].Name()))
	return "/opt/" + packed[0].Name()
}

func deb(version string) string { return fmt.Sprintf("resizelet_%s_%s.deb", version, runtime.GOARCH) }

// joinLikeKubeadm runs the kubelet from the files that kubeadm leaves on a node.
func joinLikeKubeadm(e *cluster.Env) {
	e.InGuest(fmt.Sprintf(`
		mkdir -p /etc/kubernetes /var/lib/kubelet
		cp %s /etc/kubernetes/kubelet.conf
		cp %s /var/lib/kubelet/config.yaml
		echo 'KUBELET_KUBEADM_ARGS="--node-ip=%s --pod-infra-container-image=%s"' >/var/lib/kubelet/kubeadm-flags.env
		echo 'KUBELET_EXTRA_ARGS=--max-pods=77' >/etc/default/kubelet
		cat >/usr/lib/systemd/system/kubelet.service <<'END'
[Unit]
Wants=network-online.target
After=network-online.target containerd.service
[Service]
EnvironmentFile=/var/lib/kubelet/kubeadm-flags.env
EnvironmentFile=/etc/default/kubelet
ExecStart=%s --kubeconfig=/etc/kubernetes/kubelet.conf --config=/var/lib/kubelet/config.yaml --housekeeping-interval=1m $KUBELET_KUBEADM_ARGS $KUBELET_EXTRA_ARGS
Restart=always
[Install]
WantedBy=multi-user.target
END
		systemctl enable --now kubelet`, cluster.NodeKubeconfig, cluster.AgentConfigFile, e.NodeIP, cluster.Pause, cluster.Kubelet.Path()))
}

// node is the guest, as one step of the test sees it.
type node struct {
	*cluster.Env
	t *testing.T
}

func (n node) show(unit, property string) string {
	n.t.Helper()
	return strings.TrimSpace(n.InGuest("systemctl show --value --property=" + property + " " + unit))
}

// wantFailure runs a script that must fail, and say why.
func (n node) wantFailure(script string, says ...string) {
	n.t.Helper()
	out := n.InGuest("if " + script + "; then echo it has succeeded; exit 1; fi")
	for _, words := range says {
		if !strings.Contains(out, words) {
			n.t.Errorf("%s does not say %q:\n%s", script, words, out)
		}
	}
}

// waitJournal waits until the log of resizelet's unit has some words.
func (n node) waitJournal(words string) {
	n.t.Helper()
	n.Eventually("the journal to say "+words, func() error {
		if !strings.Contains(n.InGuest("sleep 2; journalctl --no-pager --output=cat --unit=resizelet"), words) {
			return errors.New("the journal lacks those words")
		}
		return nil
	})
}

// wantProcess is wantAgent for an agent that must not have been restarted.
func (n node) wantProcess(agent cluster.Agent, pid string) {
	n.t.Helper()
	n.wantAgent(agent)
	if now := n.show(string(agent), "MainPID"); now != pid {
		n.t.Errorf("%s was process %s, and is %s", agent, pid, now)
	}
}

// wantAgent checks which agent runs, and that it is the one that a reboot would start.
func (n node) wantAgent(agent cluster.Agent) {
	n.t.Helper()
	want := "active inactive disabled"
	if agent == cluster.Resizelet {
		want = "inactive active enabled"
	}
	out := n.InGuest(`systemctl is-system-running --wait >/dev/null || true
		systemctl is-active kubelet resizelet || true
		[ -L /etc/systemd/system/multi-user.target.wants/resizelet.service ] && echo enabled || echo disabled`)
	if got := strings.Join(strings.Fields(out), " "); got != want {
		n.t.Fatalf("the kubelet, resizelet and its unit file are %s; want %s", got, want)
	}
	if label := n.Node().Labels[agentLabel]; (label != "") != (agent == cluster.Resizelet) {
		n.t.Errorf("under %s the Node has the label %s=%s", agent, agentLabel, label)
	}
}
