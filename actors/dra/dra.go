// Package dra has DRA drivers prepare the ResourceClaims of the node's pods, and
// unprepare each after its last pod. Its state is the kubelet's checkpoint, so either
// agent carries on where the other stopped.
//
// The calls are made in the pods' own steps. Those about one claim take turns, and no
// step has one claim's turn while it waits for another's, so a driver that hangs delays
// only the pods that need it.
package dra

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/resizelet/resizelet/actors/apiclient"
	"github.com/resizelet/resizelet/actors/core/backoff"
	"github.com/resizelet/resizelet/actors/core/paths"
)

var retries = backoff.Exponential{First: time.Second, Max: time.Minute}

type Options struct {
	NodeName string
	Layout   paths.Layout
	// BootID tells what was prepared before a reboot, and must be prepared again.
	BootID string
	API    *apiclient.Client
	// Changed has a pod prepare again.
	Changed func(types.UID)
	// Orphaned reports whether nothing of a pod runs, and no actor will clean up after it.
	Orphaned func(context.Context, types.UID) (bool, error)
	Log      *slog.Logger
}

// Manager is an executor.Preparer, and its Register a plugins.Handler.
type Manager struct {
	opts    Options
	claims  *checkpoint
	drivers *drivers
	turns   turns
}

func New(opts Options) (*Manager, error) {
	claims, err := openCheckpoint(opts.Layout.Root, opts.Log)
	if err != nil {
		return nil, fmt.Errorf("read which resource claims are prepared: %w", err)
	}
	return &Manager{opts: opts, claims: claims, drivers: newDrivers()}, nil
}

// Run cleans up after the pods that left while no agent ran, and after drivers that stay away.
func (m *Manager) Run(ctx context.Context) {
	var tasks sync.WaitGroup
	defer tasks.Wait()
	for uid := range m.claims.pods() {
		tasks.Go(func() { m.cleanUpIfOrphaned(ctx, uid) })
	}
	m.withdrawSlices(ctx)
}

func (m *Manager) cleanUpIfOrphaned(ctx context.Context, uid types.UID) {
	retries.Retry(ctx, func() bool {
		orphaned, err := m.opts.Orphaned(ctx, uid)
		if orphaned {
			err = m.Cleanup(ctx, uid)
		}
		if err != nil && ctx.Err() == nil {
			m.opts.Log.Warn("Unpreparing the resource claims of a pod that has gone failed; retrying", "uid", uid, "err", err)
		}
		return err == nil
	})
}

// turns is a lock for each claim. Its zero value is ready to use.
type turns struct {
	mu    sync.Mutex
	taken map[types.NamespacedName]chan struct{} // closed as the turn ends
}

func (t *turns) take(ctx context.Context, name types.NamespacedName) (end func(), err error) {
	for {
		t.mu.Lock()
		ended, taken := t.taken[name]
		if !taken {
			break
		}
		t.mu.Unlock()
		select {
		case <-ended:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	defer t.mu.Unlock()
	if t.taken == nil {
		t.taken = map[types.NamespacedName]chan struct{}{}
	}
	ended := make(chan struct{})
	t.taken[name] = ended
	return func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.taken, name)
		close(ended)
	}, nil
}
