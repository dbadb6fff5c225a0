package decide

import (
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Ref names an object in a pod's namespace. It has no group, since the targetRef of a VPA
// need not have one.
type Ref struct{ Kind, Name string }

const replicaSet, job = "ReplicaSet", "Job"

func (r Ref) String() string { return r.Kind + "/" + r.Name }

// ControllerOf is the zero Ref for an object that has no controller.
func ControllerOf(object metav1.Object) Ref {
	if owner := metav1.GetControllerOfNoCopy(object); owner != nil {
		return Ref{owner.Kind, owner.Name}
	}
	return Ref{}
}

// ownersOf lists the pod's controller, that one's, and so on.
func (n *namespace) ownersOf(pod *Pod) (owners []Ref) {
	for ref := pod.controller; ref != (Ref{}) && !slices.Contains(owners, ref); {
		owners = append(owners, ref)
		next, known := n.owners[ref]
		if !known && len(owners) == 1 {
			next = pod.likelyOwner()
		}
		ref = next
	}
	return owners
}

// likelyOwner reads from its name what controls a pod's controller. A new ReplicaSet's
// or Job's pods can arrive before the watch has shown it.
func (p *Pod) likelyOwner() Ref {
	i := strings.LastIndexByte(p.controller.Name, '-')
	if i < 1 {
		return Ref{}
	}
	name, suffix := p.controller.Name[:i], p.controller.Name[i+1:]
	switch {
	case p.controller.Kind == replicaSet && suffix == p.labels[appsv1.DefaultDeploymentUniqueLabelKey]:
		return Ref{"Deployment", name}
	case p.controller.Kind == job && len(suffix) == 8 && strings.Trim(suffix, "0123456789") == "": // minutes since 1970
		return Ref{"CronJob", name}
	}
	return Ref{}
}

// workloadOf names the pods that share a history: those of one controller, through all
// its rollouts or runs. Pods and Jobs that are made by hand share one.
func workloadOf(owners []Ref) string {
	if len(owners) > 0 && (owners[0].Kind == job || owners[0].Kind == replicaSet && len(owners) > 1) {
		owners = owners[1:]
	}
	if len(owners) == 0 {
		return ""
	}
	return owners[0].String()
}
