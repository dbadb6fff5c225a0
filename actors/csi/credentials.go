package csi

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// maxMessage bounds what is kept of a driver's error.
const maxMessage = 1 << 10

// secrets are read for each call and kept nowhere.
func (j *job) secrets(ctx context.Context, ref *v1.SecretReference) (map[string]string, error) {
	values := map[string]string{}
	if ref == nil {
		return values, nil
	}
	secret, err := j.opts.Objects.Secret(ctx, ref.Namespace, ref.Name)
	if err != nil {
		return nil, fmt.Errorf("reading Secret %s/%s: %w", ref.Namespace, ref.Name, err)
	}
	for key, value := range secret.Data {
		values[key] = string(value)
		j.sensitive.add(values[key])
	}
	return values, nil
}

// tokens returns the pod's tokens that the driver asks for, as JSON by their audience.
func (j *job) tokens(ctx context.Context) (string, error) {
	tokens := map[string]authenticationv1.TokenRequestStatus{}
	for _, r := range j.driver.TokenRequests {
		token, err := j.opts.Objects.Token(ctx, j.spec.Pod, &v1.ServiceAccountTokenProjection{Audience: r.Audience, ExpirationSeconds: r.ExpirationSeconds}, "")
		if err != nil {
			return "", err
		}
		tokens[r.Audience] = authenticationv1.TokenRequestStatus{Token: token.Value, ExpirationTimestamp: metav1.NewTime(token.Expires)}
		j.sensitive.add(token.Value)
	}
	text, err := json.Marshal(tokens)
	return string(text), err
}

// redactor has the secrets and tokens of one call, in the forms that a driver may quote.
type redactor []string

func (r *redactor) add(value string) {
	if value = strings.TrimSpace(value); value == "" {
		return
	}
	inJSON, _ := json.Marshal(value) // a string cannot fail
	*r = append(*r, value)
	for _, quoted := range []string{strconv.Quote(value), string(inJSON)} {
		*r = append(*r, quoted[1:len(quoted)-1])
	}
}

// redact tries the longest values first, as one may begin with another.
func (r *redactor) redact(message string) string {
	var pairs []string
	for _, value := range slices.SortedFunc(slices.Values(*r), func(a, b string) int { return cmp.Compare(len(b), len(a)) }) {
		pairs = append(pairs, value, "[redacted]")
	}
	message = strings.NewReplacer(pairs...).Replace(message)
	return strings.ToValidUTF8(message[:min(len(message), maxMessage)], "?")
}
