package nodeapi

import (
	"context"
	"crypto/sha256"
	"crypto/x509"
	"encoding/asn1"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"time"

	authnv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	kubeletconfig "k8s.io/kubelet/config/v1beta1"
	"k8s.io/utils/ptr"

	"github.com/resizelet/resizelet/actors/certfile"
)

type TokenReviewer interface {
	Create(context.Context, *authnv1.TokenReview, metav1.CreateOptions) (*authnv1.TokenReview, error)
}

const groupAuthenticated = "system:authenticated"

// uidAttribute is where Kubernetes puts a user's UID in a certificate's subject.
var uidAttribute = asn1.ObjectIdentifier{1, 3, 6, 1, 4, 1, 57683, 2}

// authenticator says who a request is from.
type authenticator struct {
	clientCAs *certfile.CABundle // nil if certificates are not accepted
	tokens    TokenReviewer      // nil if tokens are not
	tokenTTL  time.Duration
	reviews   *reviewCache[authnv1.TokenReviewStatus]
	anonymous bool
}

func newAuthenticator(config kubeletconfig.KubeletAuthentication, tokens TokenReviewer, log *slog.Logger) (*authenticator, error) {
	a := &authenticator{
		tokenTTL:  config.Webhook.CacheTTL.Duration,
		reviews:   newReviewCache[authnv1.TokenReviewStatus](),
		anonymous: ptr.Deref(config.Anonymous.Enabled, false),
	}
	if ptr.Deref(config.Webhook.Enabled, true) {
		if tokens == nil {
			return nil, errors.New("authentication.webhook needs a connection to the apiserver")
		}
		a.tokens = tokens
	}
	if file := config.X509.ClientCAFile; file != "" {
		var err error
		if a.clientCAs, err = certfile.OpenCABundle(file, log); err != nil {
			return nil, fmt.Errorf("authentication.x509.clientCAFile: %w", err)
		}
	}
	return a, nil
}

// identify tries the certificate and then the token. Credentials that are
// offered and fail are an error even where anonymous requests are let in.
func (a *authenticator) identify(r *http.Request) (authnv1.UserInfo, error) {
	var failures []error
	if a.clientCAs != nil && r.TLS != nil && len(r.TLS.PeerCertificates) > 0 {
		user, err := a.byCertificate(r.TLS.PeerCertificates)
		if err == nil {
			return user, nil
		}
		failures = append(failures, fmt.Errorf("client certificate: %w", err))
	}
	if words := strings.Fields(r.Header.Get("Authorization")); a.tokens != nil && len(words) == 2 && strings.EqualFold(words[0], "Bearer") {
		for _, audience := range audiences(r) {
			user, err := a.byToken(r.Context(), words[1], audience)
			if err == nil {
				return user, nil
			}
			failures = append(failures, fmt.Errorf("bearer token: %w", err))
		}
	}
	switch {
	case len(failures) > 0:
		return authnv1.UserInfo{}, errors.Join(failures...)
	case !a.anonymous:
		return authnv1.UserInfo{}, errors.New("no credentials")
	}
	return authnv1.UserInfo{Username: "system:anonymous", Groups: []string{"system:unauthenticated"}}, nil
}

func (a *authenticator) byCertificate(chain []*x509.Certificate) (authnv1.UserInfo, error) {
	if err := certfile.VerifyClient(chain, a.clientCAs); err != nil {
		return authnv1.UserInfo{}, err
	}
	leaf := chain[0]
	if leaf.Subject.CommonName == "" {
		return authnv1.UserInfo{}, errors.New("the subject has no common name")
	}
	user := authnv1.UserInfo{
		Username: leaf.Subject.CommonName,
		Groups:   withAuthenticated(leaf.Subject.Organization),
		Extra: map[string]authnv1.ExtraValue{
			"authentication.kubernetes.io/credential-id": {fmt.Sprintf("X509SHA256=%x", sha256.Sum256(leaf.Raw))},
		},
	}
	for _, name := range leaf.Subject.Names {
		if uid, ok := name.Value.(string); ok && name.Type.Equal(uidAttribute) {
			user.UID = uid
		}
	}
	return user, nil
}

func (a *authenticator) byToken(ctx context.Context, token, audience string) (authnv1.UserInfo, error) {
	result, err := a.reviews.get(ctx, []byte(audience+" "+token), func(ctx context.Context) (authnv1.TokenReviewStatus, time.Duration, error) {
		spec := authnv1.TokenReviewSpec{Token: token}
		if audience != "" {
			spec.Audiences = []string{audience}
		}
		review, err := a.tokens.Create(ctx, &authnv1.TokenReview{Spec: spec}, metav1.CreateOptions{})
		if err != nil {
			return authnv1.TokenReviewStatus{}, 0, err
		}
		return review.Status, a.tokenTTL, nil
	})
	switch {
	case err != nil:
		return authnv1.UserInfo{}, fmt.Errorf("ask the apiserver: %w", err)
	case !result.Authenticated:
		return authnv1.UserInfo{}, errors.New("the apiserver does not accept it")
	}
	result.User.Groups = withAuthenticated(result.User.Groups)
	return result.User, nil
}

func withAuthenticated(groups []string) []string {
	if slices.Contains(groups, groupAuthenticated) || slices.Contains(groups, "system:unauthenticated") {
		return groups
	}
	return slices.Concat(groups, []string{groupAuthenticated})
}

type callerKey struct{}

func withCaller(r *http.Request, caller authnv1.UserInfo) *http.Request {
	return r.WithContext(context.WithValue(r.Context(), callerKey{}, caller))
}

// callerOf panics, and so refuses, if the request was never authenticated.
func callerOf(r *http.Request) authnv1.UserInfo {
	return r.Context().Value(callerKey{}).(authnv1.UserInfo)
}
