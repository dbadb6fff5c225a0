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
	// firstRetry is short because that lag is usually a few milliseconds, and a
	// pod's start waits for it.
	firstRetry = 5 * time.Millisecond
	// patience bounds a getter's wait for an apiserver that does not answer.
	patience = 10 * time.Second
	// longestList is when a list that hangs is given up, and made again.
	longestList = time.Minute
)

// getter is the Get method of a typed client.
type getter[T metav1.Object] func(context.Context, string, metav1.GetOptions) (T, error)

func (get getter[T]) byName(ctx context.Context, name string) (T, error) {
	return request(ctx, apierrors.IsForbidden, func(ctx context.Context) (T, error) {
		return get(ctx, name, metav1.GetOptions{})
	})
}

// request makes one call, again and again while it fails in a way that the
// authorizer's lag explains.
func request[T metav1.Object](ctx context.Context, lagging func(error) bool, call func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	began := time.Now()
	for delay := firstRetry; ; delay *= 2 {
		answer, err := call(ctx)
		if err == nil || !lagging(err) || time.Since(began) > authorizerLag || !backoff.Sleep(ctx, delay) {
			return answer, err
		}
	}
}
