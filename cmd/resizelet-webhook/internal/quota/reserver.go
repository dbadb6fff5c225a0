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
	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/quota/charge"
	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/quota/ledger"
	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/quota/usagecache"
)

const (
	roundTimeout = 10 * time.Second
	// A round that lost a race waits a random time, of at most retryStep for each loss.
	retryStep, maxRetry = 5 * time.Millisecond, 200 * time.Millisecond
	lookupsAtOnce       = 16
)

var errBehind = errors.New("this replica's watch is behind the apiserver")

// reserver decides requests for quota. Each root queue with requests has one goroutine,
// which decides all that have arrived in one round: one read and at most one write.
type reserver struct {
	namespace string
	ttl       time.Duration
	api       clients
	view      *view
	metrics   *metrics
	log       *slog.Logger

	mu      sync.Mutex
	unready error
	batches map[string]*batch // by root queue
}

// batch is the requests that wait under one root queue: one for each review under way.
type batch struct {
	requests []*request
	err      error // why the last round failed
}

type request struct {
	resize   ledger.Request
	decision chan ledger.Decision // has room for the one answer
}

func newReserver(h *hook, namespace string) *reserver {
	return &reserver{
		namespace: namespace, ttl: h.options.ReservationTTL, api: h.api, view: h.view, metrics: h.metrics, log: h.log,
		unready: errors.New("writing reservations has not been tried yet"), batches: map[string]*batch{},
	}
}

// run keeps the replica unready until it could reserve: it would refuse all growth.
func (r *reserver) run(ctx context.Context) {
	retries.Retry(ctx, func() bool {
		err := r.checkAccess(ctx)
		r.mu.Lock()
		r.unready = err
		r.mu.Unlock()
		if err != nil {
			r.log.Warn("Not ready", "err", err)
		}
		return err == nil
	})
}

func (r *reserver) ready() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.unready
}

// decide returns a decision, or what stood in the way when ctx ended.
func (r *reserver) decide(ctx context.Context, root usagecache.Queue, resize ledger.Request) (ledger.Decision, error) {
	req := &request{resize: resize, decision: make(chan ledger.Decision, 1)}
	r.mu.Lock()
	b := r.batches[root.Name]
	if b == nil {
		b = &batch{}
		r.batches[root.Name] = b
		go r.serve(context.WithoutCancel(ctx), root, b)
	}
	b.requests = append(b.requests, req)
	r.mu.Unlock()

	select {
	case decision := <-req.decision:
		return decision, nil
	case <-ctx.Done():
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	b.requests = slices.DeleteFunc(b.requests, func(other *request) bool { return other == req })
	if b.err != nil {
		return ledger.Decision{}, b.err
	}
	return ledger.Decision{}, fmt.Errorf("no room could be reserved under queue %q in time", root.Name)
}

// serve runs rounds until the batch is empty.
func (r *reserver) serve(ctx context.Context, root usagecache.Queue, b *batch) {
	for failures := 0; ; {
		answered, err := r.round(ctx, root, b)
		r.mu.Lock()
		b.err = err
		b.requests = slices.DeleteFunc(b.requests, func(req *request) bool {
			decision, ok := answered[req]
			if ok {
				req.decision <- decision
			}
			return ok
		})
		if len(b.requests) == 0 {
			delete(r.batches, root.Name)
			r.mu.Unlock()
			return
		}
		r.mu.Unlock()
		if err == nil {
			failures = 0
			continue
		}
		failures++
		if !lostRace(err) {
			r.log.Warn("Reserving quota failed; retrying", "queue", root.Name, "err", err)
			failures = int(maxRetry / retryStep)
		}
		backoff.Sleep(ctx, rand.N(min(time.Duration(failures)*retryStep, maxRetry)))
	}
}

func lostRace(err error) bool { return apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) }

// round decides the requests that wait. Refusals too stand only if the ledger is
// written, since they may rest on the reservations of the same round.
func (r *reserver) round(ctx context.Context, root usagecache.Queue, b *batch) (map[*request]ledger.Decision, error) {
	ctx, cancel := context.WithTimeout(ctx, roundTimeout)
	defer cancel()
	// A request that came after the read could be refused for what was released in between.
	r.mu.Lock()
	requests := slices.Clone(b.requests)
	r.mu.Unlock()
	lease, l, err := r.load(ctx, root.Name)
	if err != nil {
		return nil, err
	}
	r.view.read(func() { l.Settle(r.view.cache) })
	expired, err := r.expire(ctx, l)
	if err != nil {
		return nil, err
	}
	if !r.view.await(ctx, func() bool { return r.view.cache.Version() >= l.Seen }) {
		return nil, errBehind
	}

	// Those that have given up meanwhile must get no reservation.
	waiting := map[*request]bool{}
	r.mu.Lock()
	for _, req := range b.requests {
		waiting[req] = true
	}
	r.mu.Unlock()
	decisions, write := map[*request]ledger.Decision{}, false
	r.view.read(func() {
		round := ledger.NewRound(root.Name, l, r.view.cache, time.Now().Add(r.ttl).UTC())
		for _, req := range requests {
			if waiting[req] {
				decisions[req] = round.Decide(req.resize)
				write = write || decisions[req].Outcome == ledger.Reserved || expired > 0 && !req.resize.DryRun
			}
		}
	})
	if !write {
		return decisions, nil
	}
	err = r.store(ctx, root, lease, l)
	if r.metrics.wrote(err); err != nil {
		return nil, err
	}
	r.metrics.expired.Add(float64(expired))
	return decisions, nil
}

// expire drops the entries whose time is up, and counts them. It asks the apiserver
// for each pod, because a slow watch looks just like a write that never happened.
func (r *reserver) expire(ctx context.Context, l *ledger.Ledger) (int, error) {
	expired := l.Expired(time.Now())
	var dropping sync.Mutex
	var lookups errgroup.Group
	lookups.SetLimit(lookupsAtOnce)
	for uid, entry := range expired {
		lookups.Go(func() error {
			var shownAt usagecache.Version
			pod, err := r.api.core.Pods(entry.Namespace).Get(ctx, entry.Name, metav1.GetOptions{})
			if err != nil && !apierrors.IsNotFound(err) {
				return fmt.Errorf("check an expired reservation: %w", err)
			} else if err == nil && pod.UID == uid && charge.Counts(pod) {
				shownAt = usagecache.ParseVersion(pod.ResourceVersion)
			}
			dropping.Lock()
			defer dropping.Unlock()
			l.Drop(uid, shownAt)
			return nil
		})
	}
	return len(expired), lookups.Wait()
}
