package quota

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/resizelet/resizelet/actors/core/backoff"
	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/quota/books"
	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/quota/charge"
	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/quota/ledger"
)

const (
	roundTimeout = 10 * time.Second
	// A round that lost a race waits a random time, of at most retryStep for each loss.
	retryStep, maxRetry = 5 * time.Millisecond, 200 * time.Millisecond
	lookupsAtOnce       = 16
)

var errBehind = errors.New("this replica's watch is behind the apiserver")

// clerk turns claims into verdicts. Each root queue with claims has one goroutine,
// which judges all that have arrived in one round: one read and at most one write.
type clerk struct {
	namespace string
	ttl       time.Duration
	api       clients
	view      *view
	metrics   *metrics
	log       *slog.Logger

	mu      sync.Mutex
	unready error
	desks   map[string]*desk // by root queue
}

// desk is the line at one root queue. It is as long as there are reviews under way.
type desk struct {
	tickets []*ticket
	trouble error // why the last round failed
}

type ticket struct {
	claim   ledger.Claim
	verdict chan ledger.Verdict // has room for the one answer
}

func newClerk(h *hook, namespace string) *clerk {
	return &clerk{
		namespace: namespace, ttl: h.options.ReservationTTL, api: h.api, view: h.view, metrics: h.metrics, log: h.log,
		unready: errors.New("writing reservations has not been tried yet"), desks: map[string]*desk{},
	}
}

// run keeps the replica unready until it could reserve: it would refuse all growth.
func (c *clerk) run(ctx context.Context) {
	retries.Retry(ctx, func() bool {
		err := c.rehearse(ctx)
		c.mu.Lock()
		c.unready = err
		c.mu.Unlock()
		if err != nil {
			c.log.Warn("Not ready", "err", err)
		}
		return err == nil
	})
}

func (c *clerk) ready() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.unready
}

// judge returns a verdict, or what stood in the way when ctx ended.
func (c *clerk) judge(ctx context.Context, root books.Queue, claim ledger.Claim) (ledger.Verdict, error) {
	t := &ticket{claim: claim, verdict: make(chan ledger.Verdict, 1)}
	c.mu.Lock()
	d := c.desks[root.Name]
	if d == nil {
		d = &desk{}
		c.desks[root.Name] = d
		go c.serve(context.WithoutCancel(ctx), root, d)
	}
	d.tickets = append(d.tickets, t)
	c.mu.Unlock()

	select {
	case verdict := <-t.verdict:
		return verdict, nil
	case <-ctx.Done():
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	d.tickets = slices.DeleteFunc(d.tickets, func(other *ticket) bool { return other == t })
	if d.trouble != nil {
		return ledger.Verdict{}, d.trouble
	}
	return ledger.Verdict{}, fmt.Errorf("no room could be reserved under queue %q in time", root.Name)
}

// serve runs rounds until the line is empty.
func (c *clerk) serve(ctx context.Context, root books.Queue, d *desk) {
	for failures := 0; ; {
		answered, err := c.round(ctx, root, d)
		c.mu.Lock()
		d.trouble = err
		d.tickets = slices.DeleteFunc(d.tickets, func(t *ticket) bool {
			verdict, ok := answered[t]
			if ok {
				t.verdict <- verdict
			}
			return ok
		})
		if len(d.tickets) == 0 {
			delete(c.desks, root.Name)
			c.mu.Unlock()
			return
		}
		c.mu.Unlock()
		if err == nil {
			failures = 0
			continue
		}
		failures++
		if !lostRace(err) {
			c.log.Warn("Cannot reserve", "queue", root.Name, "err", err)
			failures = int(maxRetry / retryStep)
		}
		backoff.Sleep(ctx, rand.N(min(time.Duration(failures)*retryStep, maxRetry)))
	}
}

func lostRace(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }

// round judges the tickets in line. Refusals too stand only if the ledger is
// written, since they may rest on the reservations of the same round.
func (c *clerk) round(ctx context.Context, root books.Queue, d *desk) (map[*ticket]ledger.Verdict, error) {
	ctx, cancel := context.WithTimeout(ctx, roundTimeout)
	defer cancel()
	// A ticket that came after the read could be refused for what was released in between.
	c.mu.Lock()
	tickets := slices.Clone(d.tickets)
	c.mu.Unlock()
	lease, l, err := c.load(ctx, root.Name)
	if err != nil {
		return nil, err
	}
	c.view.read(func() { l.Settle(c.view.books) })
	expired, err := c.expire(ctx, l)
	if err != nil {
		return nil, err
	}
	if !c.view.await(ctx, func() bool { return c.view.books.Version() >= l.Seen }) {
		return nil, errBehind
	}

	// Those that have given up meanwhile must not hold room.
	waiting := map[*ticket]bool{}
	c.mu.Lock()
	for _, t := range d.tickets {
		waiting[t] = true
	}
	c.mu.Unlock()
	verdicts, write := map[*ticket]ledger.Verdict{}, false
	c.view.read(func() {
		round := ledger.NewRound(root.Name, l, c.view.books, time.Now().Add(c.ttl).UTC())
		for _, t := range tickets {
			if waiting[t] {
				verdicts[t] = round.Judge(t.claim)
				write = write || verdicts[t].Outcome == ledger.Reserved || expired > 0 && !t.claim.DryRun
			}
		}
	})
	if !write {
		return verdicts, nil
	}
	err = c.store(ctx, root, lease, l)
	if c.metrics.wrote(err); err != nil {
		return nil, err
	}
	c.metrics.expired.Add(float64(expired))
	return verdicts, nil
}

// expire drops the entries whose time is up, and counts them. It asks the apiserver
// for each pod, because a slow watch looks just like a write that never happened.
func (c *clerk) expire(ctx context.Context, l *ledger.Ledger) (int, error) {
	expired := l.Expired(time.Now())
	var dropping sync.Mutex
	var lookups errgroup.Group
	lookups.SetLimit(lookupsAtOnce)
	for uid, entry := range expired {
		lookups.Go(func() error {
			var shownAt books.Version
			pod, err := c.api.core.Pods(entry.Namespace).Get(ctx, entry.Name, metav1.GetOptions{})
			if err != nil && !apierrors.IsNotFound(err) {
				return fmt.Errorf("check an expired reservation: %w", err)
			} else if err == nil && pod.UID == uid && charge.Counts(pod) {
				shownAt = books.ParseVersion(pod.ResourceVersion)
			}
			dropping.Lock()
			defer dropping.Unlock()
			l.Drop(uid, shownAt)
			return nil
		})
	}
	return len(expired), lookups.Wait()
}
