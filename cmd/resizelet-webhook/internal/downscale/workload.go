package downscale

import (
	"context"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/resizelet/resizelet/actors/core/api/costapi"
)

// workload is a stored ReplicaSet, and how its owner wants its pods ranked. It is
// read afresh for each scale-down: a cache could lack the names that came with
// it, or the marks that another replica has just made.
type workload struct {
	set    *appsv1.ReplicaSet
	names  []string
	picker string
	probed bool
}

func (w workload) wantsSteering() bool { return len(w.names) > 0 || w.picker != "" || w.probed }

// load returns no ReplicaSet if the request is not about the stored version. The
// apiserver cannot store such a change, and will bring it again if it still stands.
func (h *hook) load(ctx context.Context, r request) (w workload, err error) {
	set, err := h.apps.ReplicaSets(r.old.Namespace).Get(ctx, r.old.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		return w, nil
	case err != nil:
		return w, fmt.Errorf("read the ReplicaSet: %w", err)
	case set.UID != r.old.UID || set.ResourceVersion != r.old.ResourceVersion || replicasOf(set) != r.from:
		return w, nil
	}
	w = workload{set: set, probed: costapi.HasProbe(set.Spec.Template.Annotations, &set.Spec.Template.Spec)}
	owner := deploymentOf(&set.ObjectMeta)
	if owner == nil {
		w.names, w.picker = namedByUpdate(set, r.updated), set.Annotations[pickerAnnotation]
		return w, nil
	}
	// The ReplicaSet's copies of these annotations outlive the Deployment's.
	d, err := h.apps.Deployments(set.Namespace).Get(ctx, owner.Name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
	case err != nil:
		return w, fmt.Errorf("read the Deployment: %w", err)
	case d.UID == owner.UID:
		w.names, w.picker = namedByDeployment(d, set), d.Annotations[pickerAnnotation]
	}
	return w, nil
}

func deploymentOf(set *metav1.ObjectMeta) *metav1.OwnerReference {
	if owner := metav1.GetControllerOfNoCopy(set); owner != nil && owner.Kind == "Deployment" && owner.APIVersion == "apps/v1" {
		return owner
	}
	return nil
}

func (h *hook) activePods(ctx context.Context, set *appsv1.ReplicaSet) (active []*v1.Pod, err error) {
	selector, err := metav1.LabelSelectorAsSelector(set.Spec.Selector)
	if err != nil {
		return nil, fmt.Errorf("read the ReplicaSet's selector: %w", err)
	}
	list, err := h.core.Pods(set.Namespace).List(ctx, metav1.ListOptions{LabelSelector: selector.String()})
	if err != nil {
		return nil, fmt.Errorf("list the pods: %w", err)
	}
	for i := range list.Items {
		if pod := &list.Items[i]; isActive(pod) && metav1.IsControlledBy(pod, set) {
			active = append(active, pod)
		}
	}
	return active, nil
}
