package downscale

import (
	"context"
	"fmt"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/server"
)

// CleanUp takes off the marks that no replica is left to sweep.
func (*Options) CleanUp(ctx context.Context, env server.Environment) error {
	core, err := coreclient.NewForConfig(env.API)
	if err != nil {
		return fmt.Errorf("make the API client: %w", err)
	}
	return env.EachPod(ctx, func(pod *metav1.ObjectMeta) (err error) {
		if isMarked(pod) {
			_, err = unmark(pod).Apply(ctx, core.Pods(pod.Namespace), &v1.Pod{ObjectMeta: *pod})
		}
		return err
	})
}
