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

func (a *Actor) Look(ctx context.Context) (View, error) { return ask(ctx, a, a.view) }

// ask reads in the loop, which itself waits for nothing.
func ask[T any](ctx context.Context, a *Actor, read func() T) (value T, err error) {
	reply := make(chan T, 1)
	select {
	case a.reads <- func() { reply <- read() }:
		return <-reply, nil
	case <-ctx.Done():
		return value, fmt.Errorf("the allocator does not answer: %w", ctx.Err())
	}
}

func (a *Actor) view() View {
	v := View{Queue: a.opts.Ledger.Queue(), SharedCPUs: a.opts.Ledger.SharedCPUs()}
	v.Allocatable, v.Reserved = a.opts.Ledger.Totals()
	return v
}
