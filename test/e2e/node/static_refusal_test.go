package node_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/resizelet/resizelet/test/cluster"
)

// awaitComplaint waits until the agent has logged a text about the file.
func (m manifest) awaitComplaint(text string) {
	m.e.Eventually("a complaint about "+text, func() error {
		for line := range strings.Lines(m.e.AgentLog()) {
			if strings.Contains(line, m.path) && strings.Contains(line, text) {
				return nil
			}
		}
		return fmt.Errorf("the log has none for %s", m.path)
	})
}

// unharmed demands that the pod behind a mirror pod is still the node's, and returns
// a newer mirror pod.
func (m manifest) unharmed(t *testing.T, before *v1.Pod) *v1.Pod {
	t.Helper()
	m.e.Must(m.e.Pods.Delete(m.e.Ctx, before.Name, metav1.DeleteOptions{}))
	after := m.awaitMirror(before.UID)
	equal(t, "container", containerID(after), containerID(before))
	return after
}

func TestBadManifestStopsNothing(t *testing.T) {
	cluster.ResizeletOnly(t, "the kubelet stops a pod whose file has gone bad")
	e := cluster.New(t)
	m := newManifest(t, e)
	m.write(cluster.Idle)
	mirror := m.awaitMirror("")

	m.write(cluster.Idle, func(spec *v1.PodSpec) { spec.Containers[0].Resources = cluster.Resources("memroy=:64Mi") })
	m.awaitComplaint("memroy")
	mirror = m.unharmed(t, mirror)

	// These are valid, but would never run here.
	for says, edit := range map[string]func(*v1.PodSpec){
		"NodeAffinity":     func(spec *v1.PodSpec) { spec.NodeSelector = map[string]string{"pool": "other"} },
		"1Pi of memory":    func(spec *v1.PodSpec) { spec.Containers[0].Resources = cluster.Resources("memory=1Pi:") },
		"bindMountOptions": needUndeclared,
		"forbidden sysctl": func(spec *v1.PodSpec) {
			spec.SecurityContext = &v1.PodSecurityContext{Sysctls: []v1.Sysctl{{Name: "kernel.msgmax", Value: "4096"}}}
		},
	} {
		m.write(cluster.Idle, edit)
		m.awaitComplaint(says)
	}
	mirror = m.unharmed(t, mirror)

	// Only the apiserver has the rule for this one.
	m.write(cluster.Idle, func(spec *v1.PodSpec) { spec.TopologySpreadConstraints = []v1.TopologySpreadConstraint{{}} })
	m.awaitComplaint("maxSkew")
	mirror = m.unharmed(t, mirror)
	e.KillAgent()
	e.StartAgent(cluster.Settings{})
	m.awaitComplaint("maxSkew")
	mirror = m.unharmed(t, mirror)

	e.Must(os.WriteFile(m.path, []byte("kind: Pod\n  spec: ["), 0o600))
	m.awaitComplaint("yaml: line")
	e.KillAgent()
	e.StartAgent(cluster.Settings{})
	m.awaitComplaint("yaml: line")
	m.unharmed(t, mirror)
}

// Admission may keep a static pod's mirror out of the API, but not the pod off the node.
func TestAdmissionDoesNotJudgeAnEdit(t *testing.T) {
	t.Parallel()
	e := cluster.New(t)
	m := newManifest(t, e)
	e.Apply(fmt.Sprintf(`
apiVersion: v1
kind: LimitRange
metadata: {name: small}
spec: {limits: [{type: Container, default: {memory: 32Mi}}]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: %[1]s}
spec:
  matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]}
  validations: [{expression: "false"}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: %[1]s}
spec:
  policyName: %[1]s
  validationActions: [Deny]
  matchResources: {namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: %[1]s}}}
`, e.Namespace))
	for says, size := range map[string]string{"ValidatingAdmissionPolicy": "memory=16Mi:", "memory limit of 32Mi": "memory=64Mi:"} {
		e.Eventually("admission to refuse "+size, func() error {
			_, err := e.Pods.Create(e.Ctx, hostPod("trial", size), metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
			return unless(err != nil && strings.Contains(err.Error(), says), "it answers %v", err)
		})
		m.write("touch /data/"+size+"; "+cluster.Idle, func(spec *v1.PodSpec) { spec.Containers[0].Resources = cluster.Resources(size) })
		e.Eventually("the pod to run with "+size, func() error {
			_, err := os.Stat(filepath.Join(m.data, size))
			return err
		})
	}
}

func TestRefusedStaticPodRunsOnceItsPortIsFree(t *testing.T) {
	cluster.ResizeletOnly(t, "the kubelet tries again only when it restarts")
	t.Parallel()
	e := cluster.New(t)
	bind := func(spec *v1.PodSpec) { spec.Containers[0].Ports = []v1.ContainerPort{{ContainerPort: 18019}} }
	holder := hostPod("holder", "")
	holder.Spec.PriorityClassName = "system-node-critical"
	bind(&holder.Spec)
	holder = e.Run(holder)
	m := newManifest(t, e)
	m.write(cluster.Idle, bind)
	e.Wait(m.mirror, "a refusal", func(p *v1.Pod) bool { return p.Status.Reason == "NodePorts" })
	e.Delete(holder)
	running := m.awaitMirror("")
	equal(t, "phase and reason", string(running.Status.Phase)+running.Status.Reason, "Running")
}

func TestRefusedStaticPodRunsOnceItsSysctlIsAllowed(t *testing.T) {
	e := cluster.New(t)
	m := newManifest(t, e)
	m.write(cluster.Idle, func(spec *v1.PodSpec) {
		spec.SecurityContext = &v1.PodSecurityContext{Sysctls: []v1.Sysctl{{Name: "kernel.msgmax", Value: "4096"}}}
	})
	if cluster.DefaultAgent() == cluster.Resizelet { // the kubelet may make no mirror for a pod that it has refused
		e.Wait(m.mirror, "a refusal", func(p *v1.Pod) bool { return p.Status.Reason == "SysctlForbidden" })
	}
	e.RestartAgent(cluster.Settings{Config: cluster.Config{"allowedUnsafeSysctls": []string{"kernel.msgmax"}}})
	running := m.awaitMirror("")
	equal(t, "phase and reason", string(running.Status.Phase)+running.Status.Reason, "Running")
	equal(t, "the sysctl", e.Exec(shown(running), "main", "cat /proc/sys/kernel/msgmax"), "4096")
}

func needUndeclared(spec *v1.PodSpec) {
	spec.Containers[0].VolumeMounts[0].BindMountOptions = []string{"noexec"}
}

// Only a manifest can ask for one, since the 1.34 apiserver drops or refuses their fields.
func TestAnUndeclaredFeatureIsRefused(t *testing.T) {
	cluster.ResizeletOnly(t, "the 1.34 kubelet declares no features")
	t.Parallel()
	e := cluster.New(t)
	m := newManifest(t, e)
	m.write(cluster.Idle, needUndeclared)
	pod := shown(e.Wait(m.mirror, "a refusal", func(p *v1.Pod) bool { return strings.Contains(p.Status.Message, "VolumeBindMountOptions") }))
	e.WaitEvent(pod, "PodFeatureUnsupported")
	equal(t, "its sandboxes", len(e.Sandboxes(pod)), 0)
}
