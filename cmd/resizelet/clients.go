package main

import (
	"context"
	"errors"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"
	"k8s.io/client-go/rest"

	"github.com/resizelet/resizelet/actors/apiclient"
	"github.com/resizelet/resizelet/actors/source/objects"
	"github.com/resizelet/resizelet/cmd/resizelet/internal/config"
)

// clients are the node's ways into the API. All that is done for pods shares the
// configured rate, in which calls about the pods themselves go ahead of those for
// the objects that they refer to. Events, and reviews of who calls the node, each
// have their own, so that a flood of either cannot hold up a pod.
type clients struct {
	core, objects, events, reviews *apiclient.Client
	limiter                        limiter
	certificates                   *objects.CertificateClient
}

func newClients(api *rest.Config, events config.Rate) (c clients, err error) {
	c.limiter = newLimiter(api.QPS, api.Burst)
	forPods, forObjects, forEvents := rest.CopyConfig(api), rest.CopyConfig(api), rest.CopyConfig(api)
	forPods.RateLimiter, forObjects.RateLimiter = c.limiter, c.limiter.lowPriority()
	forEvents.RateLimiter = newLimiter(float32(events.QPS), int(events.Burst))
	var errs [5]error
	c.core, errs[0] = apiclient.New(forPods)
	c.objects, errs[1] = apiclient.New(forObjects)
	c.events, errs[2] = apiclient.New(forEvents)
	c.reviews, errs[3] = apiclient.New(api)
	c.certificates, errs[4] = objects.NewCertificateClient(forObjects)
	return c, errors.Join(errs[:]...)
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
