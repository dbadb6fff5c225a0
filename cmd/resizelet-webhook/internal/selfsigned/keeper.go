// Package selfsigned makes and renews a webhook's serving certificate.
//
// The replicas serve what a Secret holds. A new certificate goes first into the
// caBundle of the webhook configuration, and into the Secret only when the apiservers
// have had time to see it. The old one leaves the caBundle when the replicas have had
// time to see the Secret. So no replica is ever distrusted.
package selfsigned

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/resizelet/resizelet/actors/core/backoff"
	"github.com/resizelet/resizelet/actors/mailbox"
	"github.com/resizelet/resizelet/actors/source/listwatch"
	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/server"
)

const (
	resync      = time.Minute
	callTimeout = 30 * time.Second
)

var (
	retries      = backoff.Exponential{First: 100 * time.Millisecond, Max: 10 * time.Second}
	errNotStored = errors.New("the apiserver does not trust a certificate yet")
)

// Keeper has the certificate of one replica.
type Keeper struct {
	renewal
	secrets        corev1.SecretInterface
	configurations dynamic.ResourceInterface
	log            *slog.Logger

	served  atomic.Pointer[pair]
	unready atomic.Pointer[error]
	failing atomic.Bool
}

// New is for the Service and the webhook configuration of a name.
func New(env server.Environment, name string, kind schema.GroupVersionResource) (*Keeper, error) {
	core, errCore := corev1.NewForConfig(env.API)
	custom, errCustom := dynamic.NewForConfig(env.API)
	if err := errors.Join(errCore, errCustom); err != nil {
		return nil, fmt.Errorf("make the API clients: %w", err)
	}
	k := &Keeper{
		renewal: renewal{service: service{name, env.Namespace}},
		secrets: core.Secrets(env.Namespace), configurations: custom.Resource(kind), log: env.Log,
	}
	k.unready.Store(&errNotStored)
	return k, k.serveUntrusted(time.Now())
}

// serveUntrusted serves a certificate that is good only for probes and scrapes.
func (k *Keeper) serveUntrusted(now time.Time) error {
	p, err := k.issue(now)
	if err == nil {
		k.served.Store(p)
	}
	return err
}

// Get returns the certificate to serve.
func (k *Keeper) Get() *tls.Certificate { return &k.served.Load().Certificate }

// Failing is whether the last attempt to read or renew the certificate failed.
func (k *Keeper) Failing() bool { return k.failing.Load() }

// Ready says why the replica has no certificate that the apiserver trusts, or is nil.
func (k *Keeper) Ready() error {
	if err := k.unready.Load(); err != nil {
		return *err
	}
	return nil
}

// Run keeps the Secret and the caBundle until ctx ends.
func (k *Keeper) Run(ctx context.Context) error {
	changed := mailbox.NewLatest[struct{}]()
	var watches sync.WaitGroup
	defer watches.Wait()
	watches.Go(func() { notify[*v1.Secret](ctx, k.secrets, k.secret(), changed, k.log) })
	watches.Go(func() { notify[*unstructured.Unstructured](ctx, k.configurations, k.name, changed, k.log) })
	pace := rate.NewLimiter(1, 20) // in case something undoes each write
	for failures := 0; ctx.Err() == nil; {
		wait, err := k.sync(ctx)
		switch {
		case err == nil:
			failures = 0
		case apierrors.IsConflict(err) || ctx.Err() != nil: // another replica was first
			wait = retries.First
		default:
			failures++
			wait = retries.Delay(failures)
			k.log.Warn("Keeping the certificate failed; retrying", "err", err)
			if k.Ready() != nil {
				k.unready.Store(&err)
			}
		}
		k.failing.Store(failures > 0)
		select {
		case <-ctx.Done():
		case <-changed.C():
		case <-time.After(wait):
		}
		_ = pace.Wait(ctx) // it fails only when ctx ends
	}
	return nil
}

// notify follows one object. Its events are only a hint to read again, since a watch
// that lags would have a replica drop the current certificate from the caBundle.
func notify[O listwatch.Object, L listwatch.List](ctx context.Context, client listwatch.Client[L], name string, changed *mailbox.Latest[struct{}], log *slog.Logger) {
	hint := func(O) { changed.Put(struct{}{}) }
	listwatch.Run(ctx, client, listwatch.Options[O, O]{
		Name: name, FieldSelector: "metadata.name=" + name, Delay: retries.Delay, Log: log,
		Reduce: listwatch.Whole[O], Replace: func([]O, string) { changed.Put(struct{}{}) }, Update: hint, Delete: hint,
	})
}

// sync takes one step, and says when the next is due at the latest.
func (k *Keeper) sync(ctx context.Context) (wait time.Duration, err error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	// In this order, a Secret that changes meanwhile has a certificate of this caBundle, or its patch fails.
	config, err := k.readConfiguration(ctx)
	if err != nil {
		return 0, err
	}
	secret, err := k.readSecret(ctx)
	if err != nil {
		return 0, err
	}
	now := time.Now()
	if secret.foreign {
		k.serve(secret)
		return resync, nil
	}
	if len(config.Webhooks) == 0 { // no apiserver calls, as when the Autosizer gives no first sizes
		k.unready.Store(nil)
		if k.due(k.Get().Leaf, now) {
			err = k.serveUntrusted(now)
		}
		return resync, err
	}
	if secret.pair != nil && trusts(config.bundles(), secret.pair.Leaf) {
		k.serve(secret)
	} else if secret.pair == nil && !trusts(config.bundles(), k.Get().Leaf) {
		k.unready.Store(&errNotStored)
	}
	next, err := k.plan(now, secret.pair, config.bundles())
	switch {
	case err != nil:
		return 0, err
	case next.bundle != nil:
		return 0, k.writeBundle(ctx, config, next.bundle)
	case next.store != nil:
		return 0, k.writeSecret(ctx, secret, next.store, config)
	}
	return cmp.Or(next.wait, resync), nil
}

func (k *Keeper) serve(secret stored) {
	if leaf := secret.pair.Leaf; !k.served.Swap(secret.pair).Leaf.Equal(leaf) {
		k.log.Info("Serving the certificate of the Secret", "secret", k.secret(), "expires", leaf.NotAfter, "renewedByWebhook", !secret.foreign)
	}
	k.unready.Store(nil)
}
