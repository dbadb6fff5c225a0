package autosize

import (
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/autosize/decide"
	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/server"
)

// CleanUp removes the Lease and the pods' annotations. With those, nodes would go on
// braking containers for a raise that never comes.
func (*Options) CleanUp(ctx context.Context, env server.Environment) error {
	api, err := newClients(env.API)
	if err != nil {
		return fmt.Errorf("make the API clients: %w", err)
	}
	if err = api.leases.Leases(env.Namespace).Delete(ctx, component, metav1.DeleteOptions{}); apierrors.IsNotFound(err) {
		err = nil
	}
	return errors.Join(err, env.EachPod(ctx, func(pod *metav1.ObjectMeta) error {
		for key := range (decide.Annotations{}).ByKey() {
			if metav1.HasAnnotation(*pod, key) {
				patch := annotationsPatch(&decide.Write{Pod: &decide.Pod{UID: pod.UID}})
				_, err := api.core.Pods(pod.Namespace).Patch(ctx, pod.Name, types.MergePatchType, patch, metav1.PatchOptions{FieldManager: component}, "status")
				return err
			}
		}
		return nil
	}))
}
