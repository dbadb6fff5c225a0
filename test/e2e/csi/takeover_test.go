package csi_test

import (
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/test/cluster"
	"github.com/resizelet/resizelet/test/cluster/loopcsi"
	"github.com/resizelet/resizelet/test/csidriver/control"
)

// handTo swaps the agents, and checks that no mount with one of the texts in its path is made anew.
func (e *env) handTo(agent cluster.Agent, texts ...string) {
	e.t.Helper()
	mounts := func() (list []string) {
		for _, m := range e.mounts(texts...) {
			list = append(list, fmt.Sprint(m.ID, " ", m.Mountpoint))
		}
		return list
	}
	before := mounts()
	if agent == cluster.Resizelet {
		out, err := exec.CommandContext(e.Ctx, agent.Path(), "--check", "--config", cluster.AgentConfigFile, "--kubeconfig", cluster.NodeKubeconfig,
			"--hostname-override", cluster.NodeName, "--node-ip", cluster.NodeIP).CombinedOutput()
		e.check(want(err == nil, "resizelet --check: %v\n%s", err, out))
	}
	e.RestartAgent(settings(agent))
	e.WaitNode("its status to be "+string(agent)+"'s", func(n *v1.Node) bool {
		return strings.Contains(n.Status.NodeInfo.KubeletVersion, "resizelet") == (agent == cluster.Resizelet)
	})
	e.same("the mounts", before, mounts())
}

// tenant is a pod with one volume of each kind.
type tenant struct {
	pod        *v1.Pod
	data, disk *loopcsi.Volume
}

func (e *env) newTenant(name string) *tenant {
	e.t.Helper()
	n := &tenant{data: e.driver.Claim(e.Env, name+"-data"), disk: e.driver.Claim(e.Env, name+"-disk", loopcsi.Raw)}
	pod := newPod(name, n.data, n.disk, e.localDisk(name+"-local"), e.localDisk(name+"-raw", loopcsi.Raw))
	n.pod = e.create(addMount(addSubPath(pod, n.data.Claim, "db"), "keys", e.inline()))
	return n
}

func (n *tenant) paths() []string {
	return []string{string(n.pod.UID), stagingDir(n.data), n.disk.PV.Name}
}

func (e *env) evict(n *tenant) {
	e.t.Helper()
	e.Delete(n.pod)
	e.awaitDetached(n.data)
	e.awaitDetached(n.disk)
	e.Eventually("the mounts of pod "+n.pod.Name+" to go", func() error {
		left := e.mounts(append(n.paths(), e.Namespace+"-"+n.pod.Name)...)
		return want(len(left) == 0, "%d are left", len(left))
	})
}

func TestHandbackAndTakeover(t *testing.T) {
	cluster.ResizeletOnly(t, "it runs both agents")
	e := newEnv(t, loopcsi.Options{Spec: bothModes()})
	lasting, ours := e.newTenant("lasting"), e.newTenant("ours")
	lasting.pod = e.WaitReady(lasting.pod)
	e.WaitReady(ours.pod)
	e.Exec(lasting.pod, "main", "echo rows >/db/table")
	identity := e.mounts(lasting.paths()...)

	e.handTo(cluster.Kubelet, slices.Concat(lasting.paths(), ours.paths())...)
	theirs := e.newTenant("theirs")
	e.evict(ours)
	e.WaitReady(theirs.pod)

	e.handTo(cluster.Resizelet, slices.Concat(lasting.paths(), theirs.paths())...)
	theirs.data.Expand("512Mi")
	theirs.data.WaitExpanded("512Mi")
	e.evict(theirs)

	e.undisturbed(lasting.pod)
	e.expect(lasting.pod, "cat /db/table", "rows")
	e.same("the mounts of the pod that stayed", identity, e.mounts(lasting.paths()...))
	for _, handle := range []string{lasting.data.Handle, lasting.disk.Handle, inlineHandle(lasting.pod, "keys")} {
		for _, undo := range []control.Method{control.Unpublish, control.Unstage, control.Detach} {
			e.check(want(len(e.calls(undo, handle)) == 0, "%s had %s while its pod ran", handle, undo))
		}
	}
}
