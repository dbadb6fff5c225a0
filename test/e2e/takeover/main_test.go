// Package takeover_test swaps the real kubelet and resizelet under running pods,
// by stopping one and starting the other. The units are in package install.
package takeover_test

import (
	"errors"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/resizelet/resizelet/test/cluster"
	"github.com/resizelet/resizelet/test/cluster/tools"
)

func TestMain(m *testing.M) {
	cluster.Main(m, cluster.Options{BothAgents: true, NoAgent: true, Programs: cluster.IfLong(tools.LastRelease), APIServerFlags: []string{
		"--feature-gates=" + strings.Join(fieldGates, "=true,") + "=true",
		"--runtime-config=certificates.k8s.io/v1alpha1/podcertificaterequests=true,certificates.k8s.io/v1beta1=true",
	}})
}

// rig is a node whose two agents share one configuration.
type rig struct {
	*cluster.Env
	t                  *testing.T
	manifests, plugins string
	config             cluster.Config // beside those
}

func newRig(t *testing.T) rig {
	e := cluster.New(t)
	return rig{Env: e, t: t, manifests: e.TempDir(), plugins: e.TempDir()}
}

func (r rig) start(agent cluster.Agent) {
	r.t.Helper()
	config := cluster.Config{"staticPodPath": r.manifests, "volumePluginDir": r.plugins}
	maps.Copy(config, r.config)
	r.StartAgent(cluster.Settings{Agent: agent, Config: config})
	r.WaitNode("its status to be "+string(agent)+"'s", func(n *v1.Node) bool {
		return strings.Contains(n.Status.NodeInfo.KubeletVersion, "resizelet") == (agent != cluster.Kubelet)
	})
}

// writeStatic writes a manifest, and returns the name of its mirror pod.
func (r rig) writeStatic(name, script string) *v1.Pod {
	r.t.Helper()
	pod := cluster.Pod(name, cluster.Container("main", script, "cpu=10m: memory=16Mi:64Mi"))
	pod.APIVersion, pod.Kind, pod.Namespace, pod.Spec.NodeName = "v1", "Pod", r.Namespace, ""
	text, err := yaml.Marshal(pod)
	r.Must(err)
	path := filepath.Join(r.manifests, name+".yaml")
	r.Must(os.WriteFile(path, text, 0o644))
	r.t.Cleanup(func() { _ = os.Remove(path) }) // or the mirror pod would never go
	return &v1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name + "-" + cluster.NodeName, Namespace: r.Namespace}}
}

// command runs resizelet beside the agent, and returns its exit status and all that it printed.
func (r rig) command(args ...string) (int, string) {
	r.t.Helper()
	out, err := exec.CommandContext(r.Ctx, cluster.Resizelet.Path(), args...).CombinedOutput()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return exit.ExitCode(), string(out)
	}
	r.Must(err)
	return 0, string(out)
}

func (r rig) wantCommand(status int, says string, args ...string) {
	r.t.Helper()
	if got, out := r.command(args...); got != status || !strings.Contains(out, says) {
		r.t.Errorf("resizelet %s exited with %d, want %d and %q:\n%s", strings.Join(args, " "), got, status, says, out)
	}
}

func flags(more ...string) []string {
	return append([]string{"--config", cluster.AgentConfigFile, "--kubeconfig", cluster.NodeKubeconfig, "--hostname-override", cluster.NodeName, "--node-ip", cluster.NodeIP}, more...)
}

// identity is what no swap may change about a pod.
type identity struct {
	UID, IP  string
	IDs      []string
	Restarts []int32
}

func identify(pod *v1.Pod) identity {
	id := identity{UID: string(pod.UID), IP: pod.Status.PodIP}
	for _, s := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		id.IDs, id.Restarts = append(id.IDs, s.ContainerID), append(id.Restarts, s.RestartCount)
	}
	return id
}

func ready(pod *v1.Pod) bool { return cluster.Condition(pod, v1.PodReady).Status == v1.ConditionTrue }
