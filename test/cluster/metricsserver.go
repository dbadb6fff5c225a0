package cluster

import (
	"fmt"
	"os"
)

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

// StartMetricsServer runs the program at a path in a pod, and has it serve metrics.k8s.io.
func (e *Env) StartMetricsServer(path string) {
	e.t.Helper()
	program, err := os.ReadFile(path)
	e.Must(err)
	server := Container("main", "exec /metrics-server --cert-dir=/tmp --authentication-skip-lookup"+
		" --metric-resolution=10s --kubelet-request-timeout=9s --kubelet-preferred-address-types=InternalIP --kubelet-use-node-status-port", "")
	server.Image = "resizelet.test/metrics-server:1"
	e.ImportImage(Image{Name: server.Image, Files: map[string][]byte{"/metrics-server": program}})
	e.Apply(fmt.Sprintf(metricsServerRights, e.Namespace))
	e.Apply(fmt.Sprintf(metricsAPI, e.Run(Pod("metrics-server", server)).Status.PodIP, e.Namespace))
	e.t.Cleanup(func() { e.Kubectl("delete", "apiservice", "v1beta1.metrics.k8s.io") })
}
