package main

import (
	"context"
	"errors"
	"fmt"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"
	authenticationv1 "k8s.io/client-go/kubernetes/typed/authentication/v1"
	authorizationv1 "k8s.io/client-go/kubernetes/typed/authorization/v1"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	nodev1 "k8s.io/client-go/kubernetes/typed/node/v1"
	resourcev1 "k8s.io/client-go/kubernetes/typed/resource/v1"
	storagev1 "k8s.io/client-go/kubernetes/typed/storage/v1"
	"k8s.io/client-go/rest"

	"github.com/resizelet/resizelet/actors/source/objects"
	"github.com/resizelet/resizelet/cmd/resizelet/internal/config"
)

// clients are the node's ways into the API. All that is done for pods shares the
// configured rate, in which calls about the pods themselves go ahead of those for
// the objects that they refer to. Events, and reviews of who calls the node, each
// have their own, so that a flood of either cannot hold up a pod.
type clients struct {
	core         *corev1.CoreV1Client
	objects      *corev1.CoreV1Client
	classes      *nodev1.NodeV1Client
	storage      *storagev1.StorageV1Client
	resources    *resourcev1.ResourceV1Client
	limiter      limiter
	events       *corev1.CoreV1Client
	authn        *authenticationv1.AuthenticationV1Client
	authz        *authorizationv1.AuthorizationV1Client
	certificates *objects.CertificateClient
}

func newClients(api *rest.Config, events config.Rate) (c clients, err error) {
	c.limiter = newLimiter(api.QPS, api.Burst)
	forPods, forObjects, forEvents := rest.CopyConfig(api), rest.CopyConfig(api), rest.CopyConfig(api)
	forPods.RateLimiter, forObjects.RateLimiter = c.limiter, c.limiter.lowPriority()
	forEvents.RateLimiter = newLimiter(float32(events.QPS), int(events.Burst))
	var errs [9]error
	c.core, errs[0] = corev1.NewForConfig(forPods)
	c.classes, errs[1] = nodev1.NewForConfig(forObjects)
	c.events, errs[2] = corev1.NewForConfig(forEvents)
	c.authn, errs[3] = authenticationv1.NewForConfig(api)
	c.authz, errs[4] = authorizationv1.NewForConfig(api)
	c.objects, errs[5] = corev1.NewForConfig(forObjects)
	c.storage, errs[6] = storagev1.NewForConfig(forObjects)
	c.certificates, errs[7] = objects.NewCertificateClient(forObjects)
	c.resources, errs[8] = resourcev1.NewForConfig(forObjects)
	if err := errors.Join(errs[:]...); err != nil {
		return c, fmt.Errorf("make the API clients: %w", err)
	}
	return c, nil
}

// limiter is client-go's rate limiter, with a view of how much is left.
type limiter struct{ bucket *rate.Limiter }

func newLimiter(qps float32, burst int) limiter {
	if qps <= 0 {
		return limiter{rate.NewLimiter(rate.Inf, 0)}
	}
	return limiter{rate.NewLimiter(rate.Limit(qps), max(burst, 1))}
}

func (l limiter) TryAccept() bool                { return l.bucket.Allow() }
func (l limiter) Accept()                        { _ = l.Wait(context.Background()) } // only a context can fail it
func (l limiter) Wait(ctx context.Context) error { return l.bucket.Wait(ctx) }
func (l limiter) QPS() float32                   { return float32(l.bucket.Limit()) }
func (l limiter) Stop()                          {}

// spare reports whether more than half of the burst is unused.
func (l limiter) spare() bool {
	return l.bucket.Limit() == rate.Inf || l.bucket.Tokens() > float64(l.bucket.Burst())/2
}

// lowPriority draws on the same tokens, but its callers reserve them one at a time.
// However many wait, a caller of l has at most one of them ahead of it.
func (l limiter) lowPriority() lowPriorityLimiter {
	return lowPriorityLimiter{l, semaphore.NewWeighted(1)}
}

type lowPriorityLimiter struct {
	limiter
	turn *semaphore.Weighted
}

func (l lowPriorityLimiter) Accept() { _ = l.Wait(context.Background()) } // only a context can fail it

func (l lowPriorityLimiter) Wait(ctx context.Context) error {
	if err := l.turn.Acquire(ctx, 1); err != nil {
		return err
	}
	defer l.turn.Release(1)
	return l.limiter.Wait(ctx)
}
