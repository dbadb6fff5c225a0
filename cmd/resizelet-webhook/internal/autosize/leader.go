package autosize

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

// campaign runs lead whenever this replica holds the Lease, until ctx ends. The Lease only
// spares the apiserver and keeps the rates: every write has its own precondition, so two
// leaders for a moment do no harm. That is why it can be short.
func (c *controller) campaign(ctx context.Context, lead func(context.Context)) error {
	host, _ := os.Hostname() // only for whoever reads the Lease
	var term sync.Mutex      // held by lead, for which the elector does not wait
	elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
		Lock: &resourcelock.LeaseLock{
			LeaseMeta: metav1.ObjectMeta{Namespace: c.namespace, Name: component}, Client: c.api.leases,
			LockConfig: resourcelock.ResourceLockConfig{Identity: host + "_" + rand.Text()},
		},
		LeaseDuration: 8 * time.Second, RenewDeadline: 6 * time.Second, RetryPeriod: time.Second, ReleaseOnCancel: true,
		Callbacks: leaderelection.LeaderCallbacks{
			OnStartedLeading: func(ctx context.Context) {
				term.Lock()
				defer term.Unlock()
				c.metrics.leader.Set(1)
				defer c.metrics.leader.Set(0)
				lead(ctx)
			},
			OnStoppedLeading: func() {},
		},
	})
	if err != nil {
		return fmt.Errorf("set up the election: %w", err)
	}
	for ctx.Err() == nil {
		elector.Run(ctx)
	}
	term.Lock()
	defer term.Unlock()
	return nil
}
