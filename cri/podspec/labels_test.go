package podspec

import (
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
)

// The wanted values were read from the runtime under a kubelet 1.34.3.
func TestAnnotationsAreTheKubelets(t *testing.T) {
	pod, c := parse(t, `
terminationGracePeriodSeconds: 1
containers:
- name: main
  image: resizelet.test/busybox:1
  resources: {limits: {cpu: 777m}}
  ports: [{name: web, containerPort: 80, hostPort: 8090, protocol: TCP}, {containerPort: 53, protocol: UDP}]
  lifecycle: {preStop: {exec: {command: [echo, "<bye>"]}}}
  terminationMessagePath: /last
  terminationMessagePolicy: FallbackToLogsOnError`)
	annotations := containerAnnotations(pod, c, 0)
	delete(annotations, memoryRequestKey)
	same(t, "annotations", annotations, map[string]string{
		"io.kubernetes.container.hash":                     "a48b2927",
		"io.kubernetes.container.ports":                    `[{"name":"web","hostPort":8090,"containerPort":80,"protocol":"TCP"},{"containerPort":53,"protocol":"UDP"}]`,
		"io.kubernetes.container.preStopHandler":           `{"exec":{"command":["echo","\u003cbye\u003e"]}}`,
		"io.kubernetes.container.restartCount":             "0",
		"io.kubernetes.container.terminationMessagePath":   "/last",
		"io.kubernetes.container.terminationMessagePolicy": "FallbackToLogsOnError",
		"io.kubernetes.pod.terminationGracePeriod":         "1",
	})
	for name, want := range map[string]uint64{"sidecar": 0x727933d1, "capped": 0x3f3adb3a} {
		same(t, name, Hash(&v1.Container{Name: name, Image: c.Image}), want)
	}
}

func TestNotesReadBack(t *testing.T) {
	pod, c := parse(t, "{terminationGracePeriodSeconds: 30, containers: [{name: a, resources: {requests: {memory: 1Ki}}, ports: [{containerPort: 80}], lifecycle: {preStop: {sleep: {seconds: 2}}}}]}")
	pod.DeletionGracePeriodSeconds = new(int64(5))
	annotations := Annotations(containerAnnotations(pod, c, 7))
	hash, _ := annotations.Hash()
	grace, _ := annotations.Grace()
	same(t, "hash", hash, Hash(c))
	same(t, "grace", grace, 5*time.Second)
	same(t, "restarts", annotations.RestartCount(), 7)
	same(t, "memory request", annotations.MemoryRequest(), new(int64(1024)))
	same(t, "hook", annotations.PreStop(), c.Lifecycle.PreStop)
	same(t, "ports", annotations.Ports(), c.Ports)

	for key := range annotations {
		annotations[key] = "-1"
	}
	_, hasHash := annotations.Hash()
	_, hasGrace := annotations.Grace()
	if hasHash || hasGrace || annotations.RestartCount() != 0 || annotations.MemoryRequest() != nil || annotations.PreStop() != nil || annotations.Ports() != nil {
		t.Error("a damaged annotation was believed")
	}
}

func TestPodCannotLabelItselfAsAnother(t *testing.T) {
	pod, _ := parse(t, "")
	pod.Labels = map[string]string{"app": "web", "io.kubernetes.pod.uid": "u2"}
	same(t, "labels", sandboxLabels(pod), map[string]string{
		"app": "web", "io.kubernetes.pod.name": "web", "io.kubernetes.pod.namespace": "shop", "io.kubernetes.pod.uid": "u1",
	})
}
