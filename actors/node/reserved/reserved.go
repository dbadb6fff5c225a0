// Package reserved holds the node's daemons to what kubeReserved and systemReserved keep for
// them, where enforceNodeAllocatable asks for that.
package reserved

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/record"

	"github.com/resizelet/resizelet/actors/mailbox"
	"github.com/resizelet/resizelet/actors/node"
	"github.com/resizelet/resizelet/cri/cgroup"
	"github.com/resizelet/resizelet/cri/cgroup/units"
)

// refreshPeriod is how often the values are checked, and a failed write tried again.
const refreshPeriod = 10 * time.Second

// Cgroup is one that is enforced.
type Cgroup struct {
	Setting string // kubeReservedCgroup or systemReservedCgroup
	Name    string
	cgroup.Reservation
}

// Find returns the cgroup, or says what is wrong with the setting.
func (c Cgroup) Find(tree *cgroup.Tree) (cgroup.Cgroup, error) {
	g, err := tree.Reserved(c.Name)
	if err != nil {
		return g, fmt.Errorf("%s: %w", c.Setting, err)
	}
	return g, nil
}

type Options struct {
	Cgroup
	Tree     *cgroup.Tree
	NodeName string
	Recorder record.EventRecorder
	Log      *slog.Logger
}

// Actor owns the limits of one cgroup.
type Actor struct {
	opts    Options
	group   cgroup.Cgroup
	changes *mailbox.Latest[cgroup.Reservation]
}

func New(opts Options) (*Actor, error) {
	group, err := opts.Find(opts.Tree)
	if err != nil {
		return nil, err
	}
	return &Actor{opts: opts, group: group, changes: mailbox.NewLatest[cgroup.Reservation]()}, nil
}

// Set changes the reservation. It never blocks.
func (a *Actor) Set(r cgroup.Reservation) { a.changes.Put(r) }

func (a *Actor) Run(ctx context.Context) {
	refresh := time.NewTicker(refreshPeriod)
	defer refresh.Stop()
	for r, failing := a.opts.Reservation, false; ; {
		err := a.group.Enforce(ctx, r)
		if err != nil && !failing && ctx.Err() == nil {
			a.opts.Log.Warn("Limiting a reserved cgroup failed; retrying", "cgroup", a.opts.Name, "err", err)
			a.opts.Recorder.Eventf(node.Reference(a.opts.NodeName), v1.EventTypeWarning, "FailedNodeAllocatableEnforcement",
				"Cannot limit %s %s: %v", a.opts.Setting, a.opts.Name, err)
		}
		failing = err != nil
		select {
		case <-ctx.Done():
			return
		case next := <-a.changes.C():
			r = lifting(r, next)
		case <-refresh.C:
		}
	}
}

// lifting is next, with the kernel's default for each value that it no longer has.
func lifting(last, next cgroup.Reservation) cgroup.Reservation {
	lift := func(last int64, next *int64, usual int64) {
		if last != 0 && *next == 0 {
			*next = usual
		}
	}
	lift(last.Shares, &next.Shares, units.Shares(1000))
	lift(last.Memory, &next.Memory, units.None)
	lift(last.MemoryMin, &next.MemoryMin, units.None)
	lift(last.PIDs, &next.PIDs, units.None)
	return next
}
