package objects

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/resizelet/resizelet/actors/core/backoff"
)

const (
	// authorizerLag is how long a refusal is taken to mean only that the node
	// has heard of a pod before the apiserver's Node authorizer has.
	authorizerLag = 2 * time.Second
	// requestTimeout bounds a getter's wait for an apiserver that does not answer.
	requestTimeout = 10 * time.Second
)

var (
	// firstRetries begin early because the authorizer's lag is usually a few
	// milliseconds, and a pod's start waits for it.
	firstRetries = backoff.Exponential{First: 5 * time.Millisecond, Max: 10 * time.Second}
	// laterRetries follow a fault of an established watch, which every watch of
	// every node may share.
	laterRetries = backoff.Exponential{First: time.Second, Max: firstRetries.Max}
)

// Getter is the Get method of a typed client.
type Getter[T metav1.Object] func(context.Context, string, metav1.GetOptions) (T, error)

// Get reads an object that the node may read only for a pod's sake, and waits out the Node authorizer's lag.
func Get[T metav1.Object](ctx context.Context, get Getter[T], name string) (T, error) {
	return request(ctx, apierrors.IsForbidden, func(ctx context.Context) (T, error) {
		return get(ctx, name, metav1.GetOptions{})
	})
}

// request makes one call, again and again while it fails in a way that the
// authorizer's lag explains.
func request[T metav1.Object](ctx context.Context, lagging func(error) bool, call func(context.Context) (T, error)) (answer T, err error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	began := time.Now()
	firstRetries.Retry(ctx, func() bool {
		answer, err = call(ctx)
		return err == nil || !lagging(err) || time.Since(began) > authorizerLag
	})
	return answer, err
}
