package node

import (
	"context"
	"sync"
	"time"

	coordination "k8s.io/api/coordination/v1"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes" //nolint:depguard // the library takes this interface, and gets only the typed clients that it calls
	coordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/component-helpers/apimachinery/lease"
	"k8s.io/utils/clock"
)

// renewalsPerLease leaves room for three lost renewals before the lease ends.
const renewalsPerLease = 4

// leaseKeeper renews the node's lease, from the time that it has an owner.
type leaseKeeper struct {
	controller lease.Controller
	owned      chan struct{}
	start      func()
}

// leasesOnly stands in for the clientset that the lease controller asks for, of
// which it uses one group. The real one would link in a client for every group.
type leasesOnly struct {
	kubernetes.Interface
	client coordinationv1.CoordinationV1Interface
}

func (l leasesOnly) CoordinationV1() coordinationv1.CoordinationV1Interface { return l.client }

func newLeaseKeeper(opts Options, current func() *View) (*leaseKeeper, error) {
	period := opts.LeaseDuration / renewalsPerLease
	config := rest.CopyConfig(opts.API)
	config.RateLimiter, config.Timeout = nil, min(period, apiTimeout)
	client, err := coordinationv1.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	// The owner is set at every renewal, as a Node that registers again has a new UID.
	setOwner := func(l *coordination.Lease) error {
		l.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: opts.Name, UID: current().Node.UID}}
		return nil
	}
	owned := make(chan struct{})
	return &leaseKeeper{
		controller: lease.NewController(clock.RealClock{}, leasesOnly{client: client}, opts.Name,
			int32(opts.LeaseDuration/time.Second), opts.Reconnect, period, opts.Name, v1.NamespaceNodeLease, setOwner),
		owned: owned,
		start: sync.OnceFunc(func() { close(owned) }),
	}, nil
}

func (l *leaseKeeper) run(ctx context.Context) {
	select {
	case <-ctx.Done():
	case <-l.owned:
		l.controller.Run(ctx)
	}
}
