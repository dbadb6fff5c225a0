package node

import (
	"context"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"

	"github.com/resizelet/resizelet/actors/apiclient"
	"github.com/resizelet/resizelet/actors/core/backoff"
)

// renewalsPerLease leaves room for three lost renewals before the lease ends.
const renewalsPerLease = 4

// leaseKeeper renews the node's lease, from the time that it has an owner.
type leaseKeeper struct {
	opts    Options
	leases  apiclient.LeaseInterface
	current func() *View
	owned   chan struct{}
	start   func()

	latest *coordinationv1.Lease // as last written; nil if it must be read
}

func newLeaseKeeper(opts Options, current func() *View) (*leaseKeeper, error) {
	config := rest.CopyConfig(opts.API)
	config.RateLimiter, config.Timeout = nil, min(opts.LeaseDuration/renewalsPerLease, apiTimeout)
	client, err := apiclient.New(config)
	if err != nil {
		return nil, err
	}
	owned := make(chan struct{})
	return &leaseKeeper{
		opts: opts, leases: client.Leases(v1.NamespaceNodeLease), current: current,
		owned: owned, start: sync.OnceFunc(func() { close(owned) }),
	}, nil
}

func (l *leaseKeeper) run(ctx context.Context) {
	select {
	case <-ctx.Done():
		return
	case <-l.owned:
	}
	period := l.opts.LeaseDuration / renewalsPerLease
	retry := backoff.Exponential{First: 200 * time.Millisecond, Max: period / 2}
	for failures, delay := 0, time.Duration(0); backoff.Sleep(ctx, wait.Jitter(delay, 0.04)); {
		err := l.renew(ctx)
		if err == nil || ctx.Err() != nil {
			failures, delay = 0, period
			continue
		}
		failures++
		delay = retry.Delay(failures)
		if failures == 2 { // the connection may lead to a server that is gone
			l.opts.Log.Warn("Renewing the node's lease failed; retrying", "err", err)
			l.opts.Reconnect()
		}
	}
}

func (l *leaseKeeper) renew(ctx context.Context) (err error) {
	lease := l.latest
	l.latest = nil
	if lease == nil {
		if lease, err = l.leases.Get(ctx, l.opts.Name, metav1.GetOptions{}); apierrors.IsNotFound(err) {
			lease = &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: l.opts.Name}}
		} else if err != nil {
			return err
		}
	}
	// The owner is set at every renewal, as a Node that registers again has a new UID.
	lease.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: l.opts.Name, UID: l.current().Node.UID}}
	lease.Spec.HolderIdentity, lease.Spec.RenewTime = new(l.opts.Name), new(metav1.NowMicro())
	lease.Spec.LeaseDurationSeconds = new(int32(l.opts.LeaseDuration / time.Second))
	if lease.ResourceVersion == "" {
		lease, err = l.leases.Create(ctx, lease, metav1.CreateOptions{})
	} else {
		lease, err = l.leases.Update(ctx, lease, metav1.UpdateOptions{})
	}
	if err == nil {
		l.latest = lease
	}
	return err
}
