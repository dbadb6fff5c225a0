package objects

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	defaultTokenSeconds = 3600
	// longestTokenUse has even a long-lived token replaced daily.
	longestTokenUse = 24 * time.Hour
)

// Token is a service account token that is bound to a pod.
type Token struct {
	Value string
	Due   time.Time // when to replace it: at 80% of its life, or after a day
	// Expires is zero for a token that was in use before the daemon started.
	Expires time.Time
}

type tokenKey struct {
	audience string
	seconds  int64
}

// Token returns a token for one of the pod's projections that is not due yet.
// inUse is the one that the pod has, if any: while that is fresh it is the
// answer, so a restarted daemon asks for nothing.
func (c *Cache) Token(ctx context.Context, pod *v1.Pod, p *v1.ServiceAccountTokenProjection, inUse string) (Token, error) {
	key := tokenKey{p.Audience, defaultTokenSeconds}
	if p.ExpirationSeconds != nil {
		key.seconds = *p.ExpirationSeconds
	}
	var token Token
	c.mu.Lock()
	h := c.pods[pod.UID]
	if h != nil {
		token = h.tokens[key]
	}
	c.mu.Unlock()
	if token.Value == "" {
		token = Token{Value: inUse, Due: dueByClaims(inUse, key.seconds)}
	}
	if time.Now().Before(token.Due) {
		return token, nil
	}
	token, err := c.requestToken(ctx, pod, key)
	if err == nil && h != nil {
		c.mu.Lock()
		h.tokens[key] = token
		c.mu.Unlock()
	}
	return token, err
}

func (c *Cache) requestToken(ctx context.Context, pod *v1.Pod, key tokenKey) (Token, error) {
	tokenRequest := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{
		ExpirationSeconds: &key.seconds,
		BoundObjectRef:    &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID},
	}}
	if key.audience != "" {
		tokenRequest.Spec.Audiences = []string{key.audience}
	}
	account := cmp.Or(pod.Spec.ServiceAccountName, "default")
	// The apiserver's admission looks the pod up in a cache that lags too.
	lagging := func(err error) bool { return apierrors.IsForbidden(err) || apierrors.IsNotFound(err) }
	answer, err := request(ctx, lagging, func(ctx context.Context) (*authenticationv1.TokenRequest, error) {
		return c.opts.API.ServiceAccounts(pod.Namespace).CreateToken(ctx, account, tokenRequest, metav1.CreateOptions{})
	})
	if err != nil {
		return Token{}, fmt.Errorf("requesting a token for service account %q: %w", account, err)
	}
	// Counted from now on the node's clock, which need not agree with the apiserver's.
	granted := key.seconds
	if answer.Spec.ExpirationSeconds != nil {
		granted = *answer.Spec.ExpirationSeconds
	}
	return Token{Value: answer.Status.Token, Due: due(time.Now(), granted), Expires: answer.Status.ExpirationTimestamp.Time}, nil
}

// dueByClaims reads a token's life from its claims, and is zero if it cannot. The
// apiserver may sign a token for a year that was asked for an hour, to spare old
// clients: such a token is still replaced within the hour.
func dueByClaims(token string, askedSeconds int64) time.Time {
	parts := strings.Split(token, ".")
	if len(parts) != 3 {
		return time.Time{}
	}
	var claims struct {
		Issued  int64 `json:"iat"`
		Expires int64 `json:"exp"`
	}
	payload, err := base64.RawURLEncoding.DecodeString(parts[1])
	if err != nil || json.Unmarshal(payload, &claims) != nil || claims.Expires <= claims.Issued {
		return time.Time{}
	}
	issued := time.Unix(claims.Issued, 0)
	if time.Until(issued) > time.Minute {
		return time.Time{} // the node's clock is behind, and says nothing of the token's age
	}
	return due(issued, min(claims.Expires-claims.Issued, askedSeconds))
}

func due(issued time.Time, lifeSeconds int64) time.Time {
	return issued.Add(min(time.Duration(lifeSeconds)*time.Second/5*4, longestTokenUse))
}
