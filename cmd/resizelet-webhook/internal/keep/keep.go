// Package keep starts a workload's new pods at the size that the workload keeps, and
// drops a kept size when the template's is edited. It holds no state: each review reads
// the workload, so the pod made right after `kubectl resize --keep` has the size.
package keep

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"

	"github.com/spf13/pflag"
	admissionv1 "k8s.io/api/admission/v1"
	v1 "k8s.io/api/core/v1"
	appsclient "k8s.io/client-go/kubernetes/typed/apps/v1"
	batchclient "k8s.io/client-go/kubernetes/typed/batch/v1"

	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/server"
)

// Options is empty: the webhook has no flags.
type Options struct{}

func (Options) AddFlags(*pflag.FlagSet) {}

// New returns the webhook.
func (Options) New(env server.Environment) (server.Hook, error) {
	apps, appsErr := appsclient.NewForConfig(env.API)
	batch, batchErr := batchclient.NewForConfig(env.API)
	if err := cmp.Or(appsErr, batchErr); err != nil {
		return nil, fmt.Errorf("make the API clients: %w", err)
	}
	return &hook{owners{apps.RESTClient(), batch.RESTClient()}, env.Log}, nil
}

type hook struct {
	owners owners
	log    *slog.Logger
}

func (*hook) Run(ctx context.Context) error {
	<-ctx.Done()
	return nil
}

func (*hook) Ready() error { return nil }

// Review takes a new pod, or a workload that has the annotation.
func (h *hook) Review(ctx context.Context, request *admissionv1.AdmissionRequest) (*admissionv1.AdmissionResponse, error) {
	switch {
	case request.SubResource != "":
	case request.Resource.Resource != "pods":
		return reviewWorkload(request)
	case request.Operation == admissionv1.Create:
		var pod v1.Pod
		if err := json.Unmarshal(request.Object.Raw, &pod); err != nil {
			return nil, fmt.Errorf("decode object: %w", err)
		}
		patch, err := h.firstSize(ctx, request.Namespace, &pod)
		if err != nil {
			h.log.Warn("A pod starts at its template's size", "pod", request.Namespace+"/"+cmp.Or(pod.Name, pod.GenerateName), "err", err)
			return server.Allow("resizelet: the pod starts at its template's size: " + err.Error()), nil
		}
		return server.Mutate(patch), nil
	}
	return server.Allow(), nil
}

func (h *hook) firstSize(ctx context.Context, namespace string, pod *v1.Pod) (server.Patch, error) {
	w, err := h.owners.of(ctx, namespace, &pod.ObjectMeta)
	if w == nil {
		return nil, err
	}
	return resize(pod, w)
}
