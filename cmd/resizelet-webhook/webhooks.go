package main

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/pflag"
	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	authorizationclient "k8s.io/client-go/kubernetes/typed/authorization/v1"
	"k8s.io/client-go/rest"

	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/autosize"
	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/downscale"
	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/keep"
	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/quota"
	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/selfsigned"
	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/server"
)

// webhook is one that can be installed alone. One that is not served is never
// built, so it watches nothing and needs no rights.
type webhook struct {
	name, path string
	// configuration is the kind that registers it.
	configuration schema.GroupVersionResource
	// right is one that only this webhook's RBAC grants.
	right authorizationv1.ResourceAttributes
	// options are the webhook's own flags.
	options interface {
		AddFlags(*pflag.FlagSet)
		New(server.Environment) (server.Hook, error)
	}
}

// leaver is the options of a webhook that writes to objects that are not its own.
type leaver interface {
	// CleanUp removes what the webhook has left, once no replica runs.
	CleanUp(context.Context, server.Environment) error
}

func allWebhooks() []webhook {
	return []webhook{
		{
			name: "quota", path: quota.Path, options: &quota.Options{}, configuration: selfsigned.Validating,
			right: authorizationv1.ResourceAttributes{Verb: "watch", Group: "scheduling.run.ai", Resource: "queues"},
		},
		{
			name: "downscale", path: "/downscale", options: &downscale.Options{}, configuration: selfsigned.Validating,
			right: authorizationv1.ResourceAttributes{Verb: "patch", Resource: "pods"},
		},
		{
			name: "autosize", path: "/autosize", options: &autosize.Options{}, configuration: selfsigned.Mutating,
			right: authorizationv1.ResourceAttributes{Verb: "update", Group: "resizelet.io", Resource: "autosizers", Subresource: "status"},
		},
		{
			name: "keep", path: "/keep", options: keep.Options{}, configuration: selfsigned.Mutating,
			right: authorizationv1.ResourceAttributes{Verb: "get", Group: "apps", Resource: "daemonsets"},
		},
	}
}

func named(webhooks []webhook, names []string) ([]webhook, error) {
	var known []string
	for _, h := range webhooks {
		known = append(known, h.name)
	}
	for _, name := range names {
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("--serve: %q is not one of %q", name, known)
		}
	}
	return slices.DeleteFunc(webhooks, func(h webhook) bool { return !slices.Contains(names, h.name) }), nil
}

// permitted keeps the webhooks whose RBAC is installed.
func permitted(ctx context.Context, webhooks []webhook, api *rest.Config) (kept []webhook, err error) {
	client, err := authorizationclient.NewForConfig(api)
	if err != nil {
		return nil, err
	}
	for _, h := range webhooks {
		review, err := client.SelfSubjectAccessReviews().Create(ctx, &authorizationv1.SelfSubjectAccessReview{
			Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &h.right},
		}, metav1.CreateOptions{})
		if err != nil {
			return nil, fmt.Errorf("ask the apiserver which webhooks may be served, since --serve is not given: %w", err)
		}
		if review.Status.Allowed {
			kept = append(kept, h)
		}
	}
	if len(kept) == 0 {
		return nil, errors.New("this identity has the rights of no webhook: install the RBAC of one, or name it with --serve")
	}
	return kept, nil
}
