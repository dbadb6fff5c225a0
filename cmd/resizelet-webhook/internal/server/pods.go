package server

import (
	"context"
	"errors"
	"fmt"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/tools/pager"
)

// EachPod calls edit for every pod of the cluster. A failure stops no other pod's
// edit, and a pod that has gone is no failure.
func (env Environment) EachPod(ctx context.Context, edit func(*metav1.ObjectMeta) error) error {
	client, err := metadata.NewForConfig(env.API)
	if err != nil {
		return fmt.Errorf("make the API client: %w", err)
	}
	var errs []error
	err = pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return client.Resource(v1.SchemeGroupVersion.WithResource("pods")).List(ctx, options)
	}).EachListItem(ctx, metav1.ListOptions{}, func(object runtime.Object) error {
		pod := &object.(*metav1.PartialObjectMetadata).ObjectMeta
		if err := edit(pod); err != nil && !apierrors.IsNotFound(err) {
			errs = append(errs, fmt.Errorf("edit the pod %s/%s: %w", pod.Namespace, pod.Name, err))
		}
		return nil
	})
	return errors.Join(append(errs, err)...)
}
