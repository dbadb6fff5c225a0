package ledger

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/quota/books"
	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/quota/charge"
)

const (
	// capacity is how many bytes the entries may take, of the 256 KiB that annotations can hold.
	capacity = 250 << 10
	// entryBytes is the most that an entry takes besides its names.
	entryBytes = 280
)

// Claim is a resize that asks for room.
type Claim struct {
	// Pod is as it was before the resize.
	Pod    *books.Pod
	Target charge.Amount
	DryRun bool
}

// Outcome is the kind of a Verdict.
type Outcome int

// The outcomes.
const (
	Fits     Outcome = iota // and needs no reservation
	Reserved                // it fits, provided that the ledger gets written
	Exceeds
	Outdated // the pod or its queues have changed since the claim was made
	Crowded  // the ledger is full
)

// Verdict answers a Claim.
type Verdict struct {
	Outcome Outcome
	// Excesses has the tightest ceiling of each resource that Exceeds.
	Excesses []Excess
}

// Round judges claims in turn, each seeing the reservations of those before.
type Round struct {
	root     string
	ledger   *Ledger
	books    *books.Books
	expires  time.Time
	reserved books.Tally
	bytes    int
}

// NewRound settles the ledger of a root queue and starts a round that writes to it.
// The books must have reached l.Seen, and not change during the round.
func NewRound(root string, l *Ledger, b *books.Books, expires time.Time) *Round {
	l.Settle(b)
	if l.Entries == nil {
		l.Entries = map[types.UID]Entry{}
	}
	r := &Round{root: root, ledger: l, books: b, expires: expires, reserved: books.Tally{}}
	for uid, entry := range l.Entries {
		r.enter(uid, entry)
	}
	return r
}

// Judge decides a claim, and reserves its target if it fits.
func (r *Round) Judge(claim Claim) Verdict {
	pod := claim.Pod
	if latest := r.books.Pod(pod.UID); latest != nil && latest.Version >= pod.Version {
		pod = latest
	}
	account, gap := r.books.Account(pod.GroupName())
	if gap != nil || account.Root().Name != r.root || pod.Generation > claim.Pod.Generation {
		return Verdict{Outcome: Outdated}
	}
	growth := claim.Target.Above(pod.Charge)
	if growth.IsZero() {
		return Verdict{Outcome: Fits}
	}

	// Of the resizes of one generation only one can be stored, so they share an entry.
	entry, held := r.ledger.Entries[pod.UID]
	if held {
		r.withdraw(pod.UID, entry)
	}
	verdict := Verdict{Outcome: Reserved, Excesses: r.excesses(account, pod.Charge, growth)}
	wanted := Entry{
		Namespace: pod.Namespace, Name: pod.Name, Version: pod.Version, Generation: pod.Generation,
		Queue: account.Queues[0].Name, Preemptible: account.Preemptible, Target: claim.Target.Max(entry.Target), Expires: r.expires,
	}
	switch {
	case len(verdict.Excesses) > 0:
		verdict.Outcome = Exceeds
	case claim.DryRun:
		verdict.Outcome = Fits
	case r.bytes+wanted.bytes() > capacity:
		verdict.Outcome = Crowded
	default:
		entry, held = wanted, true
	}
	if held {
		r.enter(pod.UID, entry)
	}
	return verdict
}

func (r *Round) excesses(account books.Account, charged, growth charge.Amount) (tightest []Excess) {
	for ceiling := range Ceilings(account, growth) {
		resource := ceiling.Resource
		reserved := r.reserved[ceiling.Queue][ceiling.Bound]
		usage := r.books.Usage(ceiling.Queue)[ceiling.Bound].Plus(reserved)
		excess := Excess{ceiling, usage.Amount()[resource], reserved.Amount()[resource], charged[resource], growth[resource]}
		if excess.Growth <= excess.Room() {
			continue
		}
		if i := slices.IndexFunc(tightest, func(e Excess) bool { return e.Resource == resource }); i < 0 {
			tightest = append(tightest, excess)
		} else if excess.Room() < tightest[i].Room() {
			tightest[i] = excess
		}
	}
	return tightest
}

func (r *Round) enter(uid types.UID, entry Entry) {
	r.reserved.Add(r.held(uid, entry))
	r.ledger.Entries[uid] = entry
	r.bytes += entry.bytes()
}

func (r *Round) withdraw(uid types.UID, entry Entry) {
	account, sum := r.held(uid, entry)
	r.reserved.Add(account, sum.Negated())
	delete(r.ledger.Entries, uid)
	r.bytes -= entry.bytes()
}

// held is what an entry adds to the books, and where.
func (r *Round) held(uid types.UID, entry Entry) (books.Account, charge.Sum) {
	if pod := r.books.Pod(uid); pod != nil {
		if account, gap := r.books.Account(pod.GroupName()); gap == nil {
			return account, entry.Target.Above(pod.Charge).Sum()
		}
	}
	account, _ := r.books.AccountAt(entry.Queue, entry.Preemptible)
	return account, entry.Target.Sum()
}

func (e Entry) bytes() int { return entryBytes + len(e.Namespace) + len(e.Name) + len(e.Queue) }
