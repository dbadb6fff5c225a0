package allocator

import (
	"context"
	"sync"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/actors/allocator/ledger"
	"github.com/resizelet/resizelet/actors/allocator/topology"
	"github.com/resizelet/resizelet/store/record"
)

// SetDevices replaces the devices that the plugins list.
func (a *Actor) SetDevices(devices map[v1.ResourceName][]topology.Device) { a.devices.Put(devices) }

// Assigned returns a pod's exclusive CPUs, NUMA memory and devices.
func (a *Actor) Assigned(ctx context.Context, uid types.UID) (record.Assignments, error) {
	return ask(ctx, a, func() record.Assignments { return a.opts.Ledger.Assigned(uid) })
}

type answer struct {
	question ledger.Question
	ids      []string
}

// askPlugins puts each of the ledger's questions in a goroutine of its own.
func (a *Actor) askPlugins(ctx context.Context, calls *sync.WaitGroup) {
	for _, q := range a.opts.Ledger.Questions() {
		calls.Go(func() { a.answers.Put(q.UID, answer{q, a.opts.Prefer(ctx, q.Choice)}) })
	}
}
