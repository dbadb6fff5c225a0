// Package allocator owns the node's room. It is a thin loop round the ledger:
// claims come in, grants go to disk, and only then are answers given. It waits
// for no pod and not for the apiserver.
package allocator

import (
	"context"
	"log/slog"
	"sync"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/actors/allocator/ledger"
	"github.com/resizelet/resizelet/actors/core/backoff"
	"github.com/resizelet/resizelet/actors/core/resources"
	"github.com/resizelet/resizelet/actors/mailbox"
	"github.com/resizelet/resizelet/store/record"
)

// A commit that failed is made again after a pause that grows between these.
const firstRetry, lastRetry = 50 * time.Millisecond, 2 * time.Second

// Options are what an Actor needs.
type Options struct {
	// Ledger has every stored allocation restored. From New on it is the actor's.
	Ledger *ledger.Ledger
	Store  Store
	// Burstable is told the sum of the Burstable pods' millicores whenever it
	// changes. It must not block.
	Burstable func(millicores int64)
	// ReservedMemory, if set, is told the sum of all pods' memory requests, at first
	// and whenever it changes. It must not block.
	ReservedMemory func(bytes int64)
	Log            *slog.Logger
}

// Store syncs changes to disk, all or none.
type Store interface {
	Commit(...record.Change) error
}

// Actor is the allocator. No method but Run blocks.
type Actor struct {
	opts        Options
	claims      *mailbox.Keyed[types.UID, request]
	allocatable *mailbox.Latest[v1.ResourceList]
	committed   chan error // holds the result of the one commit in flight
	lookers     chan chan View

	// Only the loop touches the rest.
	replies   map[types.UID]func(ledger.Decision)
	burstable int64
	memory    int64
	pause     time.Duration // after the last commit; 0 if it succeeded
}

type request struct {
	claim ledger.Request
	reply func(ledger.Decision)
}

// New returns an Actor that has not begun.
func New(opts Options) *Actor {
	return &Actor{
		opts:        opts,
		claims:      mailbox.NewKeyed[types.UID, request](),
		allocatable: mailbox.NewLatest[v1.ResourceList](),
		committed:   make(chan error, 1),
		lookers:     make(chan chan View),
		replies:     map[types.UID]func(ledger.Decision){},
		burstable:   -1,
		memory:      -1,
	}
}

// Submit replaces a pod's claim. Its answers go to reply, which must not block.
func (a *Actor) Submit(uid types.UID, claim ledger.Request, reply func(ledger.Decision)) {
	a.claims.Put(uid, request{claim, reply})
}

// SetAllocatable changes the node's room.
func (a *Actor) SetAllocatable(allocatable v1.ResourceList) { a.allocatable.Put(allocatable) }

// Run serves claims until ctx ends.
func (a *Actor) Run(ctx context.Context) {
	var commits sync.WaitGroup
	defer commits.Wait()
	book := a.opts.Ledger
	alarm := time.NewTimer(0)
	defer alarm.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-a.claims.Ready():
		case <-alarm.C:
		case allocatable := <-a.allocatable.C():
			book.SetAllocatable(allocatable)
		case looker := <-a.lookers:
			looker <- a.view()
			continue
		case err := <-a.committed:
			a.answer(err)
		}
		now := time.Now()
		for _, item := range a.claims.Take() {
			a.take(item.Key, item.Value, now)
		}
		if again := book.Decide(now); !again.IsZero() {
			alarm.Reset(again.Sub(now))
		}
		if _, held := book.Totals(); held[resources.Memory] != a.memory && a.opts.ReservedMemory != nil {
			a.memory = held[resources.Memory]
			a.opts.ReservedMemory(a.memory)
		}
		if changes := book.Begin(); changes != nil {
			pause := a.pause
			commits.Go(func() { a.commit(ctx, changes, pause) })
		}
	}
}

func (a *Actor) take(uid types.UID, r request, now time.Time) {
	a.opts.Ledger.Submit(uid, r.claim, now)
	if r.reply == nil || r.claim.Stage >= ledger.Finished {
		delete(a.replies, uid)
	} else {
		a.replies[uid] = r.reply
	}
}

func (a *Actor) commit(ctx context.Context, changes []record.Change, pause time.Duration) {
	backoff.Sleep(ctx, pause)
	a.committed <- a.opts.Store.Commit(changes...)
}

func (a *Actor) answer(err error) {
	book := a.opts.Ledger
	for _, notice := range book.End(err) {
		if reply := a.replies[notice.UID]; reply != nil {
			reply(notice.Decision)
		}
	}
	if err != nil {
		if a.pause == 0 {
			a.opts.Log.Error("Cannot store allocations; nothing is granted until they can be", "err", err)
		}
		a.pause = min(max(2*a.pause, firstRetry), lastRetry)
		return
	}
	if a.pause != 0 {
		a.opts.Log.Info("Allocations can be stored again")
		a.pause = 0
	}
	if millicores := book.BurstableCPU(); millicores != a.burstable {
		a.burstable = millicores
		a.opts.Burstable(millicores)
	}
}
