package ledger

import (
	"fmt"
	"iter"

	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/quota/charge"
	"github.com/resizelet/resizelet/cmd/resizelet-webhook/internal/quota/usagecache"
)

// Ceiling is one finite bound that stands over some growth.
type Ceiling struct {
	Queue    string
	Resource charge.Resource
	Bound    usagecache.Bound
	Value    int64
}

// Ceilings yields the bounds that growth in an account must respect, from the leaf up.
func Ceilings(account usagecache.Account, growth charge.Amount) iter.Seq[Ceiling] {
	return func(yield func(Ceiling) bool) {
		for _, queue := range account.Queues {
			for _, r := range charge.Resources {
				for _, bound := range account.Bounds() {
					value := queue.Bounds[bound][r]
					if growth[r] > 0 && value != usagecache.Unbounded && !yield(Ceiling{queue.Name, r, bound, value}) {
						return
					}
				}
			}
		}
	}
}

func (c Ceiling) String() string {
	return fmt.Sprintf("queue %q has a %s %s of %s", c.Queue, c.Resource, c.Bound, c.Resource.Format(c.Value))
}

// Excess is growth that does not fit under a ceiling.
type Excess struct {
	Ceiling
	// Usage includes Reserved, which is for other pods' resizes.
	Usage, Reserved int64
	// Charge and Growth are the pod's.
	Charge, Growth int64
}

// Free is the most growth that would fit.
func (e Excess) Free() int64 { return max(e.Value-e.Usage, 0) }

func (e Excess) String() string {
	format := e.Resource.Format
	usage := "a usage of " + format(e.Usage)
	if e.Bound == usagecache.Quota {
		usage = "a non-preemptible usage of " + format(e.Usage)
	}
	if e.Reserved > 0 {
		usage += fmt.Sprintf(" (%s of it for resizes under way)", format(e.Reserved))
	}
	return fmt.Sprintf("%s and %s: the pod would grow by %s, and at most %s more would fit (%s for the whole pod)",
		e.Ceiling, usage, format(e.Growth), format(e.Free()), format(e.Charge+e.Free()))
}
