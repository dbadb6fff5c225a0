package node_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/resizelet/resizelet/test/cluster"
)

var (
	// section starts a file in testdata/nodes, or the flags.
	section = regexp.MustCompile(`(?m)^-- (\S+) --\n`)
	// nodePath starts each path that such a node has and the test's cluster lacks.
	nodePath = regexp.MustCompile(`/(etc|home|var/lib|run/systemd)/`)
)

// layOut writes a node's files beneath a new directory, and returns its flags. The
// provider is a script that has a login for one registry.
func layOut(e *cluster.Env, name, registry string, login cluster.Login) (flags []string) {
	read := func(path string) string {
		text, err := os.ReadFile(path)
		e.Must(err)
		return string(text)
	}
	root, node := e.TempDir(), e.CA.Issue("system:node:"+cluster.NodeName, "system:nodes")
	text := strings.ReplaceAll(read("testdata/nodes/"+name+".txt"), "$KUBEADM_CONFIG", read("testdata/kubeadm.yaml"))
	text = nodePath.ReplaceAllString(text, root+"$0")
	printing := func(format string, args ...any) string {
		return "#!/bin/sh\ncat <<'END'\n" + fmt.Sprintf(format, args...) + "\nEND"
	}
	text = strings.NewReplacer(
		`.amazonaws.com"`, `.amazonaws.test"`, ".pkg.dev", ".pkg.test", ".azurecr.io", ".azurecr.test", // no pull names a real registry
		"$APISERVER", cluster.APIServer, "$KUBECONFIG", read(cluster.NodeKubeconfig),
		"$CA", string(e.CA.Cert), "$CERT", string(node.Cert), "$KEY", string(node.Key),
		"$EXEC_PLUGIN", printing(`{"apiVersion": "client.authentication.k8s.io/v1beta1", "kind": "ExecCredential",
			"status": {"clientCertificateData": %q, "clientKeyData": %q}}`, node.Cert, node.Key),
		"$PROVIDER", printing(`{"apiVersion": "credentialprovider.kubelet.k8s.io/v1", "kind": "CredentialProviderResponse",
			"cacheKeyType": "Registry", "auth": {%q: {"username": %q, "password": %q}}}`, registry, login.User, login.Password),
	).Replace(text)

	contents := section.Split(text, -1)[1:]
	for i, match := range section.FindAllStringSubmatch(text, -1) {
		if path := match[1]; path == "flags" {
			flags = strings.Split(strings.TrimSpace(contents[i]), "\n")
		} else {
			e.Must(os.MkdirAll(filepath.Dir(path), 0o755))
			e.Must(os.WriteFile(path, []byte(contents[i]), 0o700))
		}
	}
	// The first flags undo the harness's file. The last are what the test's machine demands.
	return slices.Concat([]string{"--config=", "--cert-dir=" + root + "/pki"}, flags, []string{
		"--hostname-override=" + cluster.NodeName, "--node-ip=" + e.NodeIP, "--container-runtime-endpoint=" + cluster.RuntimeEndpoint,
		"--cgroup-driver=cgroupfs", "--oom-score-adj=0", "--feature-gates=KubeletInUserNamespace=true", "--fail-swap-on=false",
	})
}

func TestStartsAsTheKubeletOfEachDistribution(t *testing.T) {
	cluster.ResizeletOnly(t, "it compares the two agents")
	if cluster.SystemdDriver() {
		t.Skip("the files are fitted to the cgroupfs driver")
	}
	e := cluster.New(t)
	const network = cluster.CNIConfigDir + "/10-test.conflist"
	e.Must(os.WriteFile(network, []byte(cluster.CNIConfig), 0o644))
	t.Cleanup(func() {
		e.Must(os.Remove(network))
		e.ImportImage(cluster.Image{Name: cluster.Busybox}) // on a full disk these thresholds remove it
	})
	login := cluster.Login{User: "node", Password: "provided"}
	registry := e.StartRegistry(login)
	leave(t, e)

	for name, host := range map[string]string{
		"kubeadm": "kubeadm.test", "rke2": "rke2.test",
		"eks": "123456789012.dkr.ecr.us-east-1.amazonaws.test", "gke": "us-docker.pkg.test", "aks": "example.azurecr.test",
	} {
		image := registry.PushAs(cluster.Image{Name: host + "/" + name + ":1"})
		run := func(agent cluster.Agent, flags []string, then func()) *v1.Node {
			e.LaunchAgent(cluster.Settings{Agent: agent, Flags: flags})
			node := e.WaitNode(fmt.Sprintf("to be registered by %s with the files of %s", agent, name), func(n *v1.Node) bool {
				return !n.Status.Capacity.StorageEphemeral().IsZero()
			})
			then()
			e.StopAgent()
			e.Kubectl("delete", "node", cluster.NodeName)
			return node
		}
		flags := layOut(e, name, host, login)
		got := run(cluster.Resizelet, flags, func() {
			awaitReady(e, v1.ConditionTrue, "")
			// It is critical, and so is admitted on a full disk. Not every kernel has GKE's sysctls in a pod's own network.
			pod := hostPod(name, "")
			pod.Spec.Containers[0].Image, pod.Spec.PriorityClassName = image, "system-node-critical"
			e.Delete(e.Run(pod))
			if log := e.AgentLog(); strings.Contains(log, "Pods do not get what some settings ask for") {
				t.Errorf("a takeover on %s would need force:\n%s", name, log)
			}
		})
		// The first is GKE's own addition, and the second went in 1.34.
		flags = slices.DeleteFunc(flags, func(f string) bool {
			return strings.HasPrefix(f, "--pod-sysctls") || strings.HasPrefix(f, "--cloud-config")
		})
		want := run(cluster.Kubelet, flags, func() {})

		delete(got.Labels, "resizelet.io/agent")
		equal(t, name+": allocatable", got.Status.Allocatable, want.Status.Allocatable)
		equal(t, name+": labels", got.Labels, want.Labels)
		equal(t, name+": providerID", got.Spec.ProviderID, want.Spec.ProviderID)
	}
}
