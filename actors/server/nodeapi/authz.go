package nodeapi

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	authnv1 "k8s.io/api/authentication/v1"
	authzv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubeletconfig "k8s.io/kubelet/config/v1beta1"
)

type AccessReviewer interface {
	Create(context.Context, *authzv1.SubjectAccessReview, metav1.CreateOptions) (*authzv1.SubjectAccessReview, error)
}

// authorizer says whether a caller may use a route.
type authorizer struct {
	config  kubeletconfig.KubeletAuthorization
	node    string
	access  AccessReviewer
	reviews *reviewCache[bool]
}

func newAuthorizer(config kubeletconfig.KubeletAuthorization, node string, access AccessReviewer) (*authorizer, error) {
	switch config.Mode {
	case kubeletconfig.KubeletAuthorizationModeAlwaysAllow:
	case kubeletconfig.KubeletAuthorizationModeWebhook:
		if access == nil {
			return nil, errors.New("authorization.mode Webhook needs a connection to the apiserver")
		}
	default:
		return nil, fmt.Errorf("authorization.mode: %q is neither Webhook nor AlwaysAllow", config.Mode)
	}
	return &authorizer{config: config, node: node, access: access, reviews: newReviewCache[bool]()}, nil
}

// check returns nil if the caller has the verb on any of the subresources.
func (a *authorizer) check(ctx context.Context, caller authnv1.UserInfo, verb verb, subresources []string) error {
	if a.config.Mode == kubeletconfig.KubeletAuthorizationModeAlwaysAllow {
		return nil
	}
	var failure error
	for _, subresource := range subresources {
		allowed, err := a.ask(ctx, caller, verb, subresource)
		if err != nil {
			failure = err
		} else if allowed {
			return nil
		}
	}
	request := fmt.Sprintf("(user=%s, verb=%s, resource=nodes, subresource(s)=%v)", caller.Username, verb, subresources)
	if failure != nil {
		return fmt.Errorf("cannot ask the apiserver for authorization %s: %w", request, failure)
	}
	return statusErrorf(http.StatusForbidden, "Forbidden %s", request)
}

func (a *authorizer) ask(ctx context.Context, caller authnv1.UserInfo, verb verb, subresource string) (bool, error) {
	spec := authzv1.SubjectAccessReviewSpec{
		User: caller.Username, UID: caller.UID, Groups: caller.Groups, Extra: map[string]authzv1.ExtraValue{},
		ResourceAttributes: &authzv1.ResourceAttributes{
			Verb: string(verb), Version: "v1", Resource: "nodes", Subresource: subresource, Name: a.node,
		},
	}
	for key, values := range caller.Extra {
		spec.Extra[key] = authzv1.ExtraValue(values)
	}
	question, err := spec.Marshal() // sorts map keys, so equal questions have equal bytes
	if err != nil {
		return false, err
	}
	return a.reviews.get(ctx, question, func(ctx context.Context) (bool, time.Duration, error) {
		review, err := a.access.Create(ctx, &authzv1.SubjectAccessReview{Spec: spec}, metav1.CreateOptions{})
		switch {
		case err != nil:
			return false, 0, err
		case review.Status.Allowed && !review.Status.Denied:
			return true, a.config.Webhook.CacheAuthorizedTTL.Duration, nil
		}
		return false, a.config.Webhook.CacheUnauthorizedTTL.Duration, nil
	})
}
