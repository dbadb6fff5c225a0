package install_test

import (
	"fmt"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/test/cluster"
	"github.com/resizelet/resizelet/test/cluster/tools"
	"github.com/resizelet/resizelet/test/guest"
)

// The shipped unit runs under another name and with other paths, so that the test
// neither needs nor disturbs an installed package.
func TestCredentialProviderRunsUnderTheUnit(t *testing.T) {
	if guest.Shared() {
		t.Skip("it builds AWS's provider: make test-guest")
	}
	e := cluster.New(t)
	login := cluster.Login{User: "AWS", Password: "from-ecr"}
	ecr, image := e.StartECR(login), e.StartRegistry(login).PushAs(cluster.Image{Name: cluster.ECRImage})
	root, err := tools.ModuleRoot()
	e.Must(err)
	e.Must(e.Guest.Copy(e.Ctx, root+"/systemd", "/opt", "resizelet.service"))

	running := strings.TrimSpace(e.InGuest(`for agent in kubelet resizelet; do ! systemctl is-active --quiet $agent || echo $agent; done`))
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(e.InGuest("journalctl --no-pager --lines=60 --unit=confined"))
		}
		e.InGuest(`systemctl stop confined; rm /run/systemd/system/confined.service; systemctl daemon-reload
			for agent in ` + running + `; do systemctl start $agent; done`)
	})
	e.InGuest(fmt.Sprintf(`
		for agent in %s; do systemctl stop $agent; done
		sed 's|^ExecStart=.*|ExecStart=/usr/bin/resizelet --config=%s --kubeconfig=%s --node-ip=%s %s|; s|/usr/bin/resizelet|%s|' \
			/opt/resizelet.service >/run/systemd/system/confined.service
		systemctl daemon-reload
		systemctl start confined`,
		running, cluster.AgentConfigFile, cluster.NodeKubeconfig, e.NodeIP, strings.Join(ecr.Flags, " "), cluster.Resizelet.Path()))
	e.WaitNode("to be resizelet's", func(n *v1.Node) bool { return n.Labels[agentLabel] != "" })

	pod := cluster.Pod("private", cluster.Container("main", cluster.Idle, ""))
	pod.Spec.HostNetwork, pod.Spec.Containers[0].Image = true, image
	e.Delete(e.Run(pod))
	if ecr.Calls() != 1 {
		t.Errorf("ECR handed out %d logins, want 1", ecr.Calls())
	}
	status := e.InGuest(`grep -E '^(NoNewPrivs|Seccomp):' /proc/$(systemctl show --value --property=MainPID confined)/status`)
	if got := strings.Join(strings.Fields(status), " "); got != "NoNewPrivs: 1 Seccomp: 2" {
		t.Errorf("the daemon was not confined: %s", got)
	}
}
