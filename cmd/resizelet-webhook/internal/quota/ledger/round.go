package ledger

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/quota/charge"
	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/quota/usagecache"
)

const (
	// capacity is how many bytes the entries may take, of the 256 KiB that annotations can hold.
	capacity = 250 << 10
	// entryBytes is the most that an entry takes besides its names.
	entryBytes = 280
)

// Request is a resize that asks for room.
type Request struct {
	// Pod is as it was before the resize.
	Pod    *usagecache.Pod
	Target charge.Amount
	DryRun bool
}

type Outcome int

const (
	Fits     Outcome = iota // and needs no reservation
	Reserved                // it fits, provided that the ledger gets written
	Exceeds
	Outdated // the pod or its queues have changed since the request was made
	Full     // the ledger is full
)

type Decision struct {
	Outcome Outcome
	// Excesses has the tightest ceiling of each resource that Exceeds.
	Excesses []Excess
}

// Round decides requests in turn, each seeing the reservations of those before.
type Round struct {
	root     string
	ledger   *Ledger
	cache    *usagecache.Cache
	expires  time.Time
	reserved usagecache.QueueUsage
	bytes    int
}

// NewRound settles the ledger of a root queue and starts a round that writes to it.
// The cache must have reached l.Seen, and not change during the round.
func NewRound(root string, l *Ledger, b *usagecache.Cache, expires time.Time) *Round {
	l.Settle(b)
	if l.Entries == nil {
		l.Entries = map[types.UID]Entry{}
	}
	r := &Round{root: root, ledger: l, cache: b, expires: expires, reserved: usagecache.QueueUsage{}}
	for uid, entry := range l.Entries {
		r.enter(uid, entry)
	}
	return r
}

// Decide decides a request, and reserves its target if it fits.
func (r *Round) Decide(request Request) Decision {
	pod := request.Pod
	if latest := r.cache.Pod(pod.UID); latest != nil && latest.Version >= pod.Version {
		pod = latest
	}
	account, gap := r.cache.Account(pod.GroupName())
	if gap != nil || account.Root().Name != r.root || pod.Generation > request.Pod.Generation {
		return Decision{Outcome: Outdated}
	}
	growth := request.Target.Above(pod.Charge)
	if growth.IsZero() {
		return Decision{Outcome: Fits}
	}

	// Of the resizes of one generation only one can be stored, so they share an entry.
	entry, reserved := r.ledger.Entries[pod.UID]
	if reserved {
		r.withdraw(pod.UID, entry)
	}
	decision := Decision{Outcome: Reserved, Excesses: r.excesses(account, pod.Charge, growth)}
	wanted := Entry{
		Namespace: pod.Namespace, Name: pod.Name, Version: pod.Version, Generation: pod.Generation,
		Queue: account.Queues[0].Name, Preemptible: account.Preemptible, Target: request.Target.Max(entry.Target), Expires: r.expires,
	}
	switch {
	case len(decision.Excesses) > 0:
		decision.Outcome = Exceeds
	case request.DryRun:
		decision.Outcome = Fits
	case r.bytes+wanted.bytes() > capacity:
		decision.Outcome = Full
	default:
		entry, reserved = wanted, true
	}
	if reserved {
		r.enter(pod.UID, entry)
	}
	return decision
}

func (r *Round) excesses(account usagecache.Account, charged, growth charge.Amount) (tightest []Excess) {
	for ceiling := range Ceilings(account, growth) {
		resource := ceiling.Resource
		reserved := r.reserved[ceiling.Queue][ceiling.Bound]
		usage := r.cache.Usage(ceiling.Queue)[ceiling.Bound].Plus(reserved)
		excess := Excess{ceiling, usage.Amount()[resource], reserved.Amount()[resource], charged[resource], growth[resource]}
		if excess.Growth <= excess.Free() {
			continue
		}
		if i := slices.IndexFunc(tightest, func(e Excess) bool { return e.Resource == resource }); i < 0 {
			tightest = append(tightest, excess)
		} else if excess.Free() < tightest[i].Free() {
			tightest[i] = excess
		}
	}
	return tightest
}

func (r *Round) enter(uid types.UID, entry Entry) {
	r.reserved.Add(r.extraUsage(uid, entry))
	r.ledger.Entries[uid] = entry
	r.bytes += entry.bytes()
}

func (r *Round) withdraw(uid types.UID, entry Entry) {
	account, sum := r.extraUsage(uid, entry)
	r.reserved.Add(account, sum.Negated())
	delete(r.ledger.Entries, uid)
	r.bytes -= entry.bytes()
}

// extraUsage is what an entry adds to the cache, and where.
func (r *Round) extraUsage(uid types.UID, entry Entry) (usagecache.Account, charge.Sum) {
	if pod := r.cache.Pod(uid); pod != nil {
		if account, gap := r.cache.Account(pod.GroupName()); gap == nil {
			return account, entry.Target.Above(pod.Charge).Sum()
		}
	}
	account, _ := r.cache.AccountAt(entry.Queue, entry.Preemptible)
	return account, entry.Target.Sum()
}

func (e Entry) bytes() int { return entryBytes + len(e.Namespace) + len(e.Name) + len(e.Queue) }
