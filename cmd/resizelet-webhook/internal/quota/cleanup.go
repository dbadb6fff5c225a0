package quota

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/server"
)

// CleanUp removes the Leases of reservations, which would last as long as their queues.
func (*Options) CleanUp(ctx context.Context, env server.Environment) error {
	api, err := newClients(env.API, env.Namespace)
	if err != nil {
		return fmt.Errorf("make the API clients: %w", err)
	}
	leases, err := api.leases.List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("list the reservations: %w", err)
	}
	for _, lease := range leases.Items {
		if !metav1.HasAnnotation(lease.ObjectMeta, ledgerAnnotation) {
			continue
		}
		if err := api.leases.Delete(ctx, lease.Name, metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
			return fmt.Errorf("remove the reservations: %w", err)
		}
	}
	return nil
}
