package node_test

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/test/cluster"
)

// The mirror annotation is anyone's to set, on a pod in a namespace of their own.
func TestFalseMirrorPodTakesNoStatus(t *testing.T) {
	t.Parallel()
	e, other := cluster.New(t), cluster.New(t)
	m := newManifest(t, e)
	probed := func(spec *v1.PodSpec) {
		spec.Containers[0].ReadinessProbe = &v1.Probe{
			ProbeHandler: v1.ProbeHandler{Exec: &v1.ExecAction{Command: []string{"test", "!", "-e", "/data/unready"}}}, PeriodSeconds: 1, TimeoutSeconds: 30,
		}
	}
	ordinary := hostPod("ordinary", "")
	mountHost(&ordinary.Spec, m.data, "/data")
	probed(&ordinary.Spec)
	m.write(cluster.Idle, probed)
	ordinary = e.Run(ordinary)
	mirror := m.awaitMirror("")

	var impostors []*v1.Pod
	for _, victim := range []*v1.Pod{ordinary, shown(mirror)} {
		impostor := hostPod(victim.Name, "")
		impostor.Annotations = map[string]string{
			v1.MirrorPodAnnotationKey: string(victim.UID), "kubernetes.io/config.hash": string(victim.UID), "kubernetes.io/config.source": "file",
		}
		impostor.Finalizers = []string{"resizelet.test/stay"}
		impostor = other.Create(impostor)
		t.Cleanup(func() { other.Kubectl("patch", "pod", impostor.Name, "-p", `{"metadata": {"finalizers": null}}`) })
		impostors = append(impostors, other.Wait(impostor, "the node to delete it", func(p *v1.Pod) bool { return p.DeletionTimestamp != nil }))
	}

	e.Must(os.WriteFile(filepath.Join(m.data, "unready"), nil, 0o600))
	for _, victim := range []*v1.Pod{ordinary, mirror} {
		e.Wait(victim, "it to be unready", func(p *v1.Pod) bool { return cluster.Condition(p, v1.PodReady).Status == v1.ConditionFalse })
	}
	for _, impostor := range impostors {
		equal(t, impostor.Name+"'s containers", other.Get(impostor).Status.ContainerStatuses, nil)
		equal(t, impostor.Name+"'s sandboxes", len(other.Sandboxes(impostor)), 0)
	}
}

// The daemon takes a sandbox with these annotations for a static pod's.
func TestPodCannotCallItselfStaticLater(t *testing.T) {
	t.Parallel()
	e := cluster.New(t)
	pod := hostPod("web", "")
	pod.Spec.Volumes = []v1.Volume{{Name: "late", VolumeSource: v1.VolumeSource{
		ConfigMap: &v1.ConfigMapVolumeSource{LocalObjectReference: v1.LocalObjectReference{Name: "late"}},
	}}}
	pod.Spec.Containers[0].VolumeMounts = []v1.VolumeMount{{Name: "late", MountPath: "/late"}}
	pod = e.Create(pod)
	claim := fmt.Appendf(nil, `{"metadata": {"annotations": {"kubernetes.io/config.source": "file", "kubernetes.io/config.hash": %q}}}`, pod.UID)
	_, err := e.Pods.Patch(e.Ctx, pod.Name, types.MergePatchType, claim, metav1.PatchOptions{})
	e.Must(err)
	e.Kubectl("create", "configmap", "late")
	equal(t, "the sandbox's source", e.Sandboxes(e.WaitReady(pod))[0].GetAnnotations()["kubernetes.io/config.source"], "api")

	// Nor can it become a mirror pod, which the node would stop following.
	mirror := fmt.Appendf(nil, `{"metadata": {"annotations": {%q: "other"}}}`, v1.MirrorPodAnnotationKey)
	for _, subresource := range [][]string{nil, {"status"}} {
		if _, err := e.Pods.Patch(e.Ctx, pod.Name, types.MergePatchType, mirror, metav1.PatchOptions{}, subresource...); !apierrors.IsInvalid(err) {
			t.Errorf("a patch of %q is answered with %v", subresource, err)
		}
	}
}

func TestMirrorPodStaysUntilItsPodHasStopped(t *testing.T) {
	t.Parallel()
	e := cluster.New(t)
	m, later := newManifest(t, e), newManifest(t, cluster.New(t))
	// slow stops only once it is released.
	slow := func(name string) {
		m.write(fmt.Sprintf("trap 'echo stopping; until test -e /data/%s; do sleep 0.1; done; exit 0' TERM; echo up; sleep 2147483647 & wait", name),
			func(spec *v1.PodSpec) { spec.TerminationGracePeriodSeconds = new(int64(600)) })
	}
	var mirror, marker v1.Pod
	stays := func(name string, change func()) {
		mirror = *m.awaitMirror(mirror.UID)
		release := func() { e.Must(os.WriteFile(filepath.Join(m.data, name), nil, 0o600)) }
		defer release()
		e.WaitLog(shown(&mirror), "main", "up")
		change()
		e.WaitLog(shown(&mirror), "main", "stopping")
		later.write(cluster.Idle + " # " + name) // once this shows, the node has dealt with the change before it
		marker = *later.awaitMirror(marker.UID)
		equal(t, "the mirror pod after "+name, e.Get(&mirror).UID, mirror.UID)
	}
	slow("edit")
	stays("edit", func() { slow("removal") })
	stays("removal", func() { e.Must(os.Remove(m.path)) })
	e.WaitGone(&mirror)
}
