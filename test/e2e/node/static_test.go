package node_test

import (
	"os"
	"path/filepath"
	"testing"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"sigs.k8s.io/yaml"

	"github.com/resizelet/resizelet/test/cluster"
)

// manifest is the file of a test's static pod.
type manifest struct {
	e    *cluster.Env
	path string
	data string // the folder that the pod has as /data
	// mirror has only the name of the mirror pod.
	mirror *v1.Pod
}

func newManifest(t *testing.T, e *cluster.Env) manifest {
	m := manifest{e, filepath.Join(manifests, e.Namespace+".yaml"), e.TempDir(), cluster.Pod("web-" + cluster.NodeName)}
	e.Must(os.MkdirAll(manifests, 0o755))
	t.Cleanup(func() { _ = os.Remove(m.path) }) // the test may have
	return m
}

func (m manifest) write(script string, edits ...func(*v1.PodSpec)) {
	pod := hostPod("web", "cpu=10m:")
	pod.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}
	pod.Namespace, pod.Spec.NodeName = m.e.Namespace, ""
	pod.Spec.TerminationGracePeriodSeconds = new(int64(30))
	pod.Spec.Containers[0].Command[2] = script
	mountHost(&pod.Spec, m.data, "/data")
	for _, edit := range edits {
		edit(&pod.Spec)
	}
	text, err := yaml.Marshal(pod)
	m.e.Must(err)
	hidden := filepath.Join(manifests, "."+m.e.Namespace)
	m.e.Must(os.WriteFile(hidden, text, 0o600))
	m.e.Must(os.Rename(hidden, m.path))
}

func (m manifest) awaitMirror(other types.UID) *v1.Pod {
	return m.e.Wait(m.mirror, "a Ready mirror pod", func(p *v1.Pod) bool {
		return p.UID != other && cluster.Condition(p, v1.PodReady).Status == v1.ConditionTrue
	})
}

// shown is the static pod behind a mirror pod, as the runtime knows it.
func shown(mirror *v1.Pod) *v1.Pod {
	pod := mirror.DeepCopy()
	pod.UID = types.UID(mirror.Annotations[v1.MirrorPodAnnotationKey])
	return pod
}

func containerID(pod *v1.Pod) string { return cluster.Status(pod, "main").ContainerID }

func TestStaticPod(t *testing.T) {
	t.Parallel()
	e := cluster.New(t)
	m := newManifest(t, e)
	m.write("trap 'sleep 2; echo closed >/data/last; exit 0' TERM; echo first; sleep 2147483647 & wait")
	first := m.awaitMirror("")
	equal(t, "source", first.Annotations["kubernetes.io/config.source"], "file")
	equal(t, "owner", first.OwnerReferences, []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: cluster.NodeName, UID: e.Node().UID, Controller: new(true)}})
	equal(t, "container", containerID(first), "containerd://"+e.Container(shown(first), "main").GetId())
	e.Eventually("kubectl logs", func() error {
		out, err := e.TryKubectl("logs", first.Name)
		return unless(out == "first\n", "it printed %q: %v", out, err)
	})

	e.Must(e.Pods.Delete(e.Ctx, first.Name, metav1.DeleteOptions{}))
	again := m.awaitMirror(first.UID)
	equal(t, "the container after its mirror was deleted", containerID(again), containerID(first))

	// Two versions of etcd must never have its data open at once.
	m.write("echo second after $(cat /data/last); " + cluster.Idle)
	second := m.awaitMirror(again.UID)
	equal(t, "what the new version found", e.WaitLog(shown(second), "main", "second"), "second after closed\n")

	e.Must(os.Remove(m.path))
	e.WaitGone(second)
	e.Eventually("the pod to stop", func() error {
		for _, c := range e.Containers(shown(second)) {
			if c.GetState() != runtimeapi.ContainerState_CONTAINER_EXITED {
				return unless(false, "its container is %s", c.GetState())
			}
		}
		return nil
	})
}

// On a control-plane node, static pods are what starts the apiserver.
func TestStaticPodNeedsNoAPIServer(t *testing.T) {
	e := cluster.New(t)
	m := newManifest(t, e)
	e.StopAgent()
	e.KillAPIServer()
	m.write(cluster.Idle)
	e.LaunchAgent(cluster.Settings{})
	var id string
	e.Eventually("the pod to run", func() error {
		list, err := e.CRI.ListContainers(e.Ctx, &runtimeapi.ListContainersRequest{Filter: &runtimeapi.ContainerFilter{
			State:         &runtimeapi.ContainerStateValue{State: runtimeapi.ContainerState_CONTAINER_RUNNING},
			LabelSelector: map[string]string{"io.kubernetes.pod.namespace": e.Namespace},
		}})
		for _, c := range list.GetContainers() {
			id = "containerd://" + c.GetId()
		}
		return unless(id != "", "it does not: %v", err)
	})
	e.KillAgent()
	e.LaunchAgent(cluster.Settings{})
	e.StartAPIServer()
	equal(t, "container", containerID(m.awaitMirror("")), id)
}
