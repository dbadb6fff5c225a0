package allocator

import (
	"context"
	"fmt"

	"k8s.io/utils/cpuset"

	"github.com/resizelet/resizelet/actors/allocator/ledger"
	"github.com/resizelet/resizelet/actors/core/resources"
)

// View is the ledger at one moment.
type View struct {
	Allocatable, Reserved resources.Requests
	Queue                 []ledger.Waiting
	SharedCPUs            cpuset.CPUSet
}

// Look waits for the loop, which itself waits for nothing.
func (a *Actor) Look(ctx context.Context) (View, error) {
	reply := make(chan View, 1)
	select {
	case a.views <- reply:
		return <-reply, nil
	case <-ctx.Done():
		return View{}, fmt.Errorf("the allocator does not answer: %w", ctx.Err())
	}
}

func (a *Actor) view() View {
	v := View{Queue: a.opts.Ledger.Queue(), SharedCPUs: a.opts.Ledger.SharedCPUs()}
	v.Allocatable, v.Reserved = a.opts.Ledger.Totals()
	return v
}
