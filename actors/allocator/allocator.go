// Package allocator owns the node's allocatable resources. It is a thin loop round the ledger:
// requests come in, grants go to disk, and only then are decisions given. It waits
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
	"github.com/resizelet/resizelet/actors/allocator/topology"
	"github.com/resizelet/resizelet/actors/core/backoff"
	"github.com/resizelet/resizelet/actors/mailbox"
	"github.com/resizelet/resizelet/store/record"
)

// CommitBackoff delays a commit after others have failed.
var CommitBackoff = backoff.Exponential{First: 50 * time.Millisecond, Max: 2 * time.Second}

type Options struct {
	// Ledger has every stored allocation restored. From New on it is the actor's.
	Ledger *ledger.Ledger
	Store  Store
	// Burstable is told the sum of the Burstable pods' millicores whenever it
	// changes. It must not block.
	Burstable func(millicores int64)
	// ReservedMemory, if set, is told the sums of all pods' memory requests and of the
	// Burstable ones', at first and whenever they change. It must not block.
	ReservedMemory func(all, burstable int64)
	// Prefer asks a device plugin for its preference. It may block.
	Prefer func(context.Context, topology.Choice) []string
	Log    *slog.Logger
}

// Store syncs changes to disk, all or none.
type Store interface {
	Commit(...record.Change) error
}

// Actor is the allocator. No method but Run blocks.
type Actor struct {
	opts        Options
	requests    *mailbox.Keyed[types.UID, submission]
	allocatable *mailbox.Latest[v1.ResourceList]
	committed   chan error // holds the result of the one commit in flight
	devices     *mailbox.Latest[map[v1.ResourceName][]topology.Device]
	answers     *mailbox.Keyed[types.UID, answer]
	adopted     *mailbox.Latest[struct{}]
	reads       chan func()

	// Only the loop touches the rest.
	replies   map[types.UID]func(ledger.Decision)
	burstable int64
	memory    [2]int64 // as last given to ReservedMemory
	failures  int      // of commits, in a row
}

type submission struct {
	request ledger.Request
	reply   func(ledger.Decision)
}

// New returns an Actor that has not begun.
func New(opts Options) *Actor {
	return &Actor{
		opts:        opts,
		requests:    mailbox.NewKeyed[types.UID, submission](),
		allocatable: mailbox.NewLatest[v1.ResourceList](),
		committed:   make(chan error, 1),
		devices:     mailbox.NewLatest[map[v1.ResourceName][]topology.Device](),
		answers:     mailbox.NewKeyed[types.UID, answer](),
		adopted:     mailbox.NewLatest[struct{}](),
		reads:       make(chan func()),
		replies:     map[types.UID]func(ledger.Decision){},
		burstable:   -1,
		memory:      [2]int64{-1},
	}
}

// Submit replaces a pod's request. Its decisions go to reply, which must not block.
func (a *Actor) Submit(uid types.UID, request ledger.Request, reply func(ledger.Decision)) {
	a.requests.Put(uid, submission{request, reply})
}

// Adopted ends the ledger's wait for adoption, after the requests that were submitted before.
func (a *Actor) Adopted() { a.adopted.Put(struct{}{}) }

func (a *Actor) SetAllocatable(allocatable v1.ResourceList) { a.allocatable.Put(allocatable) }

// Run serves requests until ctx ends.
func (a *Actor) Run(ctx context.Context) {
	var calls sync.WaitGroup
	defer calls.Wait()
	l := a.opts.Ledger
	timer := time.NewTimer(0)
	defer timer.Stop()
	for {
		read := func() {}
		select {
		case <-ctx.Done():
			return
		case <-a.requests.Ready():
		case <-timer.C:
		case allocatable := <-a.allocatable.C():
			l.SetAllocatable(allocatable)
		case devices := <-a.devices.C():
			l.SetDevices(devices)
		case <-a.answers.Ready():
			for _, item := range a.answers.Take() {
				l.Answer(item.Value.question, item.Value.ids)
			}
		case <-a.adopted.C():
			l.Adopted()
		case read = <-a.reads:
		case err := <-a.committed:
			a.endCommit(err)
		}
		now := time.Now()
		for _, item := range a.requests.Take() {
			a.take(item.Key, item.Value, now)
		}
		if again := l.Decide(now); !again.IsZero() {
			timer.Reset(again.Sub(now))
		}
		read() // after the requests that were sent before it
		a.askPlugins(ctx, &calls)
		if all, burstable := l.ReservedMemory(); [2]int64{all, burstable} != a.memory && a.opts.ReservedMemory != nil {
			a.memory = [2]int64{all, burstable}
			a.opts.ReservedMemory(all, burstable)
		}
		if changes := l.Begin(); changes != nil {
			delay := CommitBackoff.Delay(a.failures)
			calls.Go(func() { a.commit(ctx, changes, delay) })
		}
	}
}

func (a *Actor) take(uid types.UID, r submission, now time.Time) {
	a.opts.Ledger.Submit(uid, r.request, now)
	if r.reply == nil || r.request.Stage >= ledger.Finished {
		delete(a.replies, uid)
	} else {
		a.replies[uid] = r.reply
	}
}

func (a *Actor) commit(ctx context.Context, changes []record.Change, delay time.Duration) {
	backoff.Sleep(ctx, delay)
	a.committed <- a.opts.Store.Commit(changes...)
}

func (a *Actor) endCommit(err error) {
	l := a.opts.Ledger
	for _, notice := range l.End(err) {
		if reply := a.replies[notice.UID]; reply != nil {
			reply(notice.Decision)
		}
	}
	if err != nil {
		if a.failures == 0 {
			a.opts.Log.Error("Cannot store allocations; nothing is granted until they can be", "err", err)
		}
		a.failures++
		return
	}
	if a.failures != 0 {
		a.opts.Log.Info("Allocations can be stored again")
		a.failures = 0
	}
	if millicores := l.BurstableCPU(); millicores != a.burstable {
		a.burstable = millicores
		a.opts.Burstable(millicores)
	}
}
