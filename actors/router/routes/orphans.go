package routes

import (
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/resizelet/resizelet/actors/core/podutil"
	"github.com/resizelet/resizelet/actors/pod/plan"
	"github.com/resizelet/resizelet/cri/podspec"
)

// RuntimePods is one list of the runtime, by pod.
type RuntimePods map[types.UID]*runtimePod

type runtimePod struct {
	owner      podspec.Owner
	running    []string // the IDs of its ready sandboxes and running containers
	containers []*runtimeapi.Container
}

// ByPod groups all the runtime's sandboxes and its running containers.
func ByPod(sandboxes []*runtimeapi.PodSandbox, running []*runtimeapi.Container) RuntimePods {
	found := RuntimePods{}
	of := func(labels map[string]string) *runtimePod {
		owner := podspec.OwnerOf(labels)
		if found[owner.UID] == nil {
			found[owner.UID] = &runtimePod{owner: owner}
		}
		return found[owner.UID]
	}
	for _, s := range sandboxes {
		if p := of(s.GetLabels()); s.GetState() == runtimeapi.PodSandboxState_SANDBOX_READY {
			p.running = append(p.running, s.GetId())
		}
	}
	for _, c := range running {
		p := of(c.GetLabels())
		p.running, p.containers = append(p.running, c.GetId()), append(p.containers, c)
	}
	delete(found, "") // what no node agent made is not this one's to touch
	return found
}

// Relisted wakes the pods whose view of the runtime differs from the list.
func (t *Table[A]) Relisted(found RuntimePods) {
	for _, uid := range sortedUIDs(t.routes) {
		var running []string
		if p := found[uid]; p != nil {
			running = p.running
		}
		if cached, ok := t.opts.PodCache.ByUID(uid); !ok || !cached.IsRunning(running) {
			t.routes[uid].actor.Relisted(running)
		}
	}
}

// KillOrphans starts an actor to remove each pod that only the runtime has. The list
// must have begun after the table was Synced.
func (t *Table[A]) KillOrphans(found RuntimePods) {
	for _, uid := range sortedUIDs(found) {
		if p := found[uid]; t.routes[uid] == nil && t.api[uid] == nil && t.static[uid] == nil {
			t.opts.Log.Info("Removing a pod that is in the runtime but not in the API", "pod", p.owner.Namespace+"/"+p.owner.Name, "uid", uid)
			t.start(plan.Origin{Desired: plan.Desired{Pod: p.spec(), Source: plan.Removed}})
		}
	}
}

// spec makes up as much of a spec as it takes to stop an orphan properly, from the
// annotations on its containers.
func (p *runtimePod) spec() *v1.Pod {
	pod := &v1.Pod{ObjectMeta: metav1.ObjectMeta{UID: p.owner.UID, Namespace: p.owner.Namespace, Name: p.owner.Name}}
	for _, c := range p.containers {
		notes := podspec.Annotations(c.GetAnnotations())
		if podutil.FindContainer(pod, c.GetMetadata().GetName()) != nil {
			continue
		}
		pod.Spec.Containers = append(pod.Spec.Containers, v1.Container{
			Name: c.GetMetadata().GetName(), Ports: notes.Ports(), Lifecycle: &v1.Lifecycle{PreStop: notes.PreStop()},
		})
		if grace, ok := notes.Grace(); ok {
			pod.Spec.TerminationGracePeriodSeconds = new(int64(grace / time.Second))
		}
	}
	return pod
}
