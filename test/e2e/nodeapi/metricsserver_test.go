//go:build metricsserver

// Building metrics-server takes five minutes of CPU time, hence the tag.

package nodeapi_test

import (
	"fmt"
	"log"
	"os"
	"strings"
	"testing"

	"github.com/resizelet/resizelet/test/cluster"
	"github.com/resizelet/resizelet/test/cluster/tools"
)

// metricsServer is installed before TestMain leaves the network behind.
var metricsServer = func() string {
	cache, err := tools.Open()
	if err != nil {
		log.Fatal(err)
	}
	path, err := cache.Find("metrics-server")
	if err != nil {
		log.Fatal(err)
	}
	return path
}()

// On the node, metrics-server has the one right that its own manifest asks for.
// The cluster has no front proxy, so the apiserver calls it anonymously.
const metricsServerRights = `
{apiVersion: v1, kind: List, items: [
 {apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: metrics-server}, rules: [
  {apiGroups: [""], resources: [nodes/metrics], verbs: [get]},
  {apiGroups: [""], resources: [nodes, pods], verbs: [get, list, watch]},
  {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}]},
 {apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: metrics-server},
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: metrics-server},
  subjects: [{kind: ServiceAccount, namespace: %s, name: default}]},
 {apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: metrics-reader}, rules: [
  {apiGroups: [metrics.k8s.io], resources: [nodes, pods], verbs: [get, list]},
  {nonResourceURLs: [/apis, /apis/*], verbs: [get]}]},
 {apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: metrics-reader},
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: metrics-reader},
  subjects: [{kind: User, name: "system:anonymous"}]}]}`

const metricsAPI = `
{apiVersion: v1, kind: List, items: [
 {apiVersion: v1, kind: Service, metadata: {name: metrics-server}, spec: {type: ExternalName, externalName: %s}},
 {apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1beta1.metrics.k8s.io}, spec: {
  group: metrics.k8s.io, version: v1beta1, groupPriorityMinimum: 100, versionPriority: 100,
  insecureSkipTLSVerify: true, service: {namespace: %s, name: metrics-server}}}]}`

func TestKubectlTop(t *testing.T) {
	t.Parallel()
	e := cluster.New(t)
	program, err := os.ReadFile(metricsServer)
	e.Must(err)
	server := cluster.Container("main", "exec /metrics-server --cert-dir=/tmp --authentication-skip-lookup"+
		" --metric-resolution=10s --kubelet-request-timeout=9s --kubelet-preferred-address-types=InternalIP --kubelet-use-node-status-port", "")
	server.Image = "resizelet.test/metrics-server:1"
	e.ImportImage(cluster.Image{Name: server.Image, Files: map[string][]byte{"/metrics-server": program}})
	e.Apply(fmt.Sprintf(metricsServerRights, e.Namespace))
	e.Apply(fmt.Sprintf(metricsAPI, e.Run(cluster.Pod("metrics-server", server)).Status.PodIP, e.Namespace))
	t.Cleanup(func() { e.Kubectl("delete", "apiservice", "v1beta1.metrics.k8s.io") })
	hungry(e)

	top := func(kind, name string, plausible func(milliCPU, mebibytes int) bool) {
		e.Eventually("kubectl top "+kind, func() error {
			out, err := e.TryKubectl("top", kind, name, "--no-headers")
			if err != nil {
				return err
			}
			var milliCPU, mebibytes int
			for _, field := range strings.Fields(out) {
				if strings.HasSuffix(field, "m") {
					_, _ = fmt.Sscanf(field, "%dm", &milliCPU)
				} else if strings.HasSuffix(field, "Mi") {
					_, _ = fmt.Sscanf(field, "%dMi", &mebibytes)
				}
			}
			if !plausible(milliCPU, mebibytes) {
				return fmt.Errorf("kubectl printed %q", out)
			}
			t.Log(strings.TrimSpace(out))
			return nil
		})
	}
	top("pod", "hungry", func(milliCPU, mebibytes int) bool {
		return 30 <= milliCPU && milliCPU <= 110 && 20 <= mebibytes && mebibytes <= 40
	})
	top("node", cluster.NodeName, func(milliCPU, mebibytes int) bool { return milliCPU >= 30 && mebibytes >= 20 })
}
