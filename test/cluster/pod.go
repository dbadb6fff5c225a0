package cluster

import (
	"fmt"
	"slices"
	"strings"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Idle is a script that does nothing, and exits at once on SIGTERM.
const Idle = "trap 'exit 0' TERM; sleep 2147483647 & wait"

// Pod is a pod bound to the node, so that the scheduler has no say, with a grace period of 1 s.
func Pod(name string, containers ...v1.Container) *v1.Pod {
	return &v1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       v1.PodSpec{NodeName: NodeName, TerminationGracePeriodSeconds: new(int64(1)), Containers: containers},
	}
}

// Container runs a shell script in Busybox, with the Resources of size.
func Container(name, script, size string) v1.Container {
	return v1.Container{Name: name, Image: Busybox, Command: []string{"/bin/sh", "-c", script}, Resources: Resources(size)}
}

// Resources reads a size such as "cpu=100m:200m memory=64Mi". Each resource has
// request:limit, of which either may be empty, or one quantity for both.
func Resources(size string) v1.ResourceRequirements {
	var resources v1.ResourceRequirements
	for field := range strings.FieldsSeq(size) {
		name, amounts, ok := strings.Cut(field, "=")
		if !ok {
			panic(fmt.Sprintf("size %q: %q is not resource=request:limit", size, field))
		}
		request, limit, ok := strings.Cut(amounts, ":")
		if !ok {
			limit = request
		}
		for list, amount := range map[*v1.ResourceList]string{&resources.Requests: request, &resources.Limits: limit} {
			if amount == "" {
				continue
			}
			if *list == nil {
				*list = v1.ResourceList{}
			}
			(*list)[v1.ResourceName(name)] = resource.MustParse(amount)
		}
	}
	return resources
}

// Create creates a pod in the test's namespace.
func (e *Env) Create(pod *v1.Pod) *v1.Pod {
	e.t.Helper()
	pod, err := e.Pods.Create(e.waitContext(), pod, metav1.CreateOptions{})
	e.Must(err)
	return pod
}

// Run creates a pod and waits until it is Ready.
func (e *Env) Run(pod *v1.Pod) *v1.Pod {
	e.t.Helper()
	return e.WaitReady(e.Create(pod))
}

// Get reads a pod again.
func (e *Env) Get(pod *v1.Pod) *v1.Pod {
	e.t.Helper()
	pod, err := e.podsOf(pod).Get(e.waitContext(), pod.Name, metav1.GetOptions{})
	e.Must(err)
	return pod
}

// Delete deletes a pod gracefully and waits until it has gone.
func (e *Env) Delete(pod *v1.Pod) {
	e.t.Helper()
	e.Must(e.podsOf(pod).Delete(e.waitContext(), pod.Name, metav1.DeleteOptions{}))
	e.WaitGone(pod)
}

// Status is the status of a container of any kind, or the zero value if it has none yet.
func Status(pod *v1.Pod, container string) v1.ContainerStatus {
	for _, status := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses, pod.Status.EphemeralContainerStatuses) {
		if status.Name == container {
			return status
		}
	}
	return v1.ContainerStatus{}
}

// Condition is a pod's condition, or the zero value if it is absent.
func Condition(pod *v1.Pod, kind v1.PodConditionType) v1.PodCondition {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == kind {
			return condition
		}
	}
	return v1.PodCondition{}
}

// NodeCondition is a node's condition, or the zero value if it is absent.
func NodeCondition(node *v1.Node, kind v1.NodeConditionType) v1.NodeCondition {
	if i := slices.IndexFunc(node.Status.Conditions, func(c v1.NodeCondition) bool { return c.Type == kind }); i >= 0 {
		return node.Status.Conditions[i]
	}
	return v1.NodeCondition{}
}

// Node reads the Node object.
func (e *Env) Node() *v1.Node {
	e.t.Helper()
	node, err := e.Admin.CoreV1().Nodes().Get(e.waitContext(), NodeName, metav1.GetOptions{})
	e.Must(err)
	return node
}

// Events lists the events about a pod so far.
func (e *Env) Events(pod *v1.Pod) []v1.Event {
	e.t.Helper()
	list, err := e.Admin.CoreV1().Events(pod.Namespace).List(e.waitContext(), metav1.ListOptions{FieldSelector: "involvedObject.uid=" + string(pod.UID)})
	e.Must(err)
	return list.Items
}
