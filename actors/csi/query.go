package csi

import (
	"context"
	"errors"
	"fmt"
	"time"

	csipb "github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/resizelet/resizelet/actors/csi/plan"
)

// queryTimeout is short, since a query holds up the volume's other calls.
const queryTimeout = 30 * time.Second

var errNotPublished = errors.New("the volume is not published")

// Published is a volume in a pod, and the way to its driver.
type Published struct {
	Node                              csipb.NodeClient
	Driver, Handle, Path, StagingPath string
	capabilities
}

// query is a caller that waits for a volume's turn.
type query struct {
	ctx context.Context
	ask func(context.Context, Published) error
	// start passes the caller what to run, and finished tells that it has.
	start    chan func() error
	finished chan struct{}
}

// Query runs ask once the volume has no other call in flight, and begins none until
// ask returns. It fails if the volume is not published, or its driver is away.
func (a *Actor) Query(ctx context.Context, key Key, ask func(context.Context, Published) error) error {
	q := &query{ctx, ask, make(chan func() error, 1), make(chan struct{})}
	defer close(q.finished)
	a.inbox.Put(messageKey{topic: queryTopic, query: q}, func(time.Time) {
		if p := a.publications[key]; p != nil {
			p.queries = append(p.queries, q)
			a.state.Query(key)
		} else {
			q.fail(errNotPublished)
		}
	})
	select {
	case run := <-q.start:
		return run()
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (q *query) fail(err error) { q.start <- func() error { return err } }

// refuse fails a query whose turn may never come, and reports whether it is over.
func (q *query) refuse(status plan.Status, p *plugin) bool {
	switch {
	case !status.Published:
		q.fail(errNotPublished)
	case p == nil:
		q.fail(fmt.Errorf("the driver %s is not registered", status.Volume.Driver))
	default:
		return q.ctx.Err() != nil
	}
	return true
}

func (j *job) query() {
	for _, q := range j.queries {
		q.start <- func() error {
			ctx, cancel := context.WithTimeout(q.ctx, queryTimeout)
			defer cancel()
			return j.plugin.call(ctx, func(ctx context.Context, node csipb.NodeClient) error {
				return q.ask(ctx, Published{node, j.Volume.Driver, j.Volume.Handle, j.target(), j.stagingPath(), j.plugin.capabilities})
			})
		}
		<-q.finished
	}
}
