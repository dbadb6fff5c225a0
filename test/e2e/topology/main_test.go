// Package topology_test runs pods with exclusive CPUs, NUMA memory and devices, and
// passes them between resizelet and the real kubelet.
package topology_test

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/cpuset"

	"github.com/resizelet/resizelet/test/cluster"
	"github.com/resizelet/resizelet/test/cluster/isolate"
	"github.com/resizelet/resizelet/test/guest"
)

func TestMain(m *testing.M) {
	options := cluster.Options{BothAgents: true, NoAgent: true, Machine: guest.TwoNUMANodes, Commands: []string{"./cmd/resizectl"}}
	if os.Getenv("LONG") != "" {
		options.Images = append(options.Images, genericPlugin)
	}
	cluster.Main(m, options)
}

const app = "app"

// rig is a node whose two agents share one configuration.
type rig struct {
	*cluster.Env
	t      *testing.T
	config cluster.Config
}

// newRig reserves these CPUs, and turns both static policies on.
func newRig(t *testing.T, reserved cpuset.CPUSet, more cluster.Config) rig {
	r := rig{cluster.New(t), t, cluster.Config{
		"cpuManagerPolicy": "static", "reservedSystemCPUs": reserved.String(), "cpuManagerReconcilePeriod": "1s",
		"memoryManagerPolicy": "Static", "reservedMemory": []cluster.Config{{"numaNode": 0, "limits": cluster.Config{"memory": "100Mi"}}},
	}}
	maps.Copy(r.config, more)
	r.forgetPolicies()
	return r
}

// forgetPolicies removes the files of other settings, with which the kubelet does not start.
func (r rig) forgetPolicies() {
	for _, name := range []string{"cpu_manager_state", "memory_manager_state"} {
		r.Must(os.RemoveAll(filepath.Join(cluster.RootDir, name)))
	}
}

func (r rig) start(agent cluster.Agent) {
	r.t.Helper()
	r.StartAgent(cluster.Settings{Agent: agent, Config: r.config})
	r.WaitNode("its status to be "+string(agent)+"'s", func(n *v1.Node) bool {
		return strings.Contains(n.Status.NodeInfo.KubeletVersion, "resizelet") == (agent == cluster.Resizelet)
	})
}

func (r rig) swap(agent cluster.Agent) {
	r.t.Helper()
	r.StopAgent()
	r.start(agent)
}

func pod(name, size string) *v1.Pod {
	return cluster.Pod(name, cluster.Container(app, cluster.Idle, size))
}

func (r rig) resize(pod *v1.Pod, size string) *v1.Pod {
	r.t.Helper()
	return r.Resize(pod, cluster.Sizes{app: size})
}

// cpuset reads what the kernel allows a container: cpus or mems.
func (r rig) cpuset(pod *v1.Pod, kind string) string {
	if isolate.CgroupV2() {
		kind += ".effective"
	}
	return r.ContainerCgroup(pod, app).Read("cpuset." + kind)
}

// wantCPUs does not wait: the status has promised it.
func (r rig) wantCPUs(pod *v1.Pod, want string) {
	r.t.Helper()
	if got := r.cpuset(pod, "cpus"); got != want {
		r.t.Errorf("%s is on CPUs %s, want %s", pod.Name, got, want)
	}
}

func (r rig) waitCPUs(pod *v1.Pod, want string) {
	r.t.Helper()
	r.Eventually(pod.Name+" to be on CPUs "+want, func() error {
		if got := r.cpuset(pod, "cpus"); got != want {
			return fmt.Errorf("it is on %s", got)
		}
		return nil
	})
}

// undisturbed takes pods as they were once Ready. A new pod shows first that the agent has judged them.
func (r rig) undisturbed(pods ...*v1.Pod) {
	r.t.Helper()
	witness := pod("", "")
	witness.GenerateName = "witness-"
	r.Run(witness)
	for _, was := range pods {
		is := r.WaitSettled(r.WaitReady(was))
		if before, now := cluster.Status(was, app), cluster.Status(is, app); now.ContainerID != before.ContainerID || now.RestartCount != 0 {
			r.t.Errorf("%s has restarted: %+v", was.Name, now)
		}
	}
}

func (r rig) wantSays(command string, texts ...string) {
	r.t.Helper()
	out, err := exec.CommandContext(r.Ctx, "resizectl", strings.Fields(command)...).CombinedOutput()
	for _, text := range texts {
		if !strings.Contains(strings.Join(strings.Fields(string(out)), " "), text) {
			r.t.Errorf("resizectl %s does not say %q (%v):\n%s", command, text, err, out)
		}
	}
}
