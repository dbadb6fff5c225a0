package csi

import (
	"context"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/resizelet/resizelet/actors/apiclient"
	"github.com/resizelet/resizelet/actors/csi/plan"
	"github.com/resizelet/resizelet/actors/mailbox"
	"github.com/resizelet/resizelet/actors/source/listwatch"
)

// The Node authorizer lets a node get its pods' claims, but not watch them. Unless the
// cluster grants that too, they are polled.
const (
	// pollGap is the time between two polls of the whole node. Its claims take turns.
	pollGap = 2 * time.Second
	// A claim that is growing is polled after a tenth of the time for which it has, and
	// any claim within longestPoll.
	shortestPoll, longestPoll = 50 * time.Millisecond, time.Minute
	// forbiddenRetry is how soon a node finds that it has been granted the watch.
	forbiddenRetry = 10 * time.Minute
)

// claim follows the PersistentVolumeClaim of a volume that can be expanded.
type claim struct {
	name   string
	client apiclient.PersistentVolumeClaimInterface
	expand func()
	stop   context.CancelFunc
	// hints say that one of its pods has changed, and watching whether polls are needless.
	hints    *mailbox.Latest[struct{}]
	watching *mailbox.Latest[bool]
	// size is what the volume is known to have on this node; 0 before the first read.
	size atomic.Int64
}

// followClaims follows the claims of the published volumes whose drivers expand, and no others.
func (a *Actor) followClaims(ctx context.Context, statuses map[Key]plan.Status) {
	wanted := map[plan.VolumeID]bool{}
	for key, p := range a.publications {
		id := statuses[key].Volume
		if !statuses[key].Expands || p.spec.Claim == "" {
			continue
		}
		if wanted[id] = true; a.claims[id] != nil {
			continue
		}
		ctx, stop := context.WithCancel(ctx)
		c := &claim{
			name: p.spec.Claim, client: a.opts.API.PersistentVolumeClaims(p.spec.Pod.Namespace), stop: stop,
			hints: mailbox.NewLatest[struct{}](), watching: mailbox.NewLatest[bool](),
			expand: func() {
				a.inbox.Put(messageKey{topic: expandTopic, volume: id}, func(time.Time) { a.state.Expand(id) })
			},
		}
		a.claims[id] = c
		a.spawn(func(context.Context) { a.watchClaim(ctx, c) })
		a.spawn(func(context.Context) { c.poll(ctx, a.polls) })
	}
	for id, c := range a.claims {
		if !wanted[id] {
			c.stop()
			delete(a.claims, id)
		}
	}
}

func (c *claim) asks(pvc *v1.PersistentVolumeClaim) plan.Expansion {
	c.size.CompareAndSwap(0, pvc.Status.Capacity.Storage().Value())
	return plan.ExpansionOf(pvc, c.size.Load())
}

func (c *claim) observe(pvc *v1.PersistentVolumeClaim) {
	if c.asks(pvc) != plan.NoExpansion {
		c.expand()
	}
}

func (a *Actor) watchClaim(ctx context.Context, c *claim) {
	forbidden := false
	listwatch.Run(ctx, c.client, listwatch.Options[*v1.PersistentVolumeClaim, *v1.PersistentVolumeClaim]{
		Name: "claim " + c.name, FieldSelector: fields.OneTermEqualSelector(metav1.ObjectNameField, c.name).String(),
		Log: a.opts.Log, Reduce: listwatch.Whole[*v1.PersistentVolumeClaim],
		Delay: func(failures int) time.Duration {
			if forbidden {
				return forbiddenRetry
			}
			return apiRetries.Delay(failures)
		},
		ListFailed: func(err error) {
			forbidden = apierrors.IsForbidden(err)
			c.watching.Put(false)
		},
		Replace: func(all []*v1.PersistentVolumeClaim, _ string) {
			forbidden = false
			c.watching.Put(true)
			for _, pvc := range all {
				c.observe(pvc)
			}
		},
		Update: c.observe,
		Delete: func(*v1.PersistentVolumeClaim) {},
	})
}

// poll reads the claim while it cannot be watched. A routine read comes from the
// apiserver's cache; one that follows a hint must see what was written just before.
func (c *claim) poll(ctx context.Context, turns <-chan time.Time) {
	var growingSince time.Time
	for watching := true; ; {
		var turn, due <-chan time.Time
		hints, delay := c.hints.C(), longestPoll
		if !growingSince.IsZero() {
			delay = min(max(time.Since(growingSince)/10, shortestPoll), longestPoll)
		}
		if watching {
			hints = nil
		} else {
			turn, due = turns, time.After(delay)
		}
		options := metav1.GetOptions{ResourceVersion: "0"}
		select {
		case <-ctx.Done():
			return
		case watching = <-c.watching.C():
			continue
		case <-hints:
			options, growingSince = metav1.GetOptions{}, time.Time{}
		case <-turn:
		case <-due:
		}
		request, cancel := context.WithTimeout(ctx, apiTimeout)
		pvc, err := c.client.Get(request, c.name, options)
		cancel()
		if err != nil {
			continue
		}
		c.observe(pvc)
		if !plan.Growing(pvc) {
			growingSince = time.Time{}
		} else if growingSince.IsZero() {
			growingSince = time.Now()
		}
	}
}
