package keep

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
)

// workload is what Deployments, ReplicaSets, StatefulSets, DaemonSets and Jobs have in common.
type workload struct {
	Meta metav1.ObjectMeta `json:"metadata"`
	Spec struct {
		Template v1.PodTemplateSpec `json:"template"`
	} `json:"spec"`
}

type owners struct{ apps, batch rest.Interface }

// of returns the workload that keeps a pod's size, or nil. A ReplicaSet never counts:
// it gets copies of its Deployment's annotations, and keeps them when those are removed.
func (o owners) of(ctx context.Context, namespace string, pod *metav1.ObjectMeta) (*workload, error) {
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner != nil && owner.Kind == "ReplicaSet" {
		set, err := o.get(ctx, namespace, owner)
		if set == nil {
			return nil, err
		}
		owner = metav1.GetControllerOfNoCopy(&set.Meta)
	}
	if owner == nil {
		return nil, nil
	}
	return o.get(ctx, namespace, owner)
}

// get returns nil for an owner that is gone, or of another kind.
func (o owners) get(ctx context.Context, namespace string, owner *metav1.OwnerReference) (*workload, error) {
	api := o.apps
	switch owner.APIVersion + " " + owner.Kind {
	case "apps/v1 Deployment", "apps/v1 ReplicaSet", "apps/v1 StatefulSet", "apps/v1 DaemonSet":
	case "batch/v1 Job":
		api = o.batch
	default:
		return nil, nil
	}
	var w workload
	body, err := api.Get().Namespace(namespace).Resource(strings.ToLower(owner.Kind)+"s").Name(owner.Name).SetHeader("Accept", "application/json").DoRaw(ctx)
	if err == nil {
		err = json.Unmarshal(body, &w)
	}
	switch {
	case err != nil && !apierrors.IsNotFound(err):
		return nil, fmt.Errorf("read the %s %s: %w", owner.Kind, owner.Name, err)
	case w.Meta.UID != owner.UID:
		return nil, nil
	}
	return &w, nil
}
