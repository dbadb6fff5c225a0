package node_test

import (
	"cmp"
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/resizelet/resizelet/test/cluster"
)

const header = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"

// report is what an agent makes of a configuration.
type report struct {
	node    *v1.Node
	configz map[string]any
	pods    cluster.Limits
}

func observe(e *cluster.Env) report {
	r := report{node: e.WaitNode("its full status", func(n *v1.Node) bool {
		return len(n.Status.Images) > 0 && len(n.Status.RuntimeHandlers) > 0 && !n.Status.Capacity.StorageEphemeral().IsZero()
	})}
	e.Eventually("/configz", func() error {
		text, err := e.Admin.CoreV1().RESTClient().Get().AbsPath("/api/v1/nodes", cluster.NodeName, "proxy/configz").DoRaw(e.Ctx)
		if err != nil {
			return err
		}
		return json.Unmarshal(text, &struct{ KubeletConfig *map[string]any }{&r.configz})
	})
	e.Delete(e.Run(hostPod("started", ""))) // by now the pods' cgroup has its size
	r.pods = e.TierCgroup(v1.PodQOSGuaranteed).Limits()
	return r
}

// The main file is kubeadm's, unchanged. The first drop-in fits it to the test's cluster.
func TestKubeadmFileWithDropIns(t *testing.T) {
	e := cluster.New(t)
	kubeadm, err := filepath.Abs("testdata/kubeadm.yaml")
	e.Must(err)
	usual, err := os.ReadFile(cluster.AgentConfigFile)
	e.Must(err)
	dir := e.TempDir()
	for name, text := range map[string]string{
		"10-cluster.conf": string(usual),
		"20-pool.conf": header + "rotateCertificates: false\nmaxPods: 30\nclusterDNS: [10.96.0.53]\n" +
			"kubeReserved: {cpu: 100m, memory: 200Mi, ephemeral-storage: 1Gi}\nsystemReserved: {cpu: 150m, memory: 56Mi}\n",
		"30-node.conf":     header + "maxPods: 40\nkubeReserved: {cpu: 200m}\nevictionHard: {memory.available: 3%, imagefs.available: 0%, nodefs.available: 1.5%}\n",
		"40-old.conf.orig": header + "maxPods: 50\n",
	} {
		e.Must(os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
	settings := cluster.Settings{Flags: []string{"--config", kubeadm, "--config-dir", dir, "--cluster-domain=flag.test", "--pod-infra-container-image=pause"}}
	leave(t, e)
	e.StartAgent(settings)
	got := observe(e)

	cpu := got.node.Status.Capacity.Cpu().DeepCopy()
	cpu.Sub(resource.MustParse("350m"))
	equal(t, "allocatable cpu", got.node.Status.Allocatable.Cpu().MilliValue(), cpu.MilliValue())
	equal(t, "allocatable pods", got.node.Status.Allocatable.Pods().Value(), 40)
	equal(t, "the memory limit of all pods", got.pods.Memory, got.node.Status.Capacity.Memory().Value()-256<<20)
	equal(t, "clusterDNS", got.configz["clusterDNS"], any([]any{"10.96.0.53"}))
	equal(t, "clusterDomain", got.configz["clusterDomain"], "flag.test")

	cluster.ResizeletOnly(t, "the rest compares it with the kubelet")
	leave(t, e)
	settings.Agent = cluster.Kubelet
	e.StartAgent(settings)
	compare(t, got, observe(e))
}

func compare(t *testing.T, got, kubelet report) {
	t.Helper()
	for _, r := range []report{got, kubelet} {
		status := &r.node.Status
		delete(r.node.Labels, "resizelet.io/agent")
		delete(r.node.Annotations, "resizelet.io/serving-key-sha256")
		delete(r.node.Annotations, "node.alpha.kubernetes.io/ttl") // a controller's, in its own time
		status.NodeInfo.KubeletVersion = ""
		// Images of one size come in any order.
		slices.SortFunc(status.Images, func(a, b v1.ContainerImage) int {
			return cmp.Or(cmp.Compare(b.SizeBytes, a.SizeBytes), slices.Compare(a.Names, b.Names))
		})
		for i, c := range status.Conditions {
			status.Conditions[i] = v1.NodeCondition{Type: c.Type, Status: c.Status, Reason: c.Reason}
		}
		handlers := map[string][2]bool{}
		for _, h := range status.RuntimeHandlers {
			handlers[h.Name] = [2]bool{*h.Features.RecursiveReadOnlyMounts, *h.Features.UserNamespaces}
		}
		status.RuntimeHandlers, r.configz["handlers"] = nil, handlers
		delete(r.configz, "serializeImagePulls") // resizelet pulls side by side
	}
	equal(t, "status", got.node.Status, kubelet.node.Status)
	equal(t, "labels", got.node.Labels, kubelet.node.Labels)
	equal(t, "annotations", got.node.Annotations, kubelet.node.Annotations)
	equal(t, "the cgroup of all pods", got.pods, kubelet.pods)
	equal(t, "/configz", got.configz, kubelet.configz)
}

func TestRefusesWhatItCannotHonour(t *testing.T) {
	cluster.ResizeletOnly(t, "the kubelet can pin CPUs")
	e := cluster.New(t)
	e.StopAgent()
	for want, config := range map[string]cluster.Config{
		"cpuManagerPolicy: static needs": {"cpuManagerPolicy": "static"},
		"maxPods: expected a whole":      {"maxPods": "many"},
		"the machine has":                {"kubeReserved": cluster.Config{"memory": "1Pi"}},
	} {
		e.LaunchAgent(cluster.Settings{Config: config})
		if status := e.WaitAgentExit(); status == 0 || !strings.Contains(e.AgentLog(), want) {
			t.Errorf("with %v it exited with %d and did not say %q:\n%s", config, status, want, e.AgentLog())
		}
	}
	e.StartAgent(cluster.Settings{Config: cluster.Config{"hairpinMode": "none", "colour": "blue"}, Flags: []string{"--housekeeping-interval", "7s"}})
	for _, name := range []string{"hairpinMode", "colour", "--housekeeping-interval"} {
		equal(t, "warnings about "+name, strings.Count(e.AgentLog(), name), 1)
	}
}
